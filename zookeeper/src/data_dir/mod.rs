//! ZooKeeper's snapshots and transaction logs.
