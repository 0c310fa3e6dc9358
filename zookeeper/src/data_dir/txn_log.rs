//! The records of a transaction log, and how it ends.
//!
//! A record is a checksum, a transaction after its length, and a last byte. ZooKeeper fills a log
//! with zeros ahead of its records, so one that a crash has torn lacks that byte.

use super::error::Damage;
use super::files::{HEADER, Kind};
use super::txn::Txn;
use crate::protocol::JuteReader;

pub(super) const END_OF_RECORD: u8 = b'B';
/// The zxids of one log lie closer together than this many epochs' worth.
const SPAN: i64 = 256 << 32;

pub(super) struct TxnLog<'a> {
    file: &'a [u8],
    first_zxid: i64,
    /// Where the next record starts.
    at: usize,
}

/// The file without the zeros at its end, of which there can be 64 MiB.
pub(super) fn trim(mut file: Vec<u8>) -> Vec<u8> {
    file.truncate(file.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1));
    file.shrink_to_fit();
    file
}

/// The checksum and the transaction of the record that these bytes start with, and all after it.
fn record(bytes: &[u8]) -> Option<(u32, &[u8], &[u8])> {
    let mut input = JuteReader(bytes);
    let checksum = u32::try_from(input.long().ok()?).ok()?;
    let txn = input.buffer().ok()?.filter(|txn| !txn.is_empty())?;
    Some((checksum, txn, input.0.strip_prefix(&[END_OF_RECORD])?))
}

impl<'a> TxnLog<'a> {
    /// The log in a file that has been [trimmed](trim).
    pub(super) fn new(file: &'a [u8], first_zxid: i64) -> Result<Self, Damage> {
        // A log that has no record may lack some of its header too.
        if file.len() > HEADER {
            Kind::Log.body(file)?;
        }
        Ok(Self { file, first_zxid, at: HEADER.min(file.len()) })
    }

    /// The next transaction, and where its record starts.
    pub(super) fn next(&mut self) -> Result<Option<(usize, Txn<'a>)>, Damage> {
        let at = self.at;
        let Some((checksum, txn, rest)) = record(&self.file[at..]) else {
            return match (at + 1..self.file.len()).any(|later| self.has_record_at(later)) {
                true => Err(Damage { at, what: "a record is broken, and others follow it" }),
                false => Ok(None),
            };
        };
        if adler2::adler32_slice(txn) != checksum {
            return Err(Damage { at, what: "a record does not match its checksum" });
        }
        self.at = self.file.len() - rest.len();
        let txn = Txn::parse(txn).map_err(Damage::instead(at, "a transaction cannot be read"))?;
        Ok(Some((at, txn)))
    }

    /// Once there is no next transaction, where a torn record starts, if one does.
    pub(super) fn torn_at(&self) -> Option<usize> {
        (self.at < self.file.len()).then_some(self.at)
    }

    /// It goes by a record's form, since a checksum at every byte could take hours.
    fn has_record_at(&self, at: usize) -> bool {
        let zxid = record(&self.file[at..]).and_then(|(_, txn, _)| Txn::zxid_of(txn).ok());
        zxid.is_some_and(|zxid| (0..SPAN).contains(&zxid.wrapping_sub(self.first_zxid)))
    }
}
