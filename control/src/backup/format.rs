//! The bytes of a backup: a header, the entries in log order, any notes on streams, their trim marks
//! and a trailer. `docs/formats.md` lays them out.
//!
//! Format 2 has batches, and is written in one pass, so its counts and checksums are in the trailer.
//! Format 1 has single entries, its counts in the header, and no trailer. Either can be read in one
//! pass.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Seek, SeekFrom};
use std::ops::Range;

use bytes::{Buf, BufMut, Bytes};
use crc32fast::Hasher;
use milonga_protocol::wire::limits::{MAX_BODY, MAX_PART_BYTES};
use milonga_protocol::wire::{
    Batch, BatchBuilder, Entry, Epoch, FORMAT, Offset, Stamp, StreamId, UnitId,
};
use serde::Serialize;
use tokio::io::{AsyncWrite, AsyncWriteExt, BufWriter};

use super::marks::TrimMarks;
use super::notes::StreamNotes;
use crate::bulk::{count, select};

const MAGIC: [u8; 14] = *b"milonga backup";
const SUMMARY: usize = 104;
const LEAD: usize = 16;
const MARK: usize = 24;
/// In place of the length of a table, it says that notes follow.
const NOTES: u32 = u32::MAX;
/// What comes before an entry's body in format 1.
const RECORD: usize = 25;
/// The most bytes in a batch, with its table. The largest entry fits.
const MAX_BATCH: usize = 8 << 20;
const BUFFER_BYTES: usize = 1 << 20;

/// What a backup says of itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Manifest {
    /// The [origin](milonga_protocol::wire::Layout::origin) of the cluster that it was taken from.
    pub origin: UnitId,
    /// That cluster's [losses](milonga_protocol::wire::Layout::losses).
    pub losses: u32,
    /// Zero, or the end of the backup that it follows.
    pub from: Offset,
    /// It holds the log as it was when this was the next offset.
    pub end: Offset,
    /// When that was, in seconds since 1970.
    pub time: u64,
    /// Its entries, filled holes among them.
    pub entries: u64,
    /// Its size.
    pub bytes: u64,
}

/// A header or a trailer.
#[derive(Clone, Copy)]
struct BackupSummary {
    format: u16,
    manifest: Manifest,
    log_mark: Offset,
    stream_marks: u64,
    entries_checksum: u32,
    marks_checksum: u32,
}

/// What comes before a batch, and after the last. It has a checksum of its own, since a reader
/// keeps in memory what it announces.
#[derive(Clone, Copy)]
enum Lead {
    /// The lengths of a batch's two parts.
    Batch { table: u32, body: u64 },
    /// The length of the notes on streams.
    Notes { len: u64 },
    /// The count of the streams' marks, which follow.
    End { stream_marks: u64 },
}

fn refused(why: impl ToString) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, why.to_string())
}

fn damaged(part: impl std::fmt::Display) -> io::Error {
    refused(format!("the backup is damaged in {part}; use another copy of it"))
}

fn take_id(bytes: &mut &[u8]) -> [u8; 16] {
    bytes.get_u128().to_be_bytes()
}

impl BackupSummary {
    fn encode(&self) -> Vec<u8> {
        let Manifest { origin, losses, from, end, time, entries, bytes: length } = self.manifest;
        let mut bytes = [&MAGIC[..], &self.format.to_le_bytes(), &origin.to_bytes()].concat();
        for number in [from.0, end.0, time, entries, length, self.log_mark.0, self.stream_marks] {
            bytes.put_u64_le(number);
        }
        bytes.put_u32_le(losses);
        bytes.put_u32_le(self.entries_checksum);
        bytes.put_u32_le(self.marks_checksum);
        bytes.put_u32_le(crc32fast::hash(&bytes));
        bytes
    }

    /// None if it is damaged.
    fn decode(whole: &[u8; SUMMARY]) -> Option<Self> {
        let bytes = &mut whole.strip_prefix(&MAGIC)?;
        let format = bytes.get_u16_le();
        let origin = UnitId::from_bytes(take_id(bytes));
        let [from, end, time, entries, length, log_mark, stream_marks] =
            [(); 7].map(|()| bytes.get_u64_le());
        let [losses, entries_checksum, marks_checksum, checksum] =
            [(); 4].map(|()| bytes.get_u32_le());
        let [from, end, log_mark] = [from, end, log_mark].map(Offset);
        let is_sane = from.max(log_mark) <= end && end < Offset::END;
        let manifest = Manifest { origin, losses, from, end, time, entries, bytes: length };
        (is_sane && checksum == crc32fast::hash(&whole[..SUMMARY - 4])).then_some(Self {
            format,
            manifest,
            log_mark,
            stream_marks,
            entries_checksum,
            marks_checksum,
        })
    }

