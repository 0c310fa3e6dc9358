//! Why a client is refused.

use milonga_protocol::tls::Role;

use super::KerberosError;
use crate::protocol::Malformed;

/// Why a client is refused. It holds no secret, nor an unknown user's name, which may be a password
/// in the wrong place.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say what they are")]
pub enum AuthError {
    #[error("its TLS handshake failed: {0}")]
    Tls(String),
    #[error("it does not use TLS, which this port requires")]
    NoTls,
    #[error("a reader's certificate may send only four-letter words")]
    Reader,
    #[error("Milonga's own programs may send only four-letter words to a port with --client-tls")]
    Probe,
    #[error("a {0}'s certificate may not use a gateway")]
    Role(Role),
    #[error("it sent a request without the login that --require-auth asks for")]
    LoginRequired,
    #[error("it sent credentials of a scheme that is not set up")]
    UnknownScheme,
    #[error("it asks for SASL with DIGEST-MD5, and no --jaas file has given this gateway users")]
    NoUsers,
    #[error("it asks for SASL with Kerberos, and this gateway has no keytab")]
    NoKeytab,
    #[error("it asks for a SASL mechanism that is neither DIGEST-MD5 nor Kerberos")]
    UnknownMechanism,
    #[error("its SASL exchange is broken: {0}")]
    Exchange(&'static str),
    #[error("it gave a user that the JAAS file does not have")]
    UnknownUser,
    #[error("it gave the wrong password for {0:?}")]
    WrongPassword(String),
    #[error("its Kerberos login failed: {0}")]
    Kerberos(#[from] KerberosError),
    #[error("its host has sent too many wrong passwords at once")]
    TooManyGuesses,
    #[error("it has passed the limit on identities")]
    TooManyIdentities,
    #[error(transparent)]
    Malformed(#[from] Malformed),
}
