//! SASL's GSSAPI mechanism (RFC 4752), which is Kerberos, with no security layer.

#[cfg_attr(not(feature = "kerberos"), path = "no_gssapi.rs")]
mod gssapi;

use std::path::PathBuf;
use std::sync::Arc;

use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;

use self::gssapi::Context;
use super::AuthError;

/// Calls into the library that can be under way at once. Each reads the keytab and locks the replay
/// cache, so a slow disk would otherwise take a thread for every login.
const MAX_CALLS: usize = 8;
/// In a set of security layers, that of none.
const NO_LAYER: u8 = 1;

/// What the GSSAPI library says has gone wrong.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct KerberosError(String);

/// A service that clients get tickets for.
#[derive(Clone, Debug)]
pub struct Kerberos(Arc<Service>);

#[derive(Debug)]
struct Service {
    keytab: PathBuf,
    principal: Option<String>,
    default_realm: Option<String>,
    calls: Arc<Semaphore>,
}

/// How far a login has come.
pub(super) enum Login {
    Unstarted,
    /// The library wants another token.
    Accepting(Context),
    /// This principal's ticket is good, and it has been sent the library's last token.
    Accepted(Context, String),
    /// It has been offered no security layer, and must agree.
    Offered(Context, String),
}

/// What comes of a token.
pub(super) enum Step {
    /// The login goes on, with this token for the client.
    Challenge(Login, Vec<u8>),
    /// The client is this principal.
    Success(String),
}

impl Kerberos {
    /// The service of one principal in a keytab, or else of all. It checks that there is a key,
    /// which blocks. Each login reads the keytab again, so new keys need no restart.
    pub fn open(keytab: PathBuf, principal: Option<String>) -> Result<Self, KerberosError> {
        Context::new(&keytab, principal.as_deref())?;
        let (default_realm, calls) = (gssapi::default_realm(), Arc::new(Semaphore::new(MAX_CALLS)));
        Ok(Self(Arc::new(Service { keytab, principal, default_realm, calls })))
    }

    /// That of `krb5.conf`.
    pub(super) fn default_realm(&self) -> Option<&str> {
        self.0.default_realm.as_deref()
    }

    /// Takes a token, on a thread that may block.
    pub(super) async fn advance(&self, login: Login, token: &[u8]) -> Result<Step, AuthError> {
        let turn = self.0.calls.clone().acquire_owned().await.expect("it is never closed");
        let (service, token) = (self.0.clone(), token.to_vec());
        let step = spawn_blocking(move || {
            let _turn = turn;
            service.advance(login, &token)
        });
        step.await.map_err(|error| KerberosError(error.to_string()))?
    }
}

impl Service {
    fn advance(&self, login: Login, token: &[u8]) -> Result<Step, AuthError> {
        match login {
            Login::Unstarted => {
                accept(Context::new(&self.keytab, self.principal.as_deref())?, token)
            }
            Login::Accepting(context) => accept(context, token),
            Login::Accepted(context, client) if token.is_empty() => offer(context, client),
            Login::Accepted(..) => Err(AuthError::Exchange("it sent a token where none is due")),
            // What follows is whom it asks to act as, which changes nothing, as in ZooKeeper.
            Login::Offered(mut context, client) => match context.unwrap(token)?[..] {
                [layers, _, _, _, ..] if layers & NO_LAYER != 0 => Ok(Step::Success(client)),
                _ => Err(AuthError::Exchange("it wants a security layer; use TLS")),
            },
        }
    }
}

fn accept(mut context: Context, token: &[u8]) -> Result<Step, AuthError> {
    match context.accept(token)? {
        (None, reply) => Ok(Step::Challenge(Login::Accepting(context), reply)),
        (Some(client), reply) if reply.is_empty() => offer(context, client),
        (Some(client), reply) => Ok(Step::Challenge(Login::Accepted(context, client), reply)),
    }
}

fn offer(mut context: Context, client: String) -> Result<Step, AuthError> {
    // With no layer, the longest message that one could carry is zero.
    let offer = context.wrap(&[NO_LAYER, 0, 0, 0])?;
    Ok(Step::Challenge(Login::Offered(context, client), offer))
}
