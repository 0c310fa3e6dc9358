//! Leaving a cluster that others use too.

use crate::{Error, Result};

/// How a workload ended, given how the removal of its data did. `otherwise` says what stays behind.
pub(super) fn after_removal<T>(
    ended: Result<T>,
    removed: Result<()>,
    otherwise: &str,
) -> Result<T> {
    match (ended, removed) {
        // Data that stays behind matters more to the user than their own Ctrl-C.
        (Ok(_) | Err(Error::Interrupted), Err(why)) => {
            Err(Error::Spoiled(format!("{otherwise}: {why}")))
        }
        (ended, _) => ended,
    }
}
