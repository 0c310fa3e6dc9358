//! The bytes of a record: the postcard of its fields, so their order here *is* the format.

use milonga_client::{Class, Offset};

use super::{
    Anchor, Body, CheckpointStep, Commit, LogRecord, ObjectRead, ObjectWrite, Version, WriterOrder,
};
use crate::Error;
use crate::ids::{ObjectId, ObjectSlot, Position, Ticket};
use crate::keys::PackedKeys;
use crate::limits::MAX_RECORD;
use crate::packed::{Pack, Unpack};

const COMMIT: u8 = 0;
const VERDICT: u8 = 1;
const CHECKPOINT: u8 = 2;

impl<'a> LogRecord<'a> {
    #[inline]
    pub(crate) fn decode(bytes: &'a [u8]) -> Result<Self, String> {
        let mut record = Self::default();
        record.decode_from(bytes).map(|()| record)
    }

    /// [`LogRecord::decode`], in the place of another. A record is too large to move for nothing.
    pub(crate) fn decode_from(&mut self, bytes: &'a [u8]) -> Result<(), String> {
        let rest = self.unpack(Unpack(bytes)).filter(|rest| rest.is_empty());
        rest.map(drop).ok_or_else(|| "a record is malformed, or from a later release".into())
    }

    fn unpack(&mut self, mut input: Unpack<'a>) -> Option<&'a [u8]> {
        self.ticket = input.option(Unpack::number)?;
        let rest;
        (self.body, rest) = match (input.byte()?, &mut self.body) {
            (COMMIT, Body::Commit(commit)) => return commit.unpack(input),
            (COMMIT, _) => {
                let mut commit = Commit::default();
                commit.unpack(input).map(|rest| (Body::Commit(commit), rest))?
            }
            (VERDICT, _) => {
                let (verdict, rest) = postcard::take_from_bytes(input.0).ok()?;
                (Body::Verdict(verdict), rest)
            }
            (CHECKPOINT, _) => {
                let ((object, step), rest) = postcard::take_from_bytes(input.0).ok()?;
                (Body::Checkpoint(object, step), rest)
            }
            _ => return None,
        };
        Some(rest)
    }
}

impl Body<'_> {
    pub(super) fn pack_record(&self, ticket: Option<Ticket>, output: &mut Vec<u8>) {
        output.option(ticket, Pack::number);
        self.pack(output);
    }

    fn pack(&self, output: &mut impl Pack) {
        let rare = match self {
            Self::Commit(commit) => return commit.pack(output),
            Self::Verdict(verdict) => postcard::to_stdvec(&(VERDICT, verdict)),
            Self::Checkpoint(object, step) => postcard::to_stdvec(&(CHECKPOINT, object, step)),
        };
        output.raw(&rare.expect("a vector takes every write"));
    }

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
        let mut size = 0;
        if self.size_bound() > MAX_RECORD {
            self.pack(&mut size);
        }
        if size > MAX_RECORD { Err(Error::TooLarge(size)) } else { Ok(()) }
    }
}

impl<'a> Commit<'a> {
    fn pack(&self, output: &mut impl Pack) {
        output.byte(COMMIT);
        output.option(self.order, |output, order| {
            output.number(order.writer);
            output.number(order.number);
            output.byte(order.starts_run.into());
        });
        output.number(self.snapshot.offset.0);
        output.number(self.snapshot.index);
        output.number(self.reads.len() as u64);
        for read in &self.reads {
            pack_object(read.object, output);
            output.byte(read.remote.into());
            output.bytes(read.keys.bytes());
        }
        output.number(self.writes.len() as u64);
        for write in &self.writes {
            pack_object(write.object, output);
            output.bytes(write.keys.bytes());
            // The upper half is zero in format 1.
            output.number(u64::from(write.version.values) << 32 | u64::from(write.version.object));
            output.option(write.update, Pack::bytes);
        }
    }

