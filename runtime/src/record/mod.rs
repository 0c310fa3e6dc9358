//! The records on an object's stream.

mod bytes;
mod entry;

use std::time::Duration;

use milonga_client::{Class, Offset};
use milonga_protocol::wire::Streams;
use serde::{Deserialize, Serialize};
use smallvec::{SmallVec, smallvec};

pub(crate) use self::entry::{begin_entry, is_from, pad_entry, push_record, split_entry};
use crate::ids::{ObjectId, PlaybackCursor, Position, Ticket};
use crate::keys::PackedKeys;
use crate::limits::MAX_RECORD;
use crate::pipeline::Lane;
use crate::{Error, Keys, Object, encoding};

#[derive(Debug, Default)]
pub(crate) struct LogRecord<'a> {
    /// Set if a call of the entry's origin waits for the record to be played.
    pub(crate) ticket: Option<Ticket>,
    pub(crate) body: Body<'a>,
}

#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "commits are the usual case, and live on the stack")]
pub(crate) enum Body<'a> {
    Commit(Commit<'a>),
    Verdict(CommitVerdict),
    Checkpoint(ObjectId, CheckpointStep),
}

impl Default for Body<'_> {
    fn default() -> Self {
        Self::Commit(Commit::default())
    }
}

/// Writes that take effect together, if nothing that was read has changed. A plain update is a
/// commit with one write and no reads.
#[derive(Debug, Default)]
pub(crate) struct Commit<'a> {
    pub(crate) order: Option<WriterOrder>,
    /// The reads saw every record before this one, and no other.
    pub(crate) snapshot: Position,
    /// At most one for each object.
    pub(crate) reads: SmallVec<[ObjectRead<'a>; 2]>,
    pub(crate) writes: SmallVec<[ObjectWrite<'a>; 4]>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct ObjectRead<'a> {
    pub(crate) object: ObjectId,
    /// Whether the writer does not host the object, and so waits for a host's verdict.
    pub(crate) remote: bool,
    /// With none, only the object's deletion is a conflict.
    pub(crate) keys: PackedKeys<'a>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct ObjectWrite<'a> {
    pub(crate) object: ObjectId,
    pub(crate) keys: PackedKeys<'a>,
    pub(crate) version: Version,
    /// None deletes the object. An empty one only raises the version of its values.
    pub(crate) update: Option<&'a [u8]>,
    /// Only its writer knows this.
    pub(crate) class: Class,
}

/// Which build made a write.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Version {
    /// Its [`Object::VERSION`].
    pub(crate) object: u32,
    /// The one that it [stated](crate::Handle::with_version) for its values.
    pub(crate) values: u32,
}

/// An update's place in its ordered writer's run.
#[derive(Clone, Copy, Debug)]
pub(crate) struct WriterOrder {
    pub(crate) writer: u64,
    pub(crate) number: u64,
    /// Whether the writer has seen all before it applied, so that it is next whatever its number.
    pub(crate) starts_run: bool,
}

/// Word on a commit, for those who do not host what it read. It goes on all the commit's streams.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct CommitVerdict {
    pub(crate) commit: Position,
    /// The object whose reads were checked. With none it is a decision, on them all.
    pub(crate) object: Option<ObjectId>,
    pub(crate) holds: bool,
}

/// A step in keeping an object's history short.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum CheckpointStep {
    /// Asks for the turn to write the next checkpoint, and gets it if `after` was the last turn.
    Claim {
        after: Position,
        /// Milliseconds since 1970. It decides only when checkpoints are written.
        clock: u64,
        /// Key versions below this are dropped, so a commit that read before it aborts.
        horizon: Position,
    },
    /// Completes a checkpoint.
    Anchor(Anchor),
    /// Sets how much history is kept.
    Keep(History),
}

