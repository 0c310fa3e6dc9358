//! The block in which a unit keeps the scrub's state.
//!
//! It is written in place, and one that is torn or damaged reads as empty. That costs nothing,
//! since every unit that serves has the same. A release that does not know the block never reads
//! it.

use bytes::{Buf, BufMut};
use milonga_protocol::wire::ScrubState;
use milonga_server::reactor::{BLOCK, Medium};

use super::read_blocks;

/// Between the superblocks, and far from both.
pub(crate) const POSITION: u64 = 32 << 10;
const CHECKSUM: usize = 4;
const VERSION: u8 = 1;

pub(crate) fn encode(salt: u64, state: &ScrubState) -> Vec<u8> {
    let mut block = vec![0; CHECKSUM];
    block.put_u64_le(salt);
    block.put_u8(VERSION);
    milonga_protocol::wire::pack(state, &mut block);
    assert!(block.len() <= BLOCK, "the scrub's state is bounded");
    block.resize(BLOCK, 0);
    let checksum = crc32fast::hash(&block[CHECKSUM..]);
    block[..CHECKSUM].copy_from_slice(&checksum.to_le_bytes());
    block
}

pub(crate) fn read(medium: &dyn Medium, salt: u64) -> ScrubState {
    decode(&read_blocks(medium, POSITION, BLOCK), salt).unwrap_or_default()
}

fn decode(mut block: &[u8], salt: u64) -> Option<ScrubState> {
    let is_intact = block.get_u32_le() == crc32fast::hash(block);
    if !is_intact || (block.get_u64_le(), block.get_u8()) != (salt, VERSION) {
        return None;
    }
    let state: ScrubState = postcard::from_bytes(block).ok()?;
    (state.unrepaired.len() <= ScrubState::MAX_UNREPAIRED).then_some(state)
}
