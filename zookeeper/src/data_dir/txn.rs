//! One transaction of ZooKeeper's log.

use std::sync::Arc;

use milonga_objects::namespace::Grant;

use super::{digest, owner};
use crate::protocol::{JuteReader, Malformed, op};

/// The operations that only a server asks for, or that a gateway lacks.
pub(super) const CREATE_SESSION: i32 = -10;
const RECONFIG: i32 = 16;
const DELETE_CONTAINER: i32 = 20;

pub(super) struct Txn<'a> {
    pub(super) session: i64,
    pub(super) zxid: i64,
    pub(super) time: i64,
    /// A request that failed has none.
    pub(super) changes: Vec<Change<'a>>,
    /// That of the tree just afterwards.
    pub(super) digest: Option<i64>,
}

pub(super) enum Change<'a> {
    OpenSession { timeout: i32 },
    CloseSession,
    Create { path: &'a str, data: Option<&'a [u8]>, acl: Acl, owner: i64, parent_creates: i32 },
    Delete { path: &'a str },
    SetData { path: &'a str, data: Option<&'a [u8]>, version: i32 },
    SetAcl { path: &'a str, acl: Acl, version: i32 },
}

type Acl = Arc<[Grant]>;

/// A path that borrows the file.
pub(super) fn path<'a>(input: &mut JuteReader<'a>) -> Result<&'a str, Malformed> {
    str::from_utf8(input.buffer()?.ok_or(Malformed)?).map_err(|_| Malformed)
}

impl<'a> Txn<'a> {
    /// The zxid, with no check of the rest.
    pub(super) fn zxid_of(record: &[u8]) -> Result<i64, Malformed> {
        Self::header(&mut JuteReader(record)).map(|(txn, _)| txn.zxid)
    }

    fn header(input: &mut JuteReader<'_>) -> Result<(Self, i32), Malformed> {
        let (session, _xid, zxid, time) =
            (input.long()?, input.int()?, input.long()?, input.long()?);
        Ok((Self { session, zxid, time, changes: Vec::new(), digest: None }, input.int()?))
    }

    pub(super) fn parse(record: &'a [u8]) -> Result<Self, Malformed> {
        let input = &mut JuteReader(record);
        let (mut txn, code) = Self::header(input)?;
        match code {
            CREATE_SESSION => txn.changes.push(Change::OpenSession { timeout: input.int()? }),
            op::CLOSE_SESSION => {
                // From 3.6 its nodes are listed, unless that is turned off. A digest can be told
                // from a list, since two paths do not fit in its bytes.
                let is_digest =
                    input.0.len() == digest::BYTES && input.clone().int()? == digest::VERSION;
                if !input.0.is_empty() && !is_digest {
                    txn.changes = input.list(|input| Ok(Change::Delete { path: path(input)? }))?;
                }
                txn.changes.push(Change::CloseSession);
            }
            op::MULTI => {
                let steps = input.list(|step| Ok((step.int()?, step.buffer()?)))?;
                if steps.iter().all(|(code, _)| *code != op::ERROR) {
                    for (code, body) in steps {
                        txn.add(code, &mut JuteReader(body.unwrap_or_default()))?;
                    }
                }
            }
            _ => txn.add(code, input)?,
        }
        if !input.0.is_empty() {
            txn.digest = digest::read(input)?;
        }
        Ok(txn)
    }

    fn add(&mut self, code: i32, input: &mut JuteReader<'a>) -> Result<(), Malformed> {
        if code == op::ERROR {
            return input.int().map(drop);
        }
        let path = path(input)?;
        self.changes.push(match code {
            op::CREATE | op::CREATE2 | op::CREATE_CONTAINER | op::CREATE_TTL => {
                let (data, acl) = (input.buffer()?, input.acl()?.into());
                let is_ephemeral = matches!(code, op::CREATE | op::CREATE2) && input.flag()?;
                let parent_creates = input.int()?;
                let owner = match code {
                    op::CREATE_CONTAINER => owner::CONTAINER,
                    op::CREATE_TTL => owner::of_ttl(input.long()?.cast_unsigned()),
                    _ if is_ephemeral => self.session,
                    _ => 0,
                };
                Change::Create { path, data, acl, owner, parent_creates }
            }
            op::DELETE | DELETE_CONTAINER => Change::Delete { path },
            op::SET_DATA | RECONFIG => {
                Change::SetData { path, data: input.buffer()?, version: input.int()? }
            }
            op::SET_ACL => Change::SetAcl { path, acl: input.acl()?.into(), version: input.int()? },
            op::CHECK => return input.int().map(drop),
            _ => return Err(Malformed),
        });
        Ok(())
    }
}