    fn decode_header(bytes: &[u8]) -> io::Result<Self> {
        if bytes.is_empty() {
            return Err(refused("it is empty, and so not a Milonga backup"));
        }
        let Some(mut rest) = bytes.strip_prefix(&MAGIC) else {
            return Err(refused("it is not a Milonga backup; if it is compressed, unpack it"));
        };
        let whole = bytes.try_into().map_err(|_| refused("the backup is cut off in its header"))?;
        match rest.get_u16_le() {
            ..=FORMAT => Self::decode(whole)
                .filter(|header| header.format > 0)
                .ok_or_else(|| damaged("its header")),
            format => Err(refused(format!(
                "the backup has format {format} and this build reads up to format {FORMAT}; \
                 upgrade Milonga"
            ))),
        }
    }

    /// None unless it is intact, and of the backup that this is the header of.
    fn decode_trailer(&self, bytes: &[u8; SUMMARY]) -> Option<Self> {
        let identity =
            |it: &Self| (it.format, it.manifest.origin, it.manifest.losses, it.manifest.from);
        Self::decode(bytes)
            .filter(|it| identity(it) == identity(self) && it.manifest.end >= self.manifest.end)
    }

    fn has_trailer(&self) -> bool {
        self.format > 1
    }

    /// Where the streams' marks start, by its counts.
    fn marks_at(&self) -> io::Result<u64> {
        let trailer = if self.has_trailer() { SUMMARY as u64 } else { 0 };
        let marks = self.stream_marks.saturating_mul(MARK as u64);
        let at = self.manifest.bytes.checked_sub(marks.saturating_add(trailer));
        at.filter(|at| *at >= SUMMARY as u64).ok_or_else(|| damaged("its counts"))
    }
}

impl Lead {
    fn encode(self) -> Vec<u8> {
        let (table, number) = match self {
            Self::Batch { table, body } => (table, body),
            Self::Notes { len } => (NOTES, len),
            Self::End { stream_marks } => (0, stream_marks),
        };
        let mut bytes = Vec::with_capacity(LEAD);
        bytes.put_u32_le(table);
        bytes.put_u64_le(number);
        bytes.put_u32_le(crc32fast::hash(&bytes));
        bytes
    }

    /// None if it is damaged.
    fn decode(bytes: &[u8; LEAD]) -> Option<Self> {
        let fields = &mut &bytes[..];
        let lead = match (fields.get_u32_le(), fields.get_u64_le()) {
            (0, stream_marks) => Self::End { stream_marks },
            (NOTES, len) => Self::Notes { len },
            (table, body) if body.saturating_add(table.into()) <= MAX_BATCH as u64 => {
                Self::Batch { table, body }
            }
            _ => return None,
        };
        (lead.encode() == bytes).then_some(lead)
    }
}

/// Writes a backup. The trailer comes last, so one that was cut short is no backup at all.
pub(super) struct BackupWriter<W> {
    sink: BufWriter<W>,
    /// The header, with the counts so far.
    summary: BackupSummary,
    /// Of the part that is being written.
    checksum: Hasher,
}

impl<W: AsyncWrite + Unpin> BackupWriter<W> {
    /// `first` has the least end that the backup will have, and no counts.
    pub(super) async fn begin(sink: W, first: Manifest) -> io::Result<Self> {
        let summary = BackupSummary {
            format: FORMAT,
            manifest: first,
            log_mark: Offset(0),
            stream_marks: 0,
            entries_checksum: 0,
            marks_checksum: 0,
        };
        let sink = BufWriter::with_capacity(BUFFER_BYTES, sink);
        let mut writer = Self { sink, summary, checksum: Hasher::new() };
        writer.write(&summary.encode()).await?;
        writer.checksum = Hasher::new();
        // Whoever reads a pipe can get ready meanwhile.
        writer.sink.flush().await.map(|()| writer)
    }

