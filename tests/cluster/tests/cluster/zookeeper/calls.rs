//! The usual requests, for a client that speaks only in packets.

use milonga_objects::namespace::Grant;
use milonga_zookeeper::client::{ZkClient, ZkReply};
use milonga_zookeeper::protocol::{Code, JuteReader, Put, op};

use crate::support::bounded;

pub(super) const PERSISTENT: i32 = 0;
pub(super) const EPHEMERAL: i32 = 1;
pub(super) const SEQUENTIAL: i32 = 2;

/// Each but `reply` and `ok` only queues a request.
pub(super) trait Calls {
    fn create(&mut self, path: &str, data: &[u8], flags: i32) -> &mut Self;
    fn set(&mut self, path: &str, data: &[u8]) -> &mut Self;
    fn delete(&mut self, path: &str) -> &mut Self;
    fn read(&mut self, op: i32, path: &str, watch: bool) -> &mut Self;
    fn sync(&mut self) -> &mut Self;
    fn log_in(&mut self, credentials: &str) -> &mut Self;
    async fn reply(&mut self) -> ZkReply;

    /// The body of the next reply, which must be no error.
    async fn ok(&mut self) -> Vec<u8> {
        let reply = self.reply().await;
        assert_eq!(reply.code, Code::OK, "{reply:?}");
        reply.body
    }
}

impl Calls for ZkClient {
    fn create(&mut self, path: &str, data: &[u8], flags: i32) -> &mut Self {
        self.send(op::CREATE, |out| {
            out.text(path).buffer(Some(data)).acl(&Grant::open()).int(flags)
        });
        self
    }

    fn set(&mut self, path: &str, data: &[u8]) -> &mut Self {
        self.send(op::SET_DATA, |out| out.text(path).buffer(Some(data)).int(-1));
        self
    }

    fn delete(&mut self, path: &str) -> &mut Self {
        self.send(op::DELETE, |out| out.text(path).int(-1));
        self
    }

    fn read(&mut self, op: i32, path: &str, watch: bool) -> &mut Self {
        self.send(op, |out| out.text(path).flag(watch));
        self
    }

    fn sync(&mut self) -> &mut Self {
        self.send(op::SYNC, |out| out.text("/"));
        self
    }

    fn log_in(&mut self, credentials: &str) -> &mut Self {
        self.send(op::AUTH, |out| out.int(0).text("digest").text(credentials));
        self
    }

    async fn reply(&mut self) -> ZkReply {
        bounded("a reply", self.receive()).await.unwrap()
    }
}

/// The bytes or the string that a reply's body starts with.
pub(super) fn first(body: &[u8]) -> &[u8] {
    JuteReader(body).buffer().unwrap().unwrap()
}

/// The type and the path of a watch event.
pub(super) fn event(reply: &ZkReply) -> (i32, String) {
    assert_eq!(reply.xid, milonga_zookeeper::protocol::EVENT_XID, "{reply:?}");
    let input = &mut JuteReader(&reply.body);
    let (kind, _state) = (input.int().unwrap(), input.int().unwrap());
    (kind, input.text().unwrap().into())
}
