//! What a client is told.

use std::cmp::Ordering;

use milonga_objects::namespace::server::RequestResult;
use milonga_objects::namespace::{Effect, Stat};

use super::request::ReplyShape;
use super::{Code, EVENT_XID, Event, Put, op};

/// The state that an event reports: connected.
const CONNECTED: i32 = 3;

/// Appends a reply, whose body is what `body` appends unless that fails.
pub(crate) fn reply(
    out: &mut Vec<u8>,
    xid: i32,
    zxid: i64,
    body: impl FnOnce(&mut Vec<u8>) -> Result<(), Code>,
) {
    out.packet(|out| {
        let error = out.int(xid).long(zxid).len();
        if let Err(Code(code)) = body(out.int(Code::OK.0)) {
            out.truncate(error);
            out.int(code);
        }
    });
}

pub(crate) fn event(out: &mut Vec<u8>, event: Event, path: &str) {
    out.packet(|out| {
        out.int(EVENT_XID).long(-1).int(Code::OK.0).int(event as i32).int(CONNECTED).text(path);
    });
}

pub(crate) fn stat(out: &mut Vec<u8>, stat: &Stat) {
    out.long(stat.czxid).long(stat.mzxid).long(stat.ctime).long(stat.mtime);
    out.int(stat.version).int(stat.cversion).int(stat.aversion);
    out.long(stat.owner.map_or(0, |session| session.0.cast_signed()));
    out.int(stat.data_length.cast_signed()).int(stat.children.cast_signed()).long(stat.pzxid);
}

/// Appends the result of one step of a `multi` or a `multiRead`.
pub(crate) fn step(
    out: &mut Vec<u8>,
    code: i32,
    body: impl FnOnce(&mut Vec<u8>) -> Result<(), Code>,
) {
    let start = out.len();
    if let Err(Code(error)) = body(out.int(code).flag(false).int(Code::OK.0)) {
        out.truncate(start);
        out.int(op::ERROR).flag(false).int(error).int(error);
    }
}

pub(crate) fn end_of_steps(out: &mut Vec<u8>) {
    out.int(-1).flag(true).int(-1);
}

/// Appends the reply to a write.
pub(crate) fn written(out: &mut Vec<u8>, xid: i32, shape: &ReplyShape, written: &RequestResult) {
    let result = written.steps();
    reply(out, xid, written.zxid, |out| {
        match (shape, result) {
            (ReplyShape::Multi(codes), _) => {
                for (number, &code) in codes.iter().enumerate() {
                    step(out, code, |out| match result {
                        Ok(effects) => {
                            effect(out, code, &effects[number]);
                            Ok(())
                        }
                        Err((refused, why)) => Err(match number.cmp(&refused) {
                            Ordering::Less => Code::OK,
                            Ordering::Equal => why.into(),
                            Ordering::Greater => Code::RUNTIME_INCONSISTENCY,
                        }),
                    });
                }
                end_of_steps(out);
            }
            (_, Err((_, why))) => return Err(why.into()),
            (ReplyShape::Single(code), Ok(effects)) => effect(out, *code, &effects[0]),
            (ReplyShape::Sync(path), Ok(_)) => _ = out.text(path),
        }
        Ok(())
    });
}

fn effect(out: &mut Vec<u8>, code: i32, effect: &Effect) {
    match code {
        op::DELETE | op::CHECK => {}
        op::SET_DATA | op::SET_ACL => stat(out, &effect.stat),
        op::CREATE => _ = out.text(&effect.path),
        _ => stat(out.text(&effect.path), &effect.stat),
    }
}
