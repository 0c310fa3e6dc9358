//! SASL's DIGEST-MD5 (RFC 2831), with no security layer, as ZooKeeper uses it.

mod client;
mod directives;
mod proof;

use std::collections::BTreeMap;
use std::fmt;

use subtle::ConstantTimeEq;

pub use self::client::log_in;
#[cfg(test)]
pub(super) use self::client::respond;
use self::directives::Directives;
use self::proof::{Proof, Secret};
use super::AuthError;

/// What every ZooKeeper calls its realm, and itself.
const REALM: &str = "zk-sasl-md5";
const URI: &str = "zookeeper/zk-sasl-md5";

/// Users, each with what stands in for its password.
#[derive(Clone, Default)]
pub struct Users(BTreeMap<String, Secret>);

impl Users {
    /// Adds a user, or changes its password.
    pub fn insert(&mut self, user: &str, password: &str) {
        self.0.insert(user.into(), Secret::new(user, REALM, password));
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl fmt::Debug for Users {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}

fn nonce() -> String {
    uuid::Uuid::new_v4().simple().to_string()
}

/// What a server has asked of one client.
pub(super) struct Challenge {
    nonce: String,
}

impl Challenge {
    pub(super) fn random() -> Self {
        Self { nonce: nonce() }
    }

    pub(super) fn token(&self) -> Vec<u8> {
        let nonce = &self.nonce;
        format!(r#"realm="{REALM}",nonce="{nonce}",qop="auth",charset=utf-8,algorithm=md5-sess"#)
            .into()
    }

    /// Gives the user that a response proves, and the token that proves the server in turn.
    pub(super) fn check(
        self,
        response: &[u8],
        users: &Users,
    ) -> Result<(String, Vec<u8>), AuthError> {
        let response = Directives::parse(response);
        let response = response.ok_or(AuthError::Exchange("its response is malformed"))?;
        let get = |name| response.get(name).ok_or(AuthError::Exchange("its response lacks a part"));
        if response.get("qop").is_some_and(|qop| qop != b"auth") {
            return Err(AuthError::Exchange("it wants a security layer; use TLS"));
        }
        let uri = get("digest-uri")?;
        if get("realm")? != REALM.as_bytes() || !uri.eq_ignore_ascii_case(URI.as_bytes()) {
            return Err(AuthError::Exchange("its server is not zookeeper/zk-sasl-md5"));
        }
        if get("nonce")? != self.nonce.as_bytes() || get("nc")? != proof::FIRST_USE.as_bytes() {
            return Err(AuthError::Exchange("it answers another challenge"));
        }
        let user: String = match response.get("charset") {
            Some(_) => String::from_utf8_lossy(get("username")?).into(),
            None => get("username")?.iter().copied().map(char::from).collect(),
        };

        // An unknown user takes the same work. Whom the client asks to act as is part of the proof,
        // and changes nothing else, as in ZooKeeper.
        let known = users.0.get(&user);
        let proof = Proof {
            secret: known.copied().unwrap_or_default(),
            nonce: self.nonce.as_bytes(),
            cnonce: get("cnonce")?,
            authzid: response.get("authzid"),
            uri,
        };
        match (known, proof.of_client().as_bytes().ct_eq(get("response")?).into()) {
            (Some(_), true) => Ok((user, format!("rspauth={}", proof.of_server()).into())),
            (Some(_), false) => Err(AuthError::WrongPassword(user)),
            (None, _) => Err(AuthError::UnknownUser),
        }
    }
}
