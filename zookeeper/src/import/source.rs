//! Reading nodes from a ZooKeeper.

use std::io;
use std::time::Duration;

use milonga_objects::namespace::{Image, Lifetime, Refusal};
use tokio::time::timeout;

use super::error::Error;
use crate::client::{ZkClient, ZkReply, ZkSession};
use crate::protocol::{Code, JuteReader, Malformed, Put, op};

/// Servers cut this down to their own longest.
const SESSION_TIMEOUT: Duration = Duration::from_secs(120);

/// A node as its server has it.
pub(super) struct SourceNode {
    pub(super) image: Image,
    pub(super) children: Vec<String>,
    pub(super) is_ephemeral: bool,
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

    pub(super) async fn authenticate(&mut self, credentials: &str) -> Result<(), Error> {
        self.client.send(op::AUTH, |out| out.int(0).text("digest").text(credentials));
        self.expect("digest credentials").await.map(drop)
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

    /// The node at each path, if there is one.
    pub(super) async fn fetch(
        &mut self,
        paths: &[String],
    ) -> Result<Vec<Option<SourceNode>>, Error> {
        for path in paths {
            self.client.send(op::GET_DATA, |out| out.text(path).flag(false));
            self.client.send(op::GET_ACL, |out| out.text(path));
            self.client.send(op::GET_CHILDREN, |out| out.text(path).flag(false));
        }
        let mut nodes = Vec::new();
        for path in paths {
            let replies =
                (self.expect(path).await?, self.expect(path).await?, self.expect(path).await?);
            let (Some(data), Some(acl), Some(children)) = replies else {
                nodes.push(None);
                continue;
            };
            let found =
                decode(&data, &acl, &children).map_err(|error| self.failed(error.into()))?;
            if found
                .image
                .acl
                .iter()
                .any(|grant| grant.to.scheme == "digest" && grant.to.id.ends_with(":x"))
            {
                return Err(Error::Forbidden(path.clone()));
            }
            nodes.push(Some(found));
        }
        Ok(nodes)
    }

    /// The body of the next reply, or none if there is no such node.
    async fn expect(&mut self, what: &str) -> Result<Option<Vec<u8>>, Error> {
        match self.receive().await? {
            ZkReply { code: Code::OK, body, .. } => Ok(Some(body)),
            ZkReply { code, .. } if code == Refusal::NoNode.into() => Ok(None),
            ZkReply { code, .. } if code == Refusal::NoAuth.into() => {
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

fn decode(data: &[u8], acl: &[u8], children: &[u8]) -> Result<SourceNode, Malformed> {
    let input = &mut JuteReader(data);
    let data = input.buffer()?.map(Vec::from);
    let (_czxid, _mzxid, ctime, mtime) =
        (input.long()?, input.long()?, input.long()?, input.long()?);
    let (version, cversion, aversion) = (input.int()?, input.int()?, input.int()?);
    let (owner, _length, count) = (input.long()?, input.int()?, input.int()?);
    // `cversion` counts creates and deletes, and the children are their difference.
    let creates = u64::from(cversion.wrapping_add(count).cast_unsigned() / 2);
    let (acl, lifetime) = (JuteReader(acl).acl()?, Lifetime::Persistent);
    Ok(SourceNode {
        image: Image { data, acl, ctime, mtime, version, aversion, creates, lifetime },
        children: JuteReader(children).list(|names| Ok(names.text()?.into_owned()))?,
        is_ephemeral: owner != 0,
    })
}
