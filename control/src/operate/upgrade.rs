//! Enabling a new format, which ends the time in which an upgrade can be rolled back.

use std::sync::Arc;

use milonga_protocol::wire::Layout;

use super::Operator;
use crate::ControlError;
use crate::survey::survey;

impl Operator {
    /// Enables `format`, once every server answers and knows it. One that is enabled stays so.
    pub async fn enable_format(&mut self, format: u16) -> Result<Arc<Layout>, ControlError> {
        let layout = self.layout().await?;
        if layout.format >= format {
            return Ok(layout);
        }
        for (server, status) in survey(&mut self.peers, layout.servers()).await {
            let status = status.map_err(|why| {
                ControlError::Refused(format!("{why}; start it, or remove it from the cluster"))
            })?;
            if status.newest_format < format {
                return Err(ControlError::Refused(format!(
                    "{server} runs Milonga {}, which does not know format {format}; upgrade it first",
                    status.version
                )));
            }
        }
        self.change(&format!("enabled format {format}"), &|layout, _| {
            layout.format = layout.format.max(format);
            Ok(())
        })
        .await
    }
}
