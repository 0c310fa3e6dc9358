//! Limits on names, updates and reads.

/// Bytes in an object's name.
pub const MAX_NAME: usize = 1024;
/// Bytes in one update or transaction: its encoded updates, and the keys that it reads and writes.
pub const MAX_RECORD: usize = milonga_client::MAX_PAYLOAD - 1024;
/// Objects that one transaction reads or writes.
pub const MAX_OBJECTS_IN_COMMIT: usize = milonga_client::MAX_STREAMS;
/// Bytes of updates that a runtime, or an ordered writer, queues for calls that cannot wait.
pub const MAX_QUEUED: usize = 1 << 30;
/// Bytes of a view that one remote read can fetch.
pub const MAX_REMOTE_READ: usize = 16 << 20;
/// Bytes of updates that a subscription holds for its reader.
pub const MAX_SUBSCRIPTION_BACKLOG: usize = 64 << 20;
/// Levels of nesting in an update or a value.
pub const MAX_DEPTH: usize = 128;
/// Levels of nesting in a view.
pub const MAX_VIEW_DEPTH: usize = 1023;
