//! The bytes of a backup: a header, the entries in log order, and the streams' trim marks.
//! `docs/formats.md` lays them out.

use std::io::{self, BufReader, BufWriter, ErrorKind, Read, Seek, SeekFrom, Write};

use bytes::{Buf, BufMut};
use crc32fast::Hasher;
use milonga_wire::limits::MAX_BODY;
use milonga_wire::{Entry, Epoch, Offset, Stamp, StreamId, UnitId};
use serde::Serialize;

use super::TrimMarks;

const MAGIC: [u8; 14] = *b"milonga backup";
const FORMAT: u16 = 1;
const HEADER: usize = 104;
const ENTRY_HEADER: usize = 25;
const MARK: usize = 24;
const BUFFER_BYTES: usize = 1 << 20;

/// What a backup says of itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Manifest {
    /// The [origin](milonga_wire::Layout::origin) of the cluster that it was taken from.
    pub origin: UnitId,
    /// That cluster's [losses](milonga_wire::Layout::losses).
    pub losses: u32,
    /// Zero, or the end of the backup that it follows.
    pub from: Offset,
    /// It holds the log as it was when this was the next offset.
    pub end: Offset,
    /// When that was, in seconds since 1970.
    pub time: u64,
    /// Its entries, filled holes among them.
    pub entries: u64,
    /// The size of its file.
    pub bytes: u64,
}

struct Header {
    manifest: Manifest,
    log_mark: Offset,
    stream_marks: u64,
    entries_checksum: u32,
    marks_checksum: u32,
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

impl Header {
    fn encode(&self) -> Vec<u8> {
        let Manifest { origin, losses, from, end, time, entries, bytes: length } = self.manifest;
        let mut bytes = [&MAGIC[..], &FORMAT.to_le_bytes(), &origin.to_bytes()].concat();
        for number in [from.0, end.0, time, entries, length, self.log_mark.0, self.stream_marks] {
            bytes.put_u64_le(number);
        }
        bytes.put_u32_le(losses);
        bytes.put_u32_le(self.entries_checksum);
        bytes.put_u32_le(self.marks_checksum);
        bytes.put_u32_le(crc32fast::hash(&bytes));
        bytes
    }

    fn decode(whole: &[u8]) -> io::Result<Self> {
        let bytes =
            &mut whole.strip_prefix(&MAGIC).ok_or_else(|| refused("it is not a Milonga backup"))?;
        if whole.len() < HEADER {
            return Err(refused("the backup is cut off in its header"));
        }
        let format = bytes.get_u16_le();
        if format != FORMAT {
            return Err(refused(format!(
                "the backup has format {format} and this build reads format {FORMAT}; upgrade Milonga"
            )));
        }
        let origin = UnitId::from_bytes(take_id(bytes));
        let [from, end, time, entries, length, log_mark, stream_marks] =
            [(); 7].map(|()| bytes.get_u64_le());
        let [losses, entries_checksum, marks_checksum, checksum] =
            [(); 4].map(|()| bytes.get_u32_le());
        let [from, end, log_mark] = [from, end, log_mark].map(Offset);
        let is_sane = from.max(log_mark) <= end && end < Offset::END;
        if checksum != crc32fast::hash(&whole[..HEADER - 4]) || !is_sane {
            return Err(damaged("its header"));
        }
        let manifest = Manifest { origin, losses, from, end, time, entries, bytes: length };
        Ok(Self { manifest, log_mark, stream_marks, entries_checksum, marks_checksum })
    }
}

/// Writes a backup. The header comes last, so one that was cut short is no backup at all.
pub(super) struct Writer<W: Write> {
    sink: BufWriter<W>,
    checksum: Hasher,
    entries: u64,
}

impl<W: Write + Seek> Writer<W> {
    pub(super) fn new(sink: W) -> io::Result<Self> {
        let mut sink = BufWriter::with_capacity(BUFFER_BYTES, sink);
        sink.write_all(&[0; HEADER])?;
        Ok(Self { sink, checksum: Hasher::new(), entries: 0 })
    }

