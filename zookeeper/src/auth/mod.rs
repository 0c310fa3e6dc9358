//! Who a client is: TLS, SASL, and ZooKeeper's own schemes.
//!
//! A connection gets an `Authenticator` from [`Security`], and hands it the packets that its `Gate`
//! intercepts. The mechanisms are state machines with no I/O, and the authenticator alone waits.
//!
//! - No error, log line or `Debug` output has a password, or anything made from one.
//! - A verdict on a password, right or wrong, waits for its host's earlier wrong ones.
//! - A refusal is worded so that the client gives up, and does not reconnect.
//! - A call into the GSSAPI library is never made on a thread that serves.

mod authenticator;
mod digest_md5;
mod error;
#[cfg(fuzzing)]
mod fuzzing;
mod jaas;
mod kerberos;
mod port;
mod sasl;
mod security;
mod shortening;
#[cfg(test)]
mod tests;
mod throttle;
mod x500;

pub(crate) use self::authenticator::{Answer, Authenticator, Gate, LINGER, user_name};
pub use self::digest_md5::{Users, log_in};
pub use self::error::AuthError;
#[cfg(fuzzing)]
pub use self::fuzzing::{fuzz_packets, fuzz_text};
pub use self::jaas::{JaasError, JaasSection};
pub use self::kerberos::{Kerberos, KerberosError};
pub use self::port::Port;
pub use self::security::{Scheme, Security, SecuritySettings};
pub use self::shortening::{RuleError, Rules, Shortening};
