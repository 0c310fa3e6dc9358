//! Files with right checksums and any content, for tests and for `tests/fuzz`.

use super::files::Kind;
use super::txn_log::END_OF_RECORD;
use crate::protocol::Put;

/// A log of these transactions.
pub(super) fn log(txns: &[impl AsRef<[u8]>]) -> Vec<u8> {
    let mut file = Vec::new();
    Kind::Log.put_header(&mut file);
    for txn in txns.iter().map(AsRef::as_ref) {
        file.long(adler2::adler32_slice(txn).into()).buffer(Some(txn)).push(END_OF_RECORD);
    }
    file
}

/// Ends a part of a snapshot.
pub(super) fn seal(file: &mut Vec<u8>) {
    let checksum = adler2::adler32_slice(file);
    file.long(checksum.into()).text("/");
}

/// Reads `snapshot` as a compressed file, and as the body of a snapshot. Over that it plays `log`,
/// as the body of a log, and as transactions that each follow their length.
#[cfg(fuzzing)]
pub fn fuzz(snapshot: &[u8], log: &[u8]) {
    use super::compression::Compression;
    use super::files::Entry;
    use crate::protocol::JuteReader;

    for compression in [Compression::Gzip, Compression::Snappy] {
        let _ = compression.undo(snapshot.into());
    }
    let with_header = |kind: Kind, body: &[u8]| {
        let mut file = Vec::new();
        kind.put_header(&mut file);
        [&file[..], body].concat()
    };
    let mut snapshot = with_header(Kind::Snapshot, snapshot);
    seal(snapshot.text("/"));
    let mut input = JuteReader(log);
    let txns = Vec::from_iter(std::iter::from_fn(|| input.buffer().ok()?));
    let entry = Entry { path: "fuzz".into(), zxid: 0, compression: Compression::None };
    for log in [with_header(Kind::Log, log), self::log(&txns)] {
        let (snapshot, logs) = ((entry.clone(), snapshot.clone()), vec![(entry.clone(), log)]);
        let files = super::Files { snapshot, unfinished: None, logs, epoch: 0 };
        if let Ok(database) = files.replay(true) {
            std::hint::black_box((database.sessions("/"), database.nodes().count()));
        }
    }
}