    /// Entries must come in log order.
    pub(super) fn push(&mut self, offset: Offset, entry: &Entry) -> io::Result<()> {
        let (kind, epoch) = match entry.stamp {
            Stamp::Junk => (0, Epoch(0)),
            Stamp::Data(epoch) => (1 + u8::from(entry.linked), epoch),
        };
        let mut header = [0; ENTRY_HEADER];
        let fields = &mut &mut header[..];
        fields.put_u64_le(offset.0);
        fields.put_u8(kind);
        fields.put_u64_le(epoch.0);
        fields.put_u32_le(entry.checksum);
        fields.put_u32_le(entry.body.len() as u32);
        self.entries += 1;
        [&header[..], &entry.body].into_iter().try_for_each(|part| {
            self.checksum.update(part);
            self.sink.write_all(part)
        })
    }

    /// Gives `manifest` with its counts filled in.
    pub(super) fn finish(mut self, manifest: Manifest, marks: &TrimMarks) -> io::Result<Manifest> {
        let mut marks_checksum = Hasher::new();
        for (stream, mark) in &marks.streams {
            let bytes = [&stream.to_bytes()[..], &mark.0.to_le_bytes()].concat();
            marks_checksum.update(&bytes);
            self.sink.write_all(&bytes)?;
        }
        let header = Header {
            manifest: Manifest {
                entries: self.entries,
                bytes: self.sink.stream_position()?,
                ..manifest
            },
            log_mark: marks.log,
            stream_marks: marks.streams.len() as u64,
            entries_checksum: self.checksum.finalize(),
            marks_checksum: marks_checksum.finalize(),
        };
        self.sink.rewind()?;
        self.sink.write_all(&header.encode())?;
        self.sink.flush()?;
        Ok(header.manifest)
    }
}

/// A backup that is being read. Only one that has given its last entry is known to be whole.
pub struct Archive<R> {
    header: Header,
    pub(super) marks: TrimMarks,
    source: io::Take<BufReader<R>>,
    checksum: Hasher,
    entries: u64,
    next: Offset,
}

impl<R: Read + Seek> Archive<R> {
    /// Checks the header, the length and the trim marks.
    pub fn open(source: R) -> io::Result<Self> {
        let (mut source, mut bytes) = (BufReader::with_capacity(BUFFER_BYTES, source), Vec::new());
        source.by_ref().take(HEADER as u64).read_to_end(&mut bytes)?;
        let header = Header::decode(&bytes)?;
        let (length, wanted) = (source.seek(SeekFrom::End(0))?, header.manifest.bytes);
        if length != wanted {
            let how = if length < wanted { "is cut off" } else { "has bytes after its end" };
            return Err(refused(format!("the backup {how}: it has {length} bytes, not {wanted}")));
        }
        let entry_bytes = header.stream_marks.checked_mul(MARK as u64);
        let entry_bytes = entry_bytes.and_then(|marks| (length - HEADER as u64).checked_sub(marks));
        let entry_bytes = entry_bytes.ok_or_else(|| damaged("its header"))?;

        source.seek(SeekFrom::Start(HEADER as u64 + entry_bytes))?;
        let marks = read_marks(&mut source, &header)?;
        source.seek(SeekFrom::Start(HEADER as u64))?;
        let (source, next) = (source.take(entry_bytes), header.manifest.from);
        Ok(Self { header, marks, source, checksum: Hasher::new(), entries: 0, next })
    }

    /// What its header says.
    pub fn manifest(&self) -> Manifest {
        self.header.manifest
    }

    /// Tells this backup from any other.
    pub(super) fn fingerprint(&self) -> u32 {
        crc32fast::hash(&self.header.encode()[..HEADER - 4])
    }

