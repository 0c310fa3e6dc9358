//! Waiting for a release's format, which a controller enables with its first layout.

use std::sync::Arc;

use milonga_protocol::wire::{FORMAT, Layout};

use super::Operator;
use super::persist::RetryBudget;
use crate::ControlError;

impl Operator {
    /// Gives the layout, once it has `format` or a later one.
    pub async fn await_format(&self, format: u16) -> Result<Arc<Layout>, ControlError> {
        if format > FORMAT {
            return Err(ControlError::Refused(format!(
                "Milonga {} does not know format {format}; upgrade it first",
                env!("CARGO_PKG_VERSION")
            )));
        }
        let retries = RetryBudget::begin();
        loop {
            let layout = self.layout().await?;
            if layout.format >= format {
                return Ok(layout);
            }
            let why = format!(
                "the cluster still has format {}; start every node and sequencer with this release",
                layout.format
            );
            retries.after(ControlError::Timeout(why)).await?;
        }
    }
}
