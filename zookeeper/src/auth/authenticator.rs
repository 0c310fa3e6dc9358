//! One connection's logins.

use std::net::IpAddr;
use std::time::Duration;

use futures_util::future::BoxFuture;
use milonga_objects::namespace::Identity;
use tokio::time::{Instant, sleep};

use super::port::Access;
use super::sasl::{Exchange, Step};
use super::{AuthError, Kerberos, Security, SecuritySettings};
use crate::protocol::{Code, JuteReader, Put, op};

/// How long a refused client has to close its connection. Java's reconnects if the end of the
/// stream overtakes the refusal.
pub(crate) const LINGER: Duration = Duration::from_secs(2);
/// Bytes of a connection's identities.
const MAX_IDENTITY_BYTES: usize = 16 << 10;
/// The xid that clients give their credentials.
pub(super) const AUTH_XID: i32 = -4;

/// Which of a connection's packets are for its authenticator.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Gate {
    lacks_login: bool,
}

impl Gate {
    #[inline]
    pub(crate) fn intercepts(self, packet: &[u8]) -> bool {
        let opcode = packet.get(4..).and_then(<[u8]>::first_chunk).copied().map(i32::from_be_bytes);
        self.lacks_login || matches!(opcode, Some(op::AUTH | op::SASL))
    }
}

/// What comes of a packet.
pub(crate) struct Answer {
    /// Whole packets, for the client.
    pub(crate) reply: Vec<u8>,
    /// Those that the connection has gained.
    pub(crate) identities: Vec<Identity>,
    /// Why the connection must end, once the reply is sent.
    pub(crate) refusal: Option<AuthError>,
}

/// Who one connection's client has shown itself to be.
pub(crate) struct Authenticator {
    security: Security,
    peer: IpAddr,
    /// Why it can have no session.
    barred: Option<AuthError>,
    identities: Vec<Identity>,
    sasl: Exchange,
}

impl Authenticator {
    pub(super) fn new(security: Security, peer: IpAddr, access: Access) -> Self {
        let identities = vec![Identity::ip(peer)];
        let mut new = Self { security, peer, barred: None, identities, sasl: Exchange::Unstarted };
        new.barred = match access {
            Access::FourLetterWords(why) => Some(why),
            Access::Sessions(identity) => identity.and_then(|identity| new.add(identity).err()),
        };
        new
    }

    pub(crate) fn may_have_session(&self) -> Result<(), AuthError> {
        self.barred.clone().map_or(Ok(()), Err)
    }

    /// The first is its address.
    pub(crate) fn identities(&self) -> &[Identity] {
        &self.identities
    }

    pub(crate) fn gate(&self) -> Gate {
        let required = &self.security.settings().required;
        let has_one = required.iter().any(|scheme| self.has(scheme.into()));
        Gate { lacks_login: !required.is_empty() && !has_one }
    }

    /// Answers a packet that the gate has intercepted. That can take seconds.
    pub(crate) fn answer<'a>(&'a mut self, packet: &'a [u8]) -> BoxFuture<'a, Answer> {
        Box::pin(async move {
            let (held, mut reply) = (self.identities.len(), Vec::new());
            let refusal = self.reply(JuteReader(packet), &mut reply).await.err();
            if refusal.is_some() {
                self.security.count_failure();
            }
            Answer { reply, identities: self.identities[held..].into(), refusal }
        })
    }

    async fn reply(
        &mut self,
        mut input: JuteReader<'_>,
        out: &mut Vec<u8>,
    ) -> Result<(), AuthError> {
        let (xid, opcode) = (input.int()?, input.int()?);
        let outcome = match opcode {
            op::AUTH => self.take_credentials(input).await.map(|()| None),
            op::SASL => self.take_token(input).await,
            _ => Err(AuthError::LoginRequired),
        };
        let (code, token) = match &outcome {
            Ok(token) => (Code::OK, token.as_deref()),
            Err(AuthError::TooManyGuesses | AuthError::Malformed(_)) => return outcome.map(drop),
            Err(AuthError::LoginRequired) => (Code::AUTH_REQUIRED, None),
            Err(_) => (Code::AUTH_FAILED, None),
        };
        out.packet(|out| {
            out.int(xid).long(0).int(code.0);
            // Java's client reads the token whatever the code.
            if opcode == op::SASL {
                out.buffer(token);
            }
        });
        // It also takes no notice of the code, and gives up only when told that credentials failed.
        if outcome.is_err() && opcode != op::AUTH {
            out.packet(|out| _ = out.int(AUTH_XID).long(0).int(Code::AUTH_FAILED.0));
        }
        outcome.map(drop)
    }

