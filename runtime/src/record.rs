//! The records on an object's stream, and their bytes.
//!
//! An entry is a format version, the little-endian `u64` origin of its writer, and records. A
//! record is a little-endian `u32` length and that much postcard, so the order of fields and
//! variants here *is* the format. A length of zero starts padding, which runs to the entry's end.

use std::time::Duration;

use milonga_client::{Class, Offset};
use milonga_protocol::wire::Streams;
use postcard::ser_flavors::Size;
use serde::{Deserialize, Serialize};
use smallvec::{SmallVec, smallvec};

use crate::ids::{ObjectId, Origin, PlaybackCursor, Position, Ticket};
use crate::keys::PackedKeys;
use crate::limits::MAX_RECORD;
use crate::pipeline::Lane;
use crate::{Error, Keys, Object, encoding};

const FORMAT: u8 = 1;
const LENGTH: usize = size_of::<u32>();

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct LogRecord<'a> {
    /// Set if a call of the entry's origin waits for the record to be played.
    pub(crate) ticket: Option<Ticket>,
    #[serde(borrow)]
    pub(crate) body: Body<'a>,
}

#[derive(Debug, Serialize, Deserialize)]
#[expect(clippy::large_enum_variant, reason = "commits are the usual case, and live on the stack")]
pub(crate) enum Body<'a> {
    Commit(#[serde(borrow)] Commit<'a>),
    Verdict(CommitVerdict),
    Checkpoint(ObjectId, CheckpointStep),
}

