//! ZooKeeper's own files, to and from a real ZooKeeper.