/// Where the parts of a checkpoint are.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Anchor {
    /// Counted from one.
    pub(crate) number: u64,
    /// Where its claim is.
    pub(crate) claim: Position,
    /// Where playback resumes.
    pub(crate) cursor: PlaybackCursor,
    /// The first of the object's records that this checkpoint needs.
    pub(crate) keep_from: Offset,
    /// The writer's [`Object::VERSION`](crate::Object::VERSION).
    pub(crate) version: u32,
    /// Milliseconds since 1970. It decides only when the next checkpoint is due.
    pub(crate) clock: u64,
    /// The bytes of its chunks.
    pub(crate) size: u64,
    /// The bytes of all the checkpoints before it.
    pub(crate) earlier_size: u64,
    /// The chunks of the runtime's state, which are all that is needed to validate commits.
    pub(crate) state: Vec<Offset>,
    /// The chunks of the view.
    pub(crate) view: Vec<Offset>,
}

impl Anchor {
    pub(crate) fn first_chunk(&self) -> Offset {
        self.state.iter().chain(&self.view).copied().min().unwrap_or_default()
    }
}

/// How much an object keeps from before its last checkpoint, for views of the past.
///
/// History goes one checkpoint at a time, when the next is written. The default gives way on a full
/// log, and so does any history of an object with leases, once their renewals are in danger.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum History {
    /// As much as fits in this many bytes of updates and older checkpoints.
    Bytes(u64),
    /// At least this long, whatever any wall clock says.
    For(Duration),
    /// Everything.
    All,
}

impl Default for History {
    /// 8 MiB.
    fn default() -> Self {
        Self::Bytes(8 << 20)
    }
}

impl<'a> Commit<'a> {
    pub(crate) fn of(write: ObjectWrite<'a>) -> Self {
        Self { writes: smallvec![write], ..Self::default() }
    }

    fn objects(&self) -> impl Iterator<Item = ObjectId> {
        let writes = self.writes.iter().map(|write| write.object);
        self.reads.iter().map(|read| read.object).chain(writes)
    }

    /// The streams of all that it reads or writes.
    pub(crate) fn streams(&self) -> Streams {
        let mut streams = Streams::new();
        for stream in self.objects().map(|object| object.slot.records()) {
            if let Err(at) = streams.binary_search(&stream) {
                streams.insert(at, stream);
            }
        }
        streams
    }

    /// Its class is that of the write which has the least claim on the log's last room.
    pub(crate) fn lane(&self) -> Lane {
        (self.writes.iter().map(|write| write.class).min().unwrap_or_default(), self.streams())
    }

    /// Whether someone needs its outcome who may not host all that it read.
    pub(crate) fn needs_verdicts(&self) -> bool {
        self.reads.first().is_some_and(|first| {
            first.remote || self.objects().any(|object| object != first.object)
        })
    }

    pub(crate) fn writes_to(&self, object: ObjectId) -> impl Iterator<Item = &ObjectWrite<'a>> {
        self.writes.iter().filter(move |write| write.object == object)
    }
}

/// An update as it goes into a commit.
#[derive(Clone, Debug)]
pub(crate) struct Encoded {
    pub(crate) keys: Keys,
    pub(crate) version: Version,
    pub(crate) class: Class,
    pub(crate) bytes: Vec<u8>,
}

impl Encoded {
    #[inline(never)]
    pub(crate) fn new<O: Object>(update: &O::Update) -> Result<Self, Error> {
        let mut bytes = Vec::with_capacity(encoding::USUAL_SIZE);
        O::encode(update, &mut bytes)?;
        if bytes.len() > MAX_RECORD {
            return Err(Error::TooLarge(bytes.len()));
        }
        let version = Version { object: O::VERSION, values: 0 };
        Ok(Self { keys: O::keys(update), version, class: O::class(update), bytes })
    }

    pub(crate) fn write(&self, object: ObjectId) -> ObjectWrite<'_> {
        ObjectWrite {
            object,
            keys: self.keys.packed(),
            version: self.version,
            update: Some(&self.bytes),
            class: self.class,
        }
    }
}
