//! Why a cluster or a server does not run.

use std::fmt;

/// Why a cluster or a server does not run, as a message for whoever reads the test's output.
pub struct Error(String);

impl Error {
    pub(crate) fn new(why: impl fmt::Display) -> Self {
        Self(why.to_string())
    }

    /// As in "cannot `action`: `why`".
    pub(crate) fn cannot(action: impl fmt::Display, why: impl fmt::Display) -> Self {
        Self(format!("cannot {action}: {why}"))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// The message again, since this is what `unwrap` and a test's `?` print.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Error {}
