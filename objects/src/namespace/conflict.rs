//! The keys by which transactions conflict.
//!
//! The runtime keeps a version for each key that is written. With a key for each path, that would
//! take as much memory as small nodes do themselves, so paths are hashed into a few thousand.
//! Those have two bytes. Whether a session stands where it was attached has its lease's key, of eight.

use milonga_runtime::{Keys, Span};

use super::attachment::Attachment;
use super::import::Step;
use super::txn::TxnKind;
use super::{Op, path};

const BUCKETS: u32 = 4096;
/// The digits of a sequential suffix.
const SUFFIX: usize = 10;

/// What can change about a path.
#[derive(Clone, Copy)]
enum Aspect {
    /// Whether the node exists, its data and its ACL.
    Node = 0,
    /// Which children it has.
    Children = 1,
    /// Which sequential children it has, whose names no update gives.
    Sequence = 2,
}

fn with(keys: Keys, aspect: Aspect, path: &str) -> Keys {
    let bucket = crc32fast::hash(path.as_bytes()).wrapping_add(aspect as u32) % BUCKETS;
    keys.with(Span::Key(&(bucket as u16).to_be_bytes()))
}

fn with_birth_or_death(keys: Keys, path: &str) -> Keys {
    with(with(keys, Aspect::Node, path), Aspect::Children, path::parent(path))
}

/// What can change a node that is not ephemeral, or keep it from being deleted.
pub(super) fn leaving(path: &str) -> Keys {
    with(lineage(path), Aspect::Children, path)
}

/// What can keep a node from being created at this path.
pub(super) fn arriving(path: &str) -> Keys {
    let keys = lineage(path);
    let digits = path.bytes().rev().take_while(u8::is_ascii_digit).count();
    if digits >= SUFFIX { with(keys, Aspect::Sequence, path::parent(path)) } else { keys }
}

fn lineage(path: &str) -> Keys {
    with(with(Keys::none(), Aspect::Node, path), Aspect::Node, path::parent(path))
}

pub(super) fn written_by(update: &TxnKind) -> Keys {
    match update {
        TxnKind::Batch(batch) => batch.requests.iter().flatten().fold(Keys::none(), with_op),
        TxnKind::Sweep(_, paths) => {
            paths.iter().map(String::as_str).fold(Keys::none(), with_birth_or_death)
        }
        TxnKind::Attach(session, _) | TxnKind::Close(Attachment(session, _)) => session.key(),
        TxnKind::Expire(expiries) => expiries.iter().map(|it| it.lease().key()).collect(),
        TxnKind::Import(Step::Commit(..)) => Keys::all(),
        TxnKind::Import(_)
        | TxnKind::Open(..)
        | TxnKind::OpenPlaced(..)
        | TxnKind::Renew(_)
        | TxnKind::Surpass(_)
        | TxnKind::Identify(..) => Keys::none(),
    }
}

fn with_op(keys: Keys, op: &Op) -> Keys {
    match op {
        Op::Create { path, mode, .. } if mode.sequential => {
            let parent = path::parent(path);
            with(with(keys, Aspect::Sequence, parent), Aspect::Children, parent)
        }
        Op::Create { .. } | Op::Delete { .. } | Op::Adopt { .. } | Op::Restore { .. } => {
            with_birth_or_death(keys, op.path())
        }
        Op::SetData { path, .. } | Op::SetAcl { path, .. } => with(keys, Aspect::Node, path),
        Op::Check { .. } => keys,
    }
}
