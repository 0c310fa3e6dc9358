//! One connection's SASL exchange.
//!
//! ZooKeeper's protocol never names a mechanism, so it is told by the client's first token.

use super::{AuthError, SecuritySettings, digest_md5, kerberos};

/// Room for a Kerberos ticket that lists a user's groups, as Active Directory's do.
const MAX_TOKEN: usize = 64 << 10;
/// The tag of GSSAPI's first token (RFC 2743, 3.1).
const GSSAPI_TAG: u8 = 0x60;

/// How far an exchange has come.
pub(super) enum Exchange {
    Unstarted,
    DigestMd5(digest_md5::Challenge),
    Kerberos(kerberos::Login),
    Over,
}

/// What comes of a token.
pub(super) enum Step {
    /// The exchange goes on, with this token for the client.
    Challenge(Exchange, Vec<u8>),
    /// The client has proved this name, and may get a last token.
    Success { name: String, token: Option<Vec<u8>> },
}

impl Exchange {
    /// Whether the next token is a guess at a password.
    pub(super) fn checks_password(&self) -> bool {
        matches!(self, Self::DigestMd5(_))
    }

    pub(super) async fn advance(
        self,
        token: &[u8],
        SecuritySettings { users, kerberos, .. }: &SecuritySettings,
    ) -> Result<Step, AuthError> {
        let login = match (self, token.first()) {
            _ if token.len() > MAX_TOKEN => return Err(AuthError::Exchange("a token is too long")),
            (Self::Over, _) => return Err(AuthError::Exchange("it has logged in already")),
            (Self::Unstarted, None) if users.is_empty() => return Err(AuthError::NoUsers),
            (Self::Unstarted, None) => {
                let challenge = digest_md5::Challenge::random();
                let token = challenge.token();
                return Ok(Step::Challenge(Self::DigestMd5(challenge), token));
            }
            (Self::DigestMd5(challenge), _) => {
                let (name, token) = challenge.check(token, users)?;
                return Ok(Step::Success { name, token: Some(token) });
            }
            (Self::Unstarted, Some(&GSSAPI_TAG)) => kerberos::Login::Unstarted,
            (Self::Unstarted, Some(_)) => return Err(AuthError::UnknownMechanism),
            (Self::Kerberos(login), _) => login,
        };
        Ok(match kerberos.as_ref().ok_or(AuthError::NoKeytab)?.advance(login, token).await? {
            kerberos::Step::Challenge(login, token) => {
                Step::Challenge(Self::Kerberos(login), token)
            }
            kerberos::Step::Success(name) => Step::Success { name, token: None },
        })
    }
}
