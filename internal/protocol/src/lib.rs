//! What Milonga's clients and servers say to each other, and how it travels.
//!
//! This crate is internal: applications use `milonga-client`. Each module uses only those before it.
//!
//! | Module | Holds |
//! |---|---|
//! | [`wire`] | Offsets, entries, layouts and messages, and their bytes. It does no I/O. |
//! | [`tls`] | Certificates, their roles, and mutual TLS. |
//! | [`transport`] | Connections, typed calls and chain replication. |

pub mod tls;
pub mod transport;
pub mod wire;