/// Writes that take effect together, if nothing that was read has changed. A plain update is a
/// commit with one write and no reads.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Commit<'a> {
    pub(crate) order: Option<WriterOrder>,
    /// The reads saw every record before this one, and no other.
    pub(crate) snapshot: Position,
    /// At most one for each object.
    #[serde(borrow)]
    pub(crate) reads: SmallVec<[ObjectRead<'a>; 2]>,
    #[serde(borrow)]
    pub(crate) writes: SmallVec<[ObjectWrite<'a>; 4]>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct ObjectRead<'a> {
    pub(crate) object: ObjectId,
    /// Whether the writer does not host the object, and so waits for a host's verdict.
    pub(crate) remote: bool,
    /// With none, only the object's deletion is a conflict.
    #[serde(borrow)]
    pub(crate) keys: PackedKeys<'a>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct ObjectWrite<'a> {
    pub(crate) object: ObjectId,
    #[serde(borrow)]
    pub(crate) keys: PackedKeys<'a>,
    pub(crate) version: Version,
    /// None deletes the object. An empty one only raises the version of its values.
    #[serde(borrow, with = "serde_bytes")]
    pub(crate) update: Option<&'a [u8]>,
    /// Only its writer knows this.
    #[serde(skip)]
    pub(crate) class: Class,
}

/// Which build made a write. It is stored as one number, whose upper half is zero in format 1.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(from = "u64", into = "u64")]
pub(crate) struct Version {
    /// Its [`Object::VERSION`].
    pub(crate) object: u32,
    /// The one that it [stated](crate::Handle::with_version) for its values.
    pub(crate) values: u32,
}

impl From<u64> for Version {
    fn from(both: u64) -> Self {
        Self { object: both as u32, values: (both >> 32) as u32 }
    }
}

impl From<Version> for u64 {
    fn from(Version { object, values }: Version) -> Self {
        Self::from(values) << 32 | Self::from(object)
    }
}

/// An update's place in its ordered writer's run.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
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

impl Body<'_> {
    /// At least the bytes of its record.
    pub(crate) fn size_bound(&self) -> usize {
        // A number takes up to ten bytes.
        match self {
            Self::Commit(Commit { reads, writes, .. }) => {
                let reads = reads.iter().map(|read| read.keys.size());
                let writes =
                    writes.iter().map(|it| it.keys.size() + it.update.map_or(0, <[_]>::len));
                reads.chain(writes).fold(64, |sum, size| sum + size + 40)
            }
            Self::Checkpoint(_, CheckpointStep::Anchor(Anchor { state, view, .. })) => {
                160 + 10 * (state.len() + view.len())
            }
            Self::Checkpoint(..) | Self::Verdict(_) => 80,
        }
    }

    pub(crate) fn check_size(&self) -> Result<(), Error> {
        if self.size_bound() <= MAX_RECORD {
            return Ok(());
        }
        let size = postcard::serialize_with_flavor(self, Size::default());
        let size: usize = size.expect("it only counts");
        if size > MAX_RECORD { Err(Error::TooLarge(size)) } else { Ok(()) }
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

impl<'a> LogRecord<'a> {
    /// Adds it to an entry.
    pub(crate) fn encode_into(&self, entry: &mut Vec<u8>) {
        entry.extend_from_slice(&[0; LENGTH]);
        let start = entry.len();
        milonga_protocol::wire::pack(self, entry);
        let length = (entry.len() - start) as u32;
        entry[start - LENGTH..start].copy_from_slice(&length.to_le_bytes());
    }

    #[cfg(test)]
    pub(crate) fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.encode_into(&mut bytes);
        assert!(bytes.len() <= self.body.size_bound());
        bytes
    }

    pub(crate) fn decode(bytes: &'a [u8]) -> Result<Self, String> {
        match postcard::take_from_bytes(bytes) {
            Ok((record, [])) => Ok(record),
            _ => Err("a record is malformed, or from a later release".into()),
        }
    }
}

/// An entry with no records yet.
pub(crate) fn begin_entry(origin: Origin, room: usize) -> Vec<u8> {
    let mut entry = Vec::with_capacity(1 + size_of::<Origin>() + room);
    entry.push(FORMAT);
    entry.extend_from_slice(&origin.to_le_bytes());
    entry
}

/// Adds a record that [`split_entry`] gave.
pub(crate) fn push_record(entry: &mut Vec<u8>, record: &[u8]) {
    entry.extend_from_slice(&(record.len() as u32).to_le_bytes());
    entry.extend_from_slice(record);
}

/// Brings an entry that is well short of `size` up to it.
pub(crate) fn pad_entry(entry: &mut Vec<u8>, size: usize) {
    if entry.len() + LENGTH <= size {
        entry.resize(size, 0);
    }
}

/// Whether that runtime made the entry.
pub(crate) fn is_from(entry: &[u8], origin: Origin) -> bool {
    entry.get(1..).is_some_and(|rest| rest.starts_with(&origin.to_le_bytes()))
}

/// The origin of an entry, and the bytes of each of its records.
pub(crate) fn split_entry(entry: &[u8]) -> Result<(Origin, Vec<&[u8]>), String> {
    let truncated = || "the entry is cut short".to_owned();
    let (&[format, origin @ ..], mut rest) =
        entry.split_first_chunk::<9>().ok_or_else(truncated)?;
    if format != FORMAT {
        return Err(format!("the entry has format {format}, and this build reads {FORMAT}"));
    }
    let mut records = Vec::new();
    while !rest.is_empty() && !rest.starts_with(&[0; LENGTH]) {
        let (length, body) = rest.split_first_chunk().ok_or_else(truncated)?;
        let record;
        (record, rest) =
            body.split_at_checked(u32::from_le_bytes(*length) as usize).ok_or_else(truncated)?;
        records.push(record);
    }
    Ok((Origin::from_le_bytes(origin), records))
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
        // No view may skip an update, so one that cannot be read back would stop them all for good.
        let bytes = match O::READS_BACK {
            true => encoding::encode(update)?,
            false => encoding::encode_checked::<O::Update>(update)?,
        };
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn padding_hides_no_record_and_adds_none() {
        let verdict = CommitVerdict { commit: Position::default(), object: None, holds: true };
        let record = LogRecord { ticket: None, body: Body::Verdict(verdict) }.encode();
        let bare = [begin_entry(7, 0), record.clone(), record].concat();
        for (size, expected) in [(0, bare.len()), (bare.len() + 3, bare.len()), (4096, 4096)] {
            let mut padded = bare.clone();
            pad_entry(&mut padded, size);
            assert_eq!(padded.len(), expected);
            assert_eq!(split_entry(&padded), split_entry(&bare));
        }
    }
}
