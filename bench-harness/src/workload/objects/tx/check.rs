//! What was checked after a run of transactions. The field names are the JSON's.

use serde::Serialize;

#[derive(Debug, Serialize)]
pub(crate) struct TxCheck {
    /// Aborts, in the warm-up too, during which nobody tried to write a key that they read. It is
    /// known only if one generator had every client.
    pub(crate) needless_aborts: Option<u64>,
    /// Views that ended with the same contents as new views built from the log. With locking, the
    /// owners, if together they applied each committed write once.
    pub(crate) verified_views: usize,
    /// With locking, the keys that were still locked when every living client had ended.
    pub(crate) stranded_locks: Option<u64>,
}
