//! The ways in which ZooKeeper compresses a file.

use std::io::{ErrorKind, Read};

use flate2::bufread::MultiGzDecoder;

use super::error::Damage;
use crate::protocol::JuteReader;

/// snappy-java's streams are not in Snappy's own framing. They have this and two version numbers,
/// and then blocks, each after its length.
pub(super) const SNAPPY_MAGIC: &[u8] = b"\x82SNAPPY\0";
const SNAPPY_HEADER: usize = SNAPPY_MAGIC.len() + 8;
/// No block grows by more, whatever length it claims.
const SNAPPY_RATIO: usize = 32;
/// A file of gzip's can hold a thousand times its size.
const MAX_GUNZIPPED: u64 = 8 << 30;

#[derive(Clone, Copy)]
pub(super) enum Compression {
    None,
    Gzip,
    Snappy,
}

impl Compression {
    /// That of a file whose name has this ending.
    pub(super) fn of(ending: &str) -> Option<Self> {
        match ending.to_ascii_lowercase().as_str() {
            "" => Some(Self::None),
            "gz" => Some(Self::Gzip),
            "snappy" => Some(Self::Snappy),
            _ => None,
        }
    }

    /// What a file holds, or none if it is cut short.
    pub(super) fn undo(self, file: Vec<u8>) -> Result<Option<Vec<u8>>, Damage> {
        match self {
            Self::None => Ok(Some(file)),
            Self::Gzip => gunzip(&file, MAX_GUNZIPPED),
            Self::Snappy => unsnap(&file),
        }
    }
}

fn gunzip(file: &[u8], most: u64) -> Result<Option<Vec<u8>>, Damage> {
    let mut plain = Vec::new();
    match MultiGzDecoder::new(file).take(most + 1).read_to_end(&mut plain) {
        Ok(at) if at as u64 > most => {
            Err(Damage { at, what: "it holds over 8 GiB; if that is right, gunzip it first" })
        }
        Ok(_) => Ok(Some(plain)),
        Err(error) if error.kind() == ErrorKind::UnexpectedEof => Ok(None),
        Err(_) => Err(Damage { at: plain.len(), what: "gzip cannot decompress it" }),
    }
}

fn unsnap(file: &[u8]) -> Result<Option<Vec<u8>>, Damage> {
    let damage = |at| Damage { at, what: "Snappy cannot decompress it" };
    let Some((header, blocks)) = file.split_at_checked(SNAPPY_HEADER) else { return Ok(None) };
    if !header.starts_with(SNAPPY_MAGIC) {
        return Err(damage(0));
    }
    let (mut blocks, mut plain) = (JuteReader(blocks), Vec::new());
    while !blocks.0.is_empty() {
        let Ok(Some(block)) = blocks.buffer() else { return Ok(None) };
        let at = plain.len();
        let length = snap::raw::decompress_len(block).ok();
        let length = length.filter(|length| *length <= block.len() * SNAPPY_RATIO);
        plain.resize(at + length.ok_or(damage(at))?, 0);
        snap::raw::Decoder::new().decompress(block, &mut plain[at..]).map_err(|_| damage(at))?;
    }
    Ok(Some(plain))
}

#[cfg(test)]
mod tests {
    use flate2::read::GzEncoder;

    use super::*;

    #[test]
    fn a_file_is_decompressed_no_further_than_the_limit() {
        let mut file = Vec::new();
        GzEncoder::new(&[7; 1000][..], flate2::Compression::fast()).read_to_end(&mut file).unwrap();
        let size = |most| gunzip(&file, most).map(Option::unwrap_or_default).map(|it| it.len());
        assert_eq!(size(1000).ok(), Some(1000));
        assert_eq!(size(99).err().map(|damage| damage.at), Some(100));
    }
}
