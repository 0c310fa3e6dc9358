//! Reading nodes from a ZooKeeper.

use std::io;
use std::time::Duration;

use milonga_objects::namespace::import::ImportedNode;
use milonga_objects::namespace::{Grant, Refusal};
use tokio::time::timeout;

use super::error::Error;
use crate::auth::log_in;
use crate::client::{ZkClient, ZkReply, ZkSession};
use crate::protocol::{Code, JuteReader, Malformed, Put, op};

/// Servers cut this down to their own longest.
const SESSION_TIMEOUT: Duration = Duration::from_secs(120);

/// Whom to log in to an ensemble as.
#[derive(Clone)]
pub struct Credentials {
    /// A user and a password, for SASL with DIGEST-MD5.
    pub sasl: Option<(String, String)>,
    /// Digest credentials, each `user:password`.
    pub digests: Vec<String>,
}

/// A node as its server has it.
pub(super) struct SourceNode {
    pub(super) path: String,
    pub(super) is_ephemeral: bool,
    data: Option<Vec<u8>>,
    acl: Vec<Grant>,
    /// With no path, data or ACL.
    numbers: ImportedNode<'static>,
}

impl SourceNode {
    pub(super) fn imported(&self) -> ImportedNode<'_> {
        ImportedNode {
            path: &self.path,
            data: self.data.as_deref(),
            acl: &self.acl,
            ..self.numbers
        }
    }
}

pub(super) struct Ensemble {
    client: ZkClient,
    server: String,
    patience: Duration,
}

impl Ensemble {
    /// Connects to the first of these servers that answers.
    pub(super) async fn connect(servers: &[String], patience: Duration) -> Result<Self, Error> {
        let mut causes = Vec::new();
        for server in servers {
            let session = ZkSession { timeout: SESSION_TIMEOUT, ..ZkSession::default() };
            let cause = match timeout(patience, ZkClient::connect(server, session)).await {
                Ok(Ok(Some(client))) => {
                    return Ok(Self { client, server: server.clone(), patience });
                }
                Ok(Ok(None)) => "it gave no session".into(),
                Ok(Err(error)) => error.to_string(),
                Err(_) => format!("no answer in {patience:?}"),
            };
            causes.push(format!("{server}: {cause}"));
        }
        Err(Error::Source(causes.join("; ")))
    }

    pub(super) async fn authenticate(&mut self, credentials: &Credentials) -> Result<(), Error> {
        if let Some((user, password)) = &credentials.sasl {
            let login = timeout(self.patience, log_in(&mut self.client, user, password)).await;
            login.unwrap_or_else(|late| Err(late.into())).map_err(|error| self.failed(error))?;
        }
        for digest in &credentials.digests {
            self.client.send(op::AUTH, |out| out.int(0).text("digest").text(digest));
            self.expect("digest credentials").await?;
        }
        Ok(())
    }

    /// The server's zxid, once it has all that is committed.
    pub(super) async fn sync(&mut self) -> Result<i64, Error> {
        self.client.send(op::SYNC, |out| out.text("/"));
        self.expect("/").await.map(|_| self.client.session.zxid)
    }

    pub(super) async fn close(mut self) {
        self.client.send(op::CLOSE_SESSION, |out| out);
        // A session that is not closed expires.
        let _ = self.receive().await;
    }

    /// The nodes that are at these paths, each with its children's names.
    pub(super) async fn fetch(
        &mut self,
        paths: Vec<String>,
    ) -> Result<Vec<(SourceNode, Vec<String>)>, Error> {
        for path in &paths {
            self.client.send(op::GET_DATA, |out| out.text(path).flag(false));
            self.client.send(op::GET_ACL, |out| out.text(path));
            self.client.send(op::GET_CHILDREN2, |out| out.text(path).flag(false));
        }
        let mut nodes = Vec::new();
        for path in paths {
            let replies =
                (self.expect(&path).await?, self.expect(&path).await?, self.expect(&path).await?);
            let (Some(data), Some(acl), Some(children)) = replies else { continue };
            let (node, children) =
                decode(path, &data, &acl, &children).map_err(|error| self.failed(error.into()))?;
            if node.acl.iter().any(|it| it.to.scheme == "digest" && it.to.id.ends_with(":x")) {
                return Err(Error::Forbidden(node.path));
            }
            nodes.push((node, children));
        }
        Ok(nodes)
    }

    /// The body of the next reply, or none if there is no such node.
    async fn expect(&mut self, what: &str) -> Result<Option<Vec<u8>>, Error> {
        match self.receive().await? {
            ZkReply { code: Code::OK, body, .. } => Ok(Some(body)),
            ZkReply { code, .. } if code == Refusal::NoNode.into() => Ok(None),
            ZkReply { code, .. }
                if [Refusal::NoAuth.into(), Code::AUTH_REQUIRED].contains(&code) =>
            {
                Err(Error::Forbidden(what.into()))
            }
            ZkReply { code: Code(code), .. } => {
                Err(self.failed(io::Error::other(format!("error {code} for {what}"))))
            }
        }
    }

    async fn receive(&mut self) -> Result<ZkReply, Error> {
        let reply = timeout(self.patience, self.client.receive()).await;
        reply.unwrap_or_else(|late| Err(late.into())).map_err(|error| self.failed(error))
    }

    fn failed(&self, error: io::Error) -> Error {
        Error::Source(format!("{}: {error}", self.server))
    }
}

/// A stat's numbers, and whether its node is ephemeral.
fn stat(input: &mut JuteReader<'_>) -> Result<(ImportedNode<'static>, bool), Malformed> {
    let (czxid, mzxid, ctime, mtime) = (input.long()?, input.long()?, input.long()?, input.long()?);
    let (version, cversion, aversion) = (input.int()?, input.int()?, input.int()?);
    let (owner, _length, count, pzxid) = (input.long()?, input.int()?, input.int()?, input.long()?);
    // `cversion` counts creates and deletes, and the children are their difference.
    let creates = u64::from(cversion.wrapping_add(count).cast_unsigned() / 2);
    let rest = ImportedNode::default();
    let numbers =
        ImportedNode { czxid, mzxid, pzxid, ctime, mtime, version, aversion, creates, ..rest };
    Ok((numbers, owner != 0))
}

fn decode(
    path: String,
    data: &[u8],
    acl: &[u8],
    children: &[u8],
) -> Result<(SourceNode, Vec<String>), Malformed> {
    let (input, listing) = (&mut JuteReader(data), &mut JuteReader(children));
    let (data, (numbers, is_ephemeral)) = (input.buffer()?.map(Vec::from), stat(input)?);
    let children = listing.list(|names| Ok(names.text()?.into_owned()))?;
    // The counter must be that of the listing, or a later name could be one that is taken.
    let (ImportedNode { pzxid, creates, .. }, _) = stat(listing)?;
    let (acl, numbers) = (JuteReader(acl).acl()?, ImportedNode { pzxid, creates, ..numbers });
    Ok((SourceNode { path, is_ephemeral, data, acl, numbers }, children))
}