    /// The next entry, checked against its writer's checksum, or none once all are accounted for.
    pub fn next_entry(&mut self) -> io::Result<Option<(Offset, Entry)>> {
        if self.source.limit() == 0 {
            let is_whole = self.entries == self.header.manifest.entries
                && self.checksum.clone().finalize() == self.header.entries_checksum;
            return if is_whole { Ok(None) } else { Err(damaged("its entries")) };
        }
        let mut header = [0; ENTRY_HEADER];
        self.read(&mut header)?;
        let fields = &mut &header[..];
        let (offset, kind, epoch) =
            (Offset(fields.get_u64_le()), fields.get_u8(), fields.get_u64_le());
        let (checksum, len) = (fields.get_u32_le(), fields.get_u32_le() as usize);
        if !(self.next..self.header.manifest.end).contains(&offset) || kind > 2 || len > MAX_BODY {
            return Err(self.damaged_here());
        }
        let mut body = vec![0; len];
        self.read(&mut body)?;
        let stamp = if kind == 0 { Stamp::Junk } else { Stamp::Data(Epoch(epoch)) };
        let entry = Entry { stamp, linked: kind == 2, checksum, body: body.into() };
        entry.verify(offset).map_err(|_| self.damaged_here())?;
        (self.next, self.entries) = (offset.next(), self.entries + 1);
        Ok(Some((offset, entry)))
    }

    fn read(&mut self, bytes: &mut [u8]) -> io::Result<()> {
        if self.source.limit() < bytes.len() as u64 {
            return Err(self.damaged_here());
        }
        self.source.read_exact(bytes)?;
        self.checksum.update(bytes);
        Ok(())
    }

    fn damaged_here(&self) -> io::Error {
        damaged(format_args!("its first entry from offset {} on", self.next))
    }
}

fn read_marks(source: &mut impl Read, header: &Header) -> io::Result<TrimMarks> {
    let mut marks = TrimMarks { log: header.log_mark, ..TrimMarks::default() };
    let (mut checksum, mut bytes) = (Hasher::new(), [0; MARK]);
    for _ in 0..header.stream_marks {
        source.read_exact(&mut bytes)?;
        checksum.update(&bytes);
        let fields = &mut &bytes[..];
        marks.streams.insert(StreamId::from_bytes(take_id(fields)), Offset(fields.get_u64_le()));
    }
    let is_sane = marks.streams.values().all(|mark| *mark <= header.manifest.end);
    match is_sane && checksum.finalize() == header.marks_checksum {
        true => Ok(marks),
        false => Err(damaged("its trim marks")),
    }
}

#[cfg(test)]
mod tests {
    use std::io::Cursor;

    use milonga_wire::Backpointers;

    use super::*;

    type Contents = (Vec<(Offset, Entry)>, TrimMarks);

    fn sample() -> (Vec<u8>, Contents) {
        let stream = StreamId::named("s");
        let links = [(stream, Backpointers::default())];
        let entries = vec![
            (Offset(3), Entry::data(Offset(3), Epoch(2), &[], "plain".into())),
            (Offset(4), Entry::junk(Offset(4))),
            (Offset(9), Entry::data(Offset(9), Epoch(5), &links, "linked".into())),
        ];
        let marks = TrimMarks { log: Offset(2), streams: [(stream, Offset(7))].into() };
        let mut file = Cursor::new(Vec::new());
        let mut writer = Writer::new(&mut file).unwrap();
        entries.iter().for_each(|(offset, entry)| writer.push(*offset, entry).unwrap());
        let (origin, from, end) = (UnitId::from_bytes([7; 16]), Offset(0), Offset(10));
        let blank = Manifest { origin, losses: 1, from, end, time: 1, entries: 0, bytes: 0 };
        writer.finish(blank, &marks).unwrap();
        (file.into_inner(), (entries, marks))
    }

    fn read(bytes: &[u8]) -> io::Result<Contents> {
        let mut archive = Archive::open(Cursor::new(bytes))?;
        let entries = std::iter::from_fn(|| archive.next_entry().transpose());
        Ok((entries.collect::<Result<_, _>>()?, archive.marks))
    }

    #[test]
    fn a_backup_reads_back_only_while_every_bit_and_its_length_are_as_written() {
        let (bytes, contents) = sample();
        assert_eq!(read(&bytes).unwrap(), contents);
        for bit in 0..bytes.len() * 8 {
            let mut flipped = bytes.clone();
            flipped[bit / 8] ^= 1 << (bit % 8);
            assert_eq!(read(&flipped).unwrap_err().kind(), ErrorKind::InvalidData, "bit {bit}");
        }
        for length in MAGIC.len()..bytes.len() {
            assert!(
                read(&bytes[..length]).unwrap_err().to_string().contains("cut off"),
                "{length}"
            );
        }
        assert!(read(&[&bytes[..], b"\n"].concat()).is_err());
    }
}
