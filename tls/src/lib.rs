//! Certificates, the roles that they carry, and mutual TLS.
//!
//! This crate is internal. A process has one folder of [`Credentials`], and these hold:
//!
//! - Both ends of a connection show a certificate of the cluster's authority, with one [`Role`].
//! - A client talks only to a certificate that has the server's role and the name that it dialled.
//! - etcd has an authority of its own. It knows nothing of roles, so it would otherwise let any
//!   client's certificate write layouts.

#[cfg(feature = "authority")]
mod authority;
mod credentials;
mod explain;
mod role;
mod stream;
mod verify;

#[cfg(feature = "authority")]
pub use authority::{Authority, AuthorityError};
pub use credentials::{Credentials, CredentialsError, trusting_nobody};
pub use explain::explain;
pub use role::Role;
pub use rustls::ClientConfig;