    /// Entries must come in log order. Gives their number so far.
    pub(super) async fn push(&mut self, batch: &Batch) -> io::Result<u64> {
        let mut rest = vec![batch.clone()];
        while let Some(batch) = rest.pop() {
            let Some(Range { start, end }) = batch.offsets() else { continue };
            if batch.table.len() + batch.body.len() > MAX_BATCH {
                let middle = Offset(start.0.midpoint(end.0));
                let half = |range: Range<Offset>| select(&batch, |_| Some(range.clone()));
                rest.extend([half(middle..end), half(start..middle)]);
                continue;
            }
            let (table, body) = (batch.table.len() as u32, batch.body.len() as u64);
            for bytes in [&Lead::Batch { table, body }.encode(), &batch.table, &batch.body[..]] {
                self.write(bytes).await?;
            }
            self.summary.manifest.entries += count(&batch);
        }
        Ok(self.summary.manifest.entries)
    }

    pub(super) async fn finish(
        mut self,
        end: Offset,
        time: u64,
        marks: &TrimMarks,
    ) -> io::Result<Manifest> {
        if marks.notes != StreamNotes::default() {
            let notes = marks.notes.encode();
            self.write(&Lead::Notes { len: notes.len() as u64 }.encode()).await?;
            self.write(&notes).await?;
        }
        let (entries_checksum, stream_marks) =
            (self.checksum.clone().finalize(), marks.streams.len() as u64);
        self.write(&Lead::End { stream_marks }.encode()).await?;
        self.checksum = Hasher::new();
        for (stream, mark) in &marks.streams {
            self.write(&[&stream.to_bytes()[..], &mark.0.to_le_bytes()].concat()).await?;
        }
        let bytes = self.summary.manifest.bytes + SUMMARY as u64;
        let trailer = BackupSummary {
            format: FORMAT,
            manifest: Manifest { end, time, bytes, ..self.summary.manifest },
            log_mark: marks.log,
            stream_marks,
            entries_checksum,
            marks_checksum: self.checksum.clone().finalize(),
        };
        self.write(&trailer.encode()).await?;
        self.sink.flush().await.map(|()| trailer.manifest)
    }

    async fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.checksum.update(bytes);
        self.summary.manifest.bytes += bytes.len() as u64;
        self.sink.write_all(bytes).await
    }
}

/// A backup that is being read. Only one that has given its last entry is known to be whole.
pub struct Archive<R> {
    source: BufReader<R>,
    position: u64,
    /// The header, until the trailer has been read.
    summary: BackupSummary,
    /// None until the end has been read.
    marks: Option<TrimMarks>,
    checksum: Hasher,
    entries: u64,
    next: Offset,
}

impl<R: Read> Archive<R> {
    /// Reads the header.
    pub fn open(source: R) -> io::Result<Self> {
        let (mut source, mut bytes) = (BufReader::with_capacity(BUFFER_BYTES, source), Vec::new());
        source.by_ref().take(SUMMARY as u64).read_to_end(&mut bytes)?;
        let summary = BackupSummary::decode_header(&bytes)?;
        let (position, next) = (SUMMARY as u64, summary.manifest.from);
        let checksum = Hasher::new();
        Ok(Self { source, position, summary, marks: None, checksum, entries: 0, next })
    }

    /// What it says of itself. Until its end has been read, the counts may be missing, and the
    /// true end and time may be later.
    pub fn manifest(&self) -> Manifest {
        self.summary.manifest
    }

    /// Its trim marks, which it has once its end has been read.
    pub(super) fn into_marks(self) -> TrimMarks {
        self.marks.unwrap_or_default()
    }

    /// The next entries, each checked against its writer's checksum, or none once all of the backup
    /// is accounted for.
    pub fn next_batch(&mut self) -> io::Result<Option<Batch>> {
        if self.marks.is_some() {
            return Ok(None);
        }
        if !self.summary.has_trailer() {
            return self.next_of_format_1();
        }
        let lead = self.read_array()?;
        let (table, body) = match Lead::decode(&lead).ok_or_else(|| self.damaged_here())? {
            Lead::Batch { table, body } => (table as usize, body as usize),
            Lead::Notes { len } => return self.finish_with_notes(lead, len).map(|()| None),
            Lead::End { stream_marks } => return self.finish(stream_marks).map(|()| None),
        };
        self.checksum.update(&lead);
        let batch = Batch { table: self.read_summed(table)?, body: self.read_summed(body)?.into() };
        let offsets = batch.offsets().filter(|it| it.start >= self.next && batch.is_well_formed());
        let end = offsets.ok_or_else(|| self.damaged_here())?.end;
        if let Some(offset) = batch.damaged().next() {
            self.next = offset;
            return Err(self.damaged_here());
        }
        (self.next, self.entries) = (end, self.entries + count(&batch));
        Ok(Some(batch))
    }

