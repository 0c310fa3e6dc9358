//! A drive as a small file. For each block that is not all zeros, that has a `u32` position, a
//! `u16` length and its bytes.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

const BLOCK: usize = 4096;

pub(super) fn pack(drive: &Path, packed: &Path) -> io::Result<()> {
    let mut file = Vec::new();
    for (position, block) in (0_u32..).step_by(BLOCK).zip(fs::read(drive)?.chunks(BLOCK)) {
        if let Some(last) = block.iter().rposition(|byte| *byte != 0) {
            file.extend(position.to_le_bytes());
            file.extend((last as u16 + 1).to_le_bytes());
            file.extend(&block[..=last]);
        }
    }
    fs::write(packed, file)
}

pub(super) fn unpack(packed: &Path, drive: &Path, size: u64) -> io::Result<()> {
    let (drive, mut rest) = (File::create(drive)?, &fs::read(packed)?[..]);
    drive.set_len(size)?;
    while let Some((position, block)) = rest.split_first_chunk() {
        let (len, block) = block.split_first_chunk().unwrap();
        let (block, later) = block.split_at(u16::from_le_bytes(*len).into());
        drive.write_all_at(block, u32::from_le_bytes(*position).into())?;
        rest = later;
    }
    Ok(())
}
