//! ZooKeeper's messages, and their bytes.

mod jute;
pub(crate) mod reply;
pub(crate) mod request;

use milonga_objects::namespace::Refusal;

pub use self::jute::{JuteReader, Malformed, Put};

/// The codes of operations.
#[expect(missing_docs, reason = "these are ZooKeeper's names")]
pub mod op {
    pub const CREATE: i32 = 1;
    pub const DELETE: i32 = 2;
    pub const EXISTS: i32 = 3;
    pub const GET_DATA: i32 = 4;
    pub const SET_DATA: i32 = 5;
    pub const GET_ACL: i32 = 6;
    pub const SET_ACL: i32 = 7;
    pub const GET_CHILDREN: i32 = 8;
    pub const SYNC: i32 = 9;
    pub const PING: i32 = 11;
    pub const GET_CHILDREN2: i32 = 12;
    pub const CHECK: i32 = 13;
    pub const MULTI: i32 = 14;
    pub const CREATE2: i32 = 15;
    pub const CHECK_WATCHES: i32 = 17;
    pub const REMOVE_WATCHES: i32 = 18;
    pub const CREATE_CONTAINER: i32 = 19;
    pub const CREATE_TTL: i32 = 21;
    pub const MULTI_READ: i32 = 22;
    pub const AUTH: i32 = 100;
    pub const SET_WATCHES: i32 = 101;
    pub const SASL: i32 = 102;
    pub const GET_EPHEMERALS: i32 = 103;
    pub const GET_ALL_CHILDREN_NUMBER: i32 = 104;
    pub const SET_WATCHES2: i32 = 105;
    pub const ADD_WATCH: i32 = 106;
    pub const WHO_AM_I: i32 = 107;
    pub const CLOSE_SESSION: i32 = -11;
    /// In the reply to a `multi`, a step that has no result.
    pub const ERROR: i32 = -1;
}

/// The xid of a watch event.
pub const EVENT_XID: i32 = -1;
/// The xid of a ping.
pub const PING_XID: i32 = -2;

/// The error of a reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Code(pub i32);

#[expect(missing_docs, reason = "these are ZooKeeper's names")]
impl Code {
    pub const OK: Self = Self(0);
    pub const RUNTIME_INCONSISTENCY: Self = Self(-2);
    pub const UNIMPLEMENTED: Self = Self(-6);
    pub const AUTH_FAILED: Self = Self(-115);
    pub const NO_WATCHER: Self = Self(-121);
    pub const AUTH_REQUIRED: Self = Self(-124);
}

impl From<Refusal> for Code {
    fn from(why: Refusal) -> Self {
        Self(match why {
            Refusal::NoNode => -101,
            Refusal::NoAuth => -102,
            Refusal::BadVersion => -103,
            Refusal::NoChildrenForEphemerals => -108,
            Refusal::NodeExists => -110,
            Refusal::NotEmpty => -111,
            Refusal::SessionExpired => -112,
            Refusal::InvalidAcl => -114,
            Refusal::SessionMoved => -118,
            _ => -8,
        })
    }
}

/// What a watch event tells.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Event {
    Created = 1,
    Deleted = 2,
    DataChanged = 3,
    ChildrenChanged = 4,
}
