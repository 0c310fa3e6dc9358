//! Logs each error once, however often it is met in a row.

use crate::ControlError;

#[derive(Default)]
pub(super) struct ErrorLog(String);

impl ErrorLog {
    /// Says whether it is the same as the last.
    pub(super) fn log(&mut self, error: ControlError) -> bool {
        let text = error.to_string();
        let is_repeated = text == self.0;
        if !is_repeated {
            tracing::warn!("{text}");
            self.0 = text;
        }
        is_repeated
    }
}
