//! Certificates, the roles that they carry, and mutual TLS.
//!
//! A process has one folder of [`Credentials`], and these hold:
//!
//! - Both ends of a connection show a certificate of the cluster's authority, with one [`Role`].
//! - A client talks only to a certificate that has the server's role and the name that it dialled.
//! - etcd has an authority of its own. It knows nothing of roles, so it would otherwise let any
//!   client's certificate write layouts.
//! - A change to the folder takes effect with no restart. A file that cannot be used changes
//!   nothing, and no file takes back a revocation.
//! - A connection stays open only while the other end's certificate is trusted: see [`Admission`].
//!
//! A gateway can also have [`SiteCredentials`], for clients under an authority that knows no roles.

mod admission;
#[cfg(feature = "authority")]
mod authority;
mod certificate;
mod credentials;
mod explain;
mod files;
mod loaded;
mod material;
mod peers;
mod revocation;
mod role;
mod site;
mod stream;
mod trust;
mod verify;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use admission::{Admission, Handshake};
#[cfg(feature = "authority")]
pub use authority::{Authority, AuthorityError, Issued};
pub use certificate::{LOOPBACK, Serial, expiry};
pub use credentials::Credentials;
pub use explain::explain;
pub use files::CredentialsError;
pub use role::Role;
pub use rustls::ClientConfig;
pub use site::{Caller, ClientAuth, SiteCredentials};
pub use stream::Admitted;
pub use verify::trusting_nobody;

const ISSUE_ADVICE: &str = "`milonga certs issue` makes a new certificate";

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
