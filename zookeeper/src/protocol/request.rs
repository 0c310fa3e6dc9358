//! What a client asks, once it has a session.

use std::borrow::Cow;

use milonga_objects::namespace::{Lifetime, Mode, Op};
use smallvec::{SmallVec, smallvec};

use super::{Code, JuteReader, Malformed, op};

pub(crate) enum ZkRequest<'a> {
    /// It goes through the log.
    Write(ReplyShape, SmallVec<[Op; 1]>),
    /// It is answered from the view.
    Read(ReadRequest<'a>),
    Close,
}

/// The shape of a write's reply.
pub(crate) enum ReplyShape {
    /// That of this operation.
    Single(i32),
    /// Those of these operations.
    Multi(Vec<i32>),
    /// This path. A `sync` is a write of nothing, which is played after all that preceded it.
    Sync(String),
}

/// A node, and whether to leave a watch on it.
pub(crate) struct NodeRead<'a> {
    pub(crate) path: Cow<'a, str>,
    pub(crate) watch: bool,
}

pub(crate) enum ReadRequest<'a> {
    Ping,
    /// One of the operations that read a node.
    Node(i32, NodeRead<'a>),
    Many(Vec<(i32, NodeRead<'a>)>),
    /// The session's ephemeral nodes whose paths start so.
    Ephemerals(Cow<'a, str>),
    WhoAmI,
    /// The last zxid seen, and the paths of the data, existence, child, persistent and recursive
    /// watches.
    SetWatches(i64, Box<[Vec<Cow<'a, str>>; 5]>),
    AddWatch {
        path: Cow<'a, str>,
        mode: i32,
    },
    FindWatches {
        path: Cow<'a, str>,
        kind: i32,
        remove: bool,
    },
    Refuse(Code),
}

/// The xid and the request of a packet.
pub(crate) fn parse(packet: &[u8]) -> Result<(i32, ZkRequest<'_>), Malformed> {
    let input = &mut JuteReader(packet);
    let (xid, code) = (input.int()?, input.int()?);
    let request = match code {
        op::CREATE | op::CREATE2 | op::CREATE_CONTAINER | op::CREATE_TTL => single(code, input)?,
        op::DELETE | op::SET_DATA | op::SET_ACL | op::CHECK => single(code, input)?,
        op::MULTI => {
            let (codes, steps) = many(input, multi_step)?.into_iter().unzip();
            ZkRequest::Write(ReplyShape::Multi(codes), steps)
        }
        op::SYNC => ZkRequest::Write(ReplyShape::Sync(input.text()?.into()), SmallVec::new()),
        op::CLOSE_SESSION => ZkRequest::Close,
        _ => ZkRequest::Read(read(code, input)?),
    };
    Ok((xid, request))
}

fn read<'a>(code: i32, input: &mut JuteReader<'a>) -> Result<ReadRequest<'a>, Malformed> {
    let target =
        |input: &mut JuteReader<'a>| Ok(NodeRead { path: input.text()?, watch: input.flag()? });
    Ok(match code {
        op::PING => ReadRequest::Ping,
        op::EXISTS | op::GET_DATA | op::GET_CHILDREN | op::GET_CHILDREN2 => {
            ReadRequest::Node(code, target(input)?)
        }
        op::GET_ACL | op::GET_ALL_CHILDREN_NUMBER => {
            ReadRequest::Node(code, NodeRead { path: input.text()?, watch: false })
        }
        op::MULTI_READ => ReadRequest::Many(many(input, |code, input| match code {
            op::GET_DATA | op::GET_CHILDREN => Ok((code, target(input)?)),
            _ => Err(Malformed),
        })?),
        op::GET_EPHEMERALS => ReadRequest::Ephemerals(input.text()?),
        op::WHO_AM_I => ReadRequest::WhoAmI,
        op::SET_WATCHES | op::SET_WATCHES2 => {
            let (zxid, mut lists) = (input.long()?, Box::<[Vec<_>; 5]>::default());
            for list in &mut lists[..if code == op::SET_WATCHES { 3 } else { 5 }] {
                *list = input.list(JuteReader::text)?;
            }
            ReadRequest::SetWatches(zxid, lists)
        }
        op::ADD_WATCH => ReadRequest::AddWatch { path: input.text()?, mode: input.int()? },
        op::CHECK_WATCHES | op::REMOVE_WATCHES => {
            let remove = code == op::REMOVE_WATCHES;
            ReadRequest::FindWatches { path: input.text()?, kind: input.int()?, remove }
        }
        _ => ReadRequest::Refuse(Code::UNIMPLEMENTED),
    })
}

/// The steps of a `multi` or a `multiRead`, each after a header of its own.
fn many<'a, T>(
    input: &mut JuteReader<'a>,
    step: impl Fn(i32, &mut JuteReader<'a>) -> Result<T, Malformed>,
) -> Result<Vec<T>, Malformed> {
    let mut steps = Vec::new();
    while let (code, false, _) = (input.int()?, input.flag()?, input.int()?) {
        steps.push(step(code, input)?);
    }
    Ok(steps)
}

fn single<'a>(code: i32, input: &mut JuteReader<'_>) -> Result<ZkRequest<'a>, Malformed> {
    Ok(ZkRequest::Write(ReplyShape::Single(code), smallvec![step(code, input)?.0]))
}

fn multi_step(code: i32, input: &mut JuteReader<'_>) -> Result<(i32, Op), Malformed> {
    // Here ZooKeeper answers every create that has a stat as a `create2`, and a container or a TTL
    // node has one whichever operation made it.
    match step(code, input)? {
        (Op::SetAcl { .. }, _) => Err(Malformed),
        (op, Some(Lifetime::Persistent | Lifetime::Ephemeral)) if code == op::CREATE => {
            Ok((code, op))
        }
        (op, Some(_)) => Ok((op::CREATE2, op)),
        (op, None) => Ok((code, op)),
    }
}

/// A change, with the lifetime of the node that it creates.
fn step(code: i32, input: &mut JuteReader<'_>) -> Result<(Op, Option<Lifetime>), Malformed> {
    let data = |input: &mut JuteReader<'_>| Ok(input.buffer()?.map(Vec::from));
    let version =
        |input: &mut JuteReader<'_>| Ok(Some(input.int()?).filter(|version| *version != -1));
    let path = input.text()?.into_owned();
    let op = match code {
        op::DELETE => Op::Delete { path, version: version(input)? },
        op::SET_DATA => Op::SetData { path, data: data(input)?, version: version(input)? },
        op::SET_ACL => Op::SetAcl { path, acl: input.acl()?, version: version(input)? },
        op::CHECK => Op::Check { path, version: version(input)? },
        op::CREATE | op::CREATE2 | op::CREATE_CONTAINER | op::CREATE_TTL => {
            let (data, acl, flags) = (data(input)?, input.acl()?, input.int()?);
            let lifetime = lifetime(flags, if code == op::CREATE_TTL { input.long()? } else { -1 });
            let mode = Mode::new(lifetime).acl(acl);
            let mode = if matches!(flags, 2 | 3 | 6) { mode.sequential() } else { mode };
            return Ok((Op::Create { path, data, mode }, Some(lifetime)));
        }
        _ => return Err(Malformed),
    };
    Ok((op, None))
}

/// Flags that make no sense give a TTL of zero, which the namespace refuses at the right step.
fn lifetime(flags: i32, ttl: i64) -> Lifetime {
    match (flags, u64::try_from(ttl)) {
        (0 | 2, Err(_)) => Lifetime::Persistent,
        (1 | 3, Err(_)) => Lifetime::Ephemeral,
        (4, Err(_)) => Lifetime::Container,
        (5 | 6, Ok(millis)) => Lifetime::Ttl { millis },
        _ => Lifetime::Ttl { millis: 0 },
    }
}
