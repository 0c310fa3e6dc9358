//! A drive's identity.

use std::io;

use bytes::{Buf, BufMut};
use milonga_protocol::wire::{ClusterId, UnitId};
use milonga_server::reactor::{BLOCK, Buffer, Medium};
use serde::{Deserialize, Serialize};

use super::{Geometry, UnitError, format_1, read_blocks};

const MAGIC: [u8; 16] = *b"milonga drive\n\0\0";
const VERSION: u32 = 2;
/// The magic, the version and the checksum lead the block in every version.
const PREFIX: usize = 24;

/// What `format` writes last. Nothing changes it but a new version.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Superblock {
    /// The cluster that the drive belongs to.
    pub cluster: ClusterId,
    /// The unit that it is.
    pub unit: UnitId,
    /// A random number in every frame and journal record. It never leaves the drive, so neither a
    /// payload nor what an earlier format left can pass for one.
    pub salt: u64,
    /// How it is divided.
    pub geometry: Geometry,
}

impl Superblock {
    /// Where its copies are.
    pub const COPIES: [u64; 2] = [0, 64 << 10];

    pub(crate) fn encode(&self) -> Buffer {
        let mut block = Buffer::zeroed(BLOCK);
        postcard::to_slice(self, &mut block[PREFIX..])
            .expect("a superblock is far smaller than a block");
        let checksum = checksum(VERSION, &block[PREFIX..]);
        let mut prefix = &mut block[..PREFIX];
        prefix.put_slice(&MAGIC);
        prefix.put_u32_le(VERSION);
        prefix.put_u32_le(checksum);
        block
    }

    fn decode(block: &[u8]) -> Result<Self, UnitError> {
        let corrupt = || UnitError::Corrupt("superblock");
        let mut rest = block.strip_prefix(&MAGIC).ok_or(UnitError::NotFormatted)?;
        let (version, stored) = (rest.get_u32_le(), rest.get_u32_le());
        if stored != checksum(version, rest) {
            return Err(corrupt());
        }
        if !(1..=VERSION).contains(&version) {
            return Err(UnitError::Version(version));
        }
        let mut superblock: Self = postcard::from_bytes(rest).map_err(|_| corrupt())?;
        if version == 1 {
            // That field is last, and was read from the padding.
            superblock.geometry.block = format_1::BLOCK;
        }
        Some(superblock).filter(|it| it.geometry.is_valid()).ok_or_else(corrupt)
    }

    /// The superblock of a drive, and where a damaged copy of it is.
    pub(crate) fn read(medium: &dyn Medium) -> Result<(Self, Option<u64>), UnitError> {
        if medium.size() < Self::COPIES[1] + BLOCK as u64 {
            return Err(UnitError::NotFormatted);
        }
        let copies =
            Self::COPIES.map(|position| Self::decode(&read_blocks(medium, position, BLOCK)));
        let (superblock, damaged) = match copies {
            [Ok(first), Ok(second)] if first == second => (first, None),
            [Ok(_), Ok(_)] => return Err(UnitError::Corrupt("superblock")),
            [Err(error @ UnitError::Version(_)), _] | [_, Err(error @ UnitError::Version(_))] => {
                return Err(error);
            }
            [Ok(first), Err(_)] => (first, Some(Self::COPIES[1])),
            [Err(_), Ok(second)] => (second, Some(Self::COPIES[0])),
            [Err(UnitError::NotFormatted), Err(error)] | [Err(error), Err(_)] => {
                return Err(error);
            }
        };
        let (actual, formatted) = (medium.size(), superblock.geometry.size());
        if actual < formatted {
            return Err(UnitError::Shrunk { actual, formatted });
        }
        Ok((superblock, damaged))
    }

    /// Writes each copy that is damaged or has an older version. One is durable before the next is
    /// touched, and the `damaged` one goes first, so there is always a good one.
    pub(crate) fn renew(&self, medium: &dyn Medium, damaged: Option<u64>) -> io::Result<()> {
        let others = Self::COPIES.into_iter().filter(|position| Some(*position) != damaged);
        for position in damaged.into_iter().chain(others) {
            medium.flush()?;
            if *read_blocks(medium, position, BLOCK) != *self.encode() {
                self.write(medium, position)?;
            }
        }
        medium.flush()
    }

    pub(crate) fn write(&self, medium: &dyn Medium, position: u64) -> io::Result<()> {
        medium.write(position, &self.encode())
    }
}

fn checksum(version: u32, contents: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new_with_initial(version);
    hasher.update(contents);
    hasher.finalize()
}
