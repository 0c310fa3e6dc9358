//! The MessagePack of a plain put or removal, which nearly every update of a map is.
//!
//! Through serde, and with the copies that an owned update needs, it would take a fifth of a put.

/// A map of one pair: the variant's name, and an array of two.
const START: &[u8] = b"\x81\xa3Set\x92";
const NIL: u8 = 0xc0;
/// Bytes whose length takes one byte, two and four.
const BIN_8: u8 = 0xc4;
const BIN_16: u8 = 0xc5;
const BIN_32: u8 = 0xc6;

pub(super) fn write(key: &[u8], value: Option<&[u8]>, output: &mut Vec<u8>) {
    output.extend_from_slice(START);
    write_bytes(key, output);
    match value {
        Some(value) => write_bytes(value, output),
        None => output.push(NIL),
    }
}

#[inline]
fn write_bytes(bytes: &[u8], output: &mut Vec<u8>) {
    // One that is longer still is refused for its size.
    match (bytes.len() as u32).to_be_bytes() {
        [0, 0, 0, a] => output.extend_from_slice(&[BIN_8, a]),
        [0, 0, a, b] => output.extend_from_slice(&[BIN_16, a, b]),
        [a, b, c, d] => output.extend_from_slice(&[BIN_32, a, b, c, d]),
    }
    output.extend_from_slice(bytes);
}

/// The key and the value, or none if it is any other update.
#[inline]
pub(super) fn read(update: &[u8]) -> Option<(&[u8], Option<&[u8]>)> {
    match read_bytes(update.strip_prefix(START)?)? {
        (key, [NIL]) => Some((key, None)),
        (key, rest) => Some((key, Some(read_bytes(rest)?.0))),
    }
}

/// With what follows them.
#[inline]
fn read_bytes(input: &[u8]) -> Option<(&[u8], &[u8])> {
    let (length, rest) = match *input {
        [BIN_8, a, ref rest @ ..] => ([0, 0, 0, a], rest),
        [BIN_16, a, b, ref rest @ ..] => ([0, 0, a, b], rest),
        [BIN_32, a, b, c, d, ref rest @ ..] => ([a, b, c, d], rest),
        _ => return None,
    };
    rest.split_at_checked(u32::from_be_bytes(length) as usize)
}

#[cfg(test)]
mod tests {
    use milonga_runtime::encoding::encode;

    use super::*;
    use crate::map::view::{MapOp, MapUpdate};

    #[test]
    fn they_are_the_bytes_that_serde_gives_and_no_part_of_them_is_read() {
        let lengths = [0, 1, 255, 256, 65_535, 65_536];
        for (key, value) in lengths.into_iter().flat_map(|key| {
            lengths.map(Some).into_iter().chain([None]).map(move |value| (key, value))
        }) {
            let (key, value) = (vec![NIL; key], value.map(|length| vec![BIN_8; length]));
            let (key, value, mut bytes) = (&key[..], value.as_deref(), Vec::new());
            write(key, value, &mut bytes);
            let update = MapOp::Set(key.into(), value.map(Into::into));
            assert!(bytes == encode(&MapUpdate(update.clone())).unwrap());
            assert!(read(&bytes) == Some((key, value)));
            assert!((0..bytes.len()).all(|end| read(&bytes[..end]).is_none()));
            assert!(read(&encode(&MapOp::Untracked(update.into())).unwrap()).is_none());
        }
    }
}
