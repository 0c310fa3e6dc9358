//! The client's side.

use std::io::{self, ErrorKind};

use tokio::io::{AsyncRead, AsyncWrite};

use super::directives::{Directives, quote};
use super::proof::{FIRST_USE, Proof, Secret};
use super::{REALM, URI, nonce};
use crate::client::ZkClient;
use crate::protocol::{Code, JuteReader, Malformed, Put, op};

/// Logs in by SASL with DIGEST-MD5. The client must have no request in flight. A refusal has the
/// kind [`ErrorKind::PermissionDenied`].
pub async fn log_in<S: AsyncRead + AsyncWrite + Unpin>(
    client: &mut ZkClient<S>,
    user: &str,
    password: &str,
) -> io::Result<()> {
    let denied = |why: &str| io::Error::new(ErrorKind::PermissionDenied, why);
    let challenge = exchange(client, &[]).await?;
    let challenge = challenge.ok_or_else(|| denied("it does not offer SASL with DIGEST-MD5"))?;
    let (response, expected) = respond(&challenge, user, password).ok_or(Malformed)?;
    let last = exchange(client, response.as_bytes()).await?;
    let last = last.ok_or_else(|| denied("it refuses this SASL user or password"))?;
    match Directives::parse(&last).ok_or(Malformed)?.get("rspauth") == Some(expected.as_bytes()) {
        true => Ok(()),
        false => Err(denied("it has not shown that it knows the password")),
    }
}

/// The server's answer to a token, unless it refuses.
async fn exchange<S: AsyncRead + AsyncWrite + Unpin>(
    client: &mut ZkClient<S>,
    token: &[u8],
) -> io::Result<Option<Vec<u8>>> {
    client.send(op::SASL, |out| out.buffer(Some(token)));
    let reply = client.receive().await?;
    Ok(if reply.code == Code::OK { JuteReader(&reply.body).buffer()?.map(Vec::from) } else { None })
}

/// The response to a challenge, and the proof that the server must then give.
pub(in crate::auth) fn respond(
    challenge: &[u8],
    user: &str,
    password: &str,
) -> Option<(String, String)> {
    let (challenge, cnonce) = (Directives::parse(challenge)?, nonce());
    let nonce = str::from_utf8(challenge.get("nonce")?).ok()?;
    let proof = Proof {
        secret: Secret::new(user, REALM, password),
        nonce: nonce.as_bytes(),
        cnonce: cnonce.as_bytes(),
        authzid: None,
        uri: URI.as_bytes(),
    };
    let [user, realm, nonce, cnonce, uri] = [user, REALM, nonce, &cnonce, URI].map(quote);
    let response = format!(
        "charset=utf-8,username={user},realm={realm},nonce={nonce},nc={FIRST_USE},cnonce={cnonce},\
         digest-uri={uri},qop=auth,response={}",
        proof.of_client()
    );
    Some((response, proof.of_server()))
}