    async fn take_credentials(&mut self, mut input: JuteReader<'_>) -> Result<(), AuthError> {
        let (_type, scheme, credentials) = (input.int()?, input.text()?, input.text()?);
        match &*scheme {
            "digest" => self.take_digest(Identity::digest(&credentials)).await,
            // The connection itself shows these.
            "ip" | "x509" if self.has(&scheme) => Ok(()),
            _ => Err(AuthError::UnknownScheme),
        }
    }

    /// Any password gives some identity, so only a superuser's can be known to be wrong.
    async fn take_digest(&mut self, identity: Identity) -> Result<(), AuthError> {
        let settings = self.security.settings();
        let has_name =
            |it: &Identity| it.scheme == "digest" && user_name(it) == user_name(&identity);
        if settings.superusers.iter().any(has_name) {
            let is_wrong = !settings.is_superuser(&identity);
            hold_verdict(&self.security, self.peer, is_wrong).await?;
            if is_wrong {
                self.security.count_failure();
                tracing::info!("{} gave the wrong password for the superuser", self.peer);
            }
        }
        self.add(identity)
    }

    async fn take_token(
        &mut self,
        mut input: JuteReader<'_>,
    ) -> Result<Option<Vec<u8>>, AuthError> {
        let token = input.buffer()?.unwrap_or_default();
        let exchange = std::mem::replace(&mut self.sasl, Exchange::Over);
        let checks_password = exchange.checks_password();
        let step = exchange.advance(token, self.security.settings()).await;
        if checks_password {
            hold_verdict(&self.security, self.peer, step.is_err()).await?;
        }
        match step? {
            Step::Challenge(next, challenge) => {
                self.sasl = next;
                Ok(Some(challenge))
            }
            Step::Success { name, token } => {
                let SecuritySettings { shortening, kerberos, .. } = self.security.settings();
                let default_realm = kerberos.as_ref().and_then(Kerberos::default_realm);
                self.add(Identity::sasl(shortening.shorten(&name, default_realm)))?;
                Ok(token)
            }
        }
    }

    fn has(&self, scheme: &str) -> bool {
        self.identities.iter().any(|identity| identity.scheme == scheme)
    }

    fn add(&mut self, identity: Identity) -> Result<(), AuthError> {
        if self.identities.contains(&identity) {
            return Ok(());
        }
        let held: usize =
            self.identities.iter().map(|it| size_of::<Identity>() + it.id.len()).sum();
        if held + identity.id.len() > MAX_IDENTITY_BYTES {
            return Err(AuthError::TooManyIdentities);
        }
        if self.security.settings().is_superuser(&identity) && !self.has("super") {
            self.identities.push(Identity::superuser());
        }
        // A digest that lacks its colon is all password.
        if identity.scheme != "digest" {
            tracing::debug!("{} is {}:{:?}", self.peer, identity.scheme, identity.id);
        }
        self.identities.push(identity);
        Ok(())
    }
}

async fn hold_verdict(security: &Security, peer: IpAddr, is_wrong: bool) -> Result<(), AuthError> {
    let wait = security.throttle().book(peer, is_wrong, Instant::now());
    let wait = wait.ok_or(AuthError::TooManyGuesses)?;
    if !wait.is_zero() {
        sleep(wait).await;
    }
    Ok(())
}

/// What `whoAmI` shows of an identity: all but a digest's hash.
pub(crate) fn user_name(identity: &Identity) -> &str {
    match identity.id.split_once(':') {
        Some((user, _)) if identity.scheme == "digest" => user,
        _ => &identity.id,
    }
}