    fn next_of_format_1(&mut self) -> io::Result<Option<Batch>> {
        let (mut batch, marks_at) = (BatchBuilder::default(), self.summary.marks_at()?);
        if self.position >= marks_at {
            return self.finish(self.summary.stream_marks).map(|()| None);
        }
        while self.position < marks_at && batch.size() < MAX_PART_BYTES as usize {
            let (offset, entry) = self.read_record()?;
            batch.push_entry(offset, &entry);
            (self.next, self.entries) = (offset.next(), self.entries + 1);
        }
        Ok(Some(batch.finish()))
    }

    /// Reads and checks one entry of a backup of format 1.
    fn read_record(&mut self) -> io::Result<(Offset, Entry)> {
        let bytes = self.read_summed(RECORD)?;
        let fields = &mut &bytes[..];
        let (offset, kind) = (Offset(fields.get_u64_le()), fields.get_u8());
        let (epoch, checksum) = (Epoch(fields.get_u64_le()), fields.get_u32_le());
        let len = fields.get_u32_le() as usize;
        let (stamp, is_linked) = match kind {
            0 => (Stamp::Junk, false),
            1 => (Stamp::Data(epoch), false),
            2 => (Stamp::Data(epoch), true),
            _ => return Err(self.damaged_here()),
        };
        if !(self.next..self.summary.manifest.end).contains(&offset) || len > MAX_BODY {
            return Err(self.damaged_here());
        }
        let body = Bytes::from(self.read_summed(len)?);
        let entry = Entry::of_format_1(stamp, is_linked, checksum, body);
        entry.verify(offset).map_err(|_| self.damaged_here())?;
        Ok((offset, entry))
    }

    /// Reads the notes that a lead has announced, and all that follows them.
    fn finish_with_notes(&mut self, lead: [u8; LEAD], len: u64) -> io::Result<()> {
        self.checksum.update(&lead);
        let mut bytes = Vec::new();
        while let left @ 1.. = len - bytes.len() as u64 {
            bytes.extend(self.read_summed(left.min(BUFFER_BYTES as u64) as usize)?);
        }
        let (notes, next) = (StreamNotes::decode(&bytes), Lead::decode(&self.read_array()?));
        let (Some(notes), Some(Lead::End { stream_marks })) = (notes, next) else {
            return Err(damaged("its notes on streams"));
        };
        self.finish(stream_marks)?;
        self.marks.get_or_insert_default().notes = notes;
        Ok(())
    }

    /// Reads what follows the entries, and checks them against it.
    fn finish(&mut self, stream_marks: u64) -> io::Result<()> {
        let marks = self.read_end(stream_marks)?;
        let BackupSummary { manifest, entries_checksum, .. } = self.summary;
        let read = (self.entries, self.position, self.checksum.clone().finalize());
        if read != (manifest.entries, manifest.bytes, entries_checksum) || self.next > manifest.end
        {
            return Err(damaged("its entries"));
        }
        if !self.source.fill_buf()?.is_empty() {
            return Err(refused(
                "the backup has bytes after its end; give each backup a file or a pipe of its own",
            ));
        }
        self.marks = Some(marks);
        Ok(())
    }

    /// Reads the marks, and the trailer if there is one.
    fn read_end(&mut self, count: u64) -> io::Result<TrimMarks> {
        let (mut marks, mut checksum) = (TrimMarks::default(), Hasher::new());
        for _ in 0..count {
            let bytes = self.read_array::<MARK>()?;
            checksum.update(&bytes);
            let fields = &mut &bytes[..];
            let stream = StreamId::from_bytes(take_id(fields));
            marks.streams.insert(stream, Offset(fields.get_u64_le()));
        }
        if self.summary.has_trailer() {
            let bytes = self.read_array()?;
            let trailer = self.summary.decode_trailer(&bytes);
            self.summary = trailer.ok_or_else(|| damaged("its trailer"))?;
        }
        let BackupSummary { manifest, log_mark, stream_marks, marks_checksum, .. } = self.summary;
        let is_sane = marks.streams.values().all(|mark| *mark <= manifest.end);
        match is_sane && (count, checksum.finalize()) == (stream_marks, marks_checksum) {
            true => Ok(TrimMarks { log: log_mark, ..marks }),
            false => Err(damaged("its trim marks")),
        }
    }