    /// Gives the bytes that are left.
    fn unpack(&mut self, mut input: Unpack<'a>) -> Option<&'a [u8]> {
        self.order = input.option(|input| {
            let (writer, number) = (input.number()?, input.number()?);
            Some(WriterOrder { writer, number, starts_run: input.flag()? })
        })?;
        self.snapshot = Position { offset: Offset(input.number()?), index: input.number()? };
        self.reads.clear();
        for _ in 0..input.number::<u32>()? {
            let (object, remote) = (unpack_object(&mut input)?, input.flag()?);
            let keys = PackedKeys::checked(input.bytes()?)?;
            self.reads.push(ObjectRead { object, remote, keys });
        }
        self.writes.clear();
        for _ in 0..input.number::<u32>()? {
            let (object, keys) = (unpack_object(&mut input)?, PackedKeys::checked(input.bytes()?)?);
            let both: u64 = input.number()?;
            let version = Version { object: both as u32, values: (both >> 32) as u32 };
            let update = input.option(Unpack::bytes)?;
            self.writes.push(ObjectWrite {
                object,
                keys,
                version,
                update,
                class: Class::default(),
            });
        }
        Some(input.0)
    }
}

#[inline]
fn pack_object(object: ObjectId, output: &mut impl Pack) {
    output.number(object.slot.0);
    output.number(object.born.0);
}

#[inline]
fn unpack_object(input: &mut Unpack<'_>) -> Option<ObjectId> {
    Some(ObjectId { slot: ObjectSlot(input.number()?), born: Offset(input.number()?) })
}

#[cfg(test)]
mod tests {
    use serde_bytes::Bytes;

    use super::*;
    use crate::record::{CommitVerdict, History};
    use crate::{Keys, Span};

    /// The bytes are `expected`'s postcard, they read back over any other record, and no part of them
    /// is a record.
    fn check(record: &LogRecord<'_>, expected: &impl serde::Serialize) {
        let mut bytes = Vec::new();
        record.body.pack_record(record.ticket, &mut bytes);
        assert_eq!(bytes, postcard::to_stdvec(expected).unwrap());
        let mut copy = LogRecord::decode(&[0, VERDICT, 0, 0, 0, 1]).unwrap();
        for _ in 0..2 {
            copy.decode_from(&bytes).unwrap();
            assert_eq!(format!("{copy:?}"), format!("{record:?}"));
        }
        assert!((0..bytes.len()).all(|end| LogRecord::decode(&bytes[..end]).is_err()));
        assert!(LogRecord::decode(&[&bytes[..], &[0]].concat()).is_err());
    }

    #[test]
    fn records_are_the_postcard_of_their_fields() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let [ticket, writer, number, offset, born, both] =
                std::array::from_fn(|_| random.u64(..) >> random.u32(..64));
            let (ticket, flag) = (random.bool().then_some(ticket), random.bool());
            let object = ObjectId { slot: ObjectSlot(both as u32), born: Offset(born) };
            let snapshot = Position { offset: Offset(offset), index: number as u32 };
            let long = vec![9; random.usize(1..200)];
            let spans = [Span::Key(&long), Span::Range(&[1], Some(&long)), Span::ALL];
            let spans = &spans[random.usize(..=3)..];
            let keys = spans.iter().copied().fold(Keys::none(), Keys::with);
            let packed =
                Vec::from_iter(spans.iter().flat_map(|it| postcard::to_stdvec(it).unwrap()));
            let (reads, writes, update) =
                (random.usize(..4), random.usize(..6), flag.then_some(&*long));

            let (keys, class) = (keys.packed(), Class::default());
            let version = Version { object: both as u32, values: (both >> 32) as u32 };
            let order = random.bool().then_some(WriterOrder { writer, number, starts_run: flag });
            let commit = Commit {
                order,
                snapshot,
                reads: vec![ObjectRead { object, remote: flag, keys }; reads].into(),
                writes: vec![ObjectWrite { object, keys, version, update, class }; writes].into(),
            };
            let fields = (
                order.map(|_| (writer, number, flag)),
                snapshot,
                vec![(object, flag, Bytes::new(&packed)); reads],
                vec![(object, Bytes::new(&packed), both, update.map(Bytes::new)); writes],
            );
            check(&LogRecord { ticket, body: Body::Commit(commit) }, &(ticket, 0_u32, fields));

            let verdict = CommitVerdict { commit: snapshot, object: Some(object), holds: flag };
            check(&LogRecord { ticket, body: Body::Verdict(verdict) }, &(ticket, 1_u32, verdict));
            let step = CheckpointStep::Keep(History::Bytes(born));
            let body = Body::Checkpoint(object, step.clone());
            check(&LogRecord { ticket, body }, &(ticket, 2_u32, object, step));
        }
    }
}