    /// Reads bytes that the checksum of the entries covers.
    fn read_summed(&mut self, len: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; len];
        self.read(&mut bytes)?;
        self.checksum.update(&bytes);
        Ok(bytes)
    }

    fn read_array<const N: usize>(&mut self) -> io::Result<[u8; N]> {
        let mut bytes = [0; N];
        self.read(&mut bytes).map(|()| bytes)
    }

    fn read(&mut self, bytes: &mut [u8]) -> io::Result<()> {
        self.source.read_exact(bytes).map_err(|error| match error.kind() {
            ErrorKind::UnexpectedEof => {
                refused(format!("the backup is cut off after the entries below {}", self.next))
            }
            _ => error,
        })?;
        self.position += bytes.len() as u64;
        Ok(())
    }

    fn damaged_here(&self) -> io::Error {
        damaged(format_args!("its first entry from offset {} on", self.next))
    }
}

impl<R: Read + Seek> Archive<R> {
    /// Checks the length, the trim marks and the trailer, and passes over the entries and the notes.
    pub fn skip_to_end(&mut self) -> io::Result<()> {
        let (length, mut last) = (self.source.seek(SeekFrom::End(0))?, self.summary);
        if last.has_trailer() {
            self.source.seek(SeekFrom::End(-(SUMMARY as i64)))?;
            let trailer = last.decode_trailer(&self.read_array()?);
            last = trailer.filter(|it| it.manifest.bytes == length).ok_or_else(|| {
                refused("the backup is cut off, or damaged, or has bytes after its end")
            })?;
        }
        let wanted = last.manifest.bytes;
        if length != wanted {
            let how = if length < wanted { "is cut off" } else { "has bytes after its end" };
            return Err(refused(format!("the backup {how}: it has {length} bytes, not {wanted}")));
        }
        self.position = self.source.seek(SeekFrom::Start(last.marks_at()?))?;
        self.marks = Some(self.read_end(last.stream_marks)?);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::io::Cursor;

    use futures_util::FutureExt;
    use milonga_protocol::wire::Timestamp;
    use milonga_protocol::wire::limits::MAX_PAYLOAD;

    use super::*;

    type BackupContents = (Vec<(Offset, Entry)>, TrimMarks);

    const STORED: &[u8] =
        include_bytes!("../../../tests/cluster/tests/cluster/stored/format-1.backup");

    /// It ends later than its header says, as when a trim overtakes a backup.
    fn write((entries, marks): &BackupContents, in_a_batch: usize) -> Vec<u8> {
        let (origin, from, end) = (UnitId::from_bytes([7; 16]), Offset(0), Offset(5));
        let first = Manifest { origin, losses: 1, from, end, time: 1, entries: 0, bytes: 0 };
        let mut bytes = Vec::new();
        let write = async {
            let mut writer = BackupWriter::begin(&mut bytes, first).await?;
            for entries in entries.chunks(in_a_batch) {
                let mut batch = BatchBuilder::default();
                entries.iter().for_each(|(offset, entry)| batch.push_entry(*offset, entry));
                writer.push(&batch.finish()).await?;
            }
            writer.finish(Offset(10), 2, marks).await
        };
        let manifest = write.now_or_never().unwrap().unwrap();
        assert_eq!((manifest.entries, manifest.bytes), (entries.len() as u64, bytes.len() as u64));
        bytes
    }

    /// What format 1 would have made of a backup of format 2 that has only its kinds of entry.
    fn as_format_1(contents: &BackupContents) -> Vec<u8> {
        let mut records = Vec::new();
        for (offset, entry) in &contents.0 {
            let (kind, Epoch(epoch)) = match entry.stamp {
                Stamp::Junk => (0, Epoch(0)),
                Stamp::Data(epoch) => (if entry.streams.is_empty() { 1 } else { 2 }, epoch),
            };
            records.put_u64_le(offset.0);
            records.put_u8(kind);
            records.put_u64_le(epoch);
            records.put_u32_le(entry.checksum);
            records.put_u32_le(entry.body.len() as u32);
            records.put_slice(&entry.body);
        }
        let bytes = write(contents, 1);
        let (rest, trailer) = bytes.split_last_chunk().unwrap();
        let marks = &rest[rest.len() - MARK * contents.1.streams.len()..];
        let (trailer, entries_checksum) =
            (BackupSummary::decode(trailer), crc32fast::hash(&records));
        let mut header = BackupSummary { format: 1, entries_checksum, ..trailer.unwrap() };
        header.manifest.bytes = (SUMMARY + records.len() + marks.len()) as u64;
        [&header.encode(), &records, marks].concat()
    }

    /// One in each format, with every kind of entry that it can hold.
    fn samples() -> [(Vec<u8>, BackupContents); 2] {
        let (_, (mut entries, _)) = read(STORED).unwrap();
        entries.retain(|(offset, _)| (2..5).contains(&offset.0));
        let kinds = entries.iter().map(|(_, it)| (it.stamp == Stamp::Junk, it.streams.len()));
        assert_eq!(Vec::from_iter(kinds), [(false, 1), (true, 0), (false, 0)]);
        let stream = StreamId::named("s");
        let marks = TrimMarks {
            log: Offset(2),
            streams: [(stream, Offset(7))].into(),
            ..TrimMarks::default()
        };
        let first = (entries.clone(), marks.clone());
        for (offset, streams) in [(Offset(7), &[][..]), (Offset(9), &[stream])] {
            let entry = Entry::data(offset, Epoch(5), Timestamp(offset.0), streams, "timed".into());
            entries.push((offset, entry));
        }
        let second = (entries, marks);
        [(as_format_1(&first), first), (write(&second, 3), second)]
    }

    fn read(bytes: &[u8]) -> io::Result<(Manifest, BackupContents)> {
        let (mut archive, mut entries) = (Archive::open(bytes)?, Vec::new());
        while let Some(batch) = archive.next_batch()? {
            entries.extend(batch.entries());
        }
        Ok((archive.manifest(), (entries, archive.into_marks())))
    }

    fn skip(bytes: &[u8]) -> io::Result<(Manifest, TrimMarks)> {
        let mut archive = Archive::open(Cursor::new(bytes))?;
        archive.skip_to_end().map(|()| (archive.manifest(), archive.into_marks()))
    }

    #[test]
    fn a_backup_reads_back_only_while_every_bit_is_as_written() {
        for (bytes, contents) in samples() {
            let (manifest, found) = read(&bytes).unwrap();
            assert_eq!((manifest.end, manifest.time, &found), (Offset(10), 2, &contents));
            let end = (manifest, contents.1);
            assert_eq!(skip(&bytes).unwrap(), end);
            for bit in 0..bytes.len() * 8 {
                let mut flipped = bytes.clone();
                flipped[bit / 8] ^= 1 << (bit % 8);
                assert_eq!(read(&flipped).unwrap_err().kind(), ErrorKind::InvalidData, "bit {bit}");
                assert!(skip(&flipped).ok().is_none_or(|it| it == end), "bit {bit}");
            }
        }
    }

    #[test]
    fn notes_on_streams_read_back_only_while_every_bit_is_as_written() {
        let [_, (_, mut contents)] = samples();
        contents.1.notes = StreamNotes {
            forgotten: Offset(6),
            counted_below: Offset(5),
            firsts: [(StreamId::named("s"), Offset(2))].into(),
            names: ["s".into(), "señal".into()].into(),
        };
        let bytes = write(&contents, 3);
        assert_eq!(read(&bytes).unwrap().1, contents);
        assert_eq!(skip(&bytes).unwrap().1.streams, contents.1.streams);
        for bit in 0..bytes.len() * 8 {
            let mut flipped = bytes.clone();
            flipped[bit / 8] ^= 1 << (bit % 8);
            assert_eq!(read(&flipped).unwrap_err().kind(), ErrorKind::InvalidData, "bit {bit}");
        }
    }

    #[test]
    fn a_batch_too_large_for_a_reader_is_written_as_several() {
        let payload = Bytes::from(vec![7; MAX_PAYLOAD]);
        let entry = |at| (at, Entry::data(at, Epoch(1), Timestamp(1), &[], payload.clone()));
        let contents = ([0, 1, 9].map(Offset).map(entry).into(), TrimMarks::default());
        assert!(read(&write(&contents, 3)).unwrap().1 == contents);
    }

    #[test]
    fn a_backup_of_another_length_is_refused() {
        let refuses = |bytes: &[u8], complaint| {
            for error in [read(bytes).unwrap_err(), skip(bytes).unwrap_err()] {
                assert!(error.to_string().contains(complaint), "{}: {error}", bytes.len());
            }
        };
        for (bytes, _) in samples() {
            refuses(&[], "empty");
            (MAGIC.len()..bytes.len()).for_each(|length| refuses(&bytes[..length], "cut off"));
            refuses(&[&bytes[..], b"\n"].concat(), "bytes after its end");
            refuses(&bytes.repeat(2), "bytes after its end");
        }
    }
}
