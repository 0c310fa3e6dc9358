//! What marks a drive as another program's.
//!
//! An array, a volume manager or a file system that finds its signature at boot claims the drive,
//! and may write to it. This knows where signatures live and not what they look like, so it also
//! covers kinds that it has never heard of.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;
/// Nearly all are this near an end. The deepest are the second header of LUKS2, at up to 4 MiB
/// from the start, and those of firmware RAID, at up to 2 MiB from the end. The end also has md's
/// 0.90 and 1.0, GPT's backup, two labels of ZFS and the second metadata area of LVM.
const EDGE: u64 = 8 * MIB;
/// The others: the mirrors of btrfs's superblock, and the copies of Ceph BlueStore's label.
const INNER: [u64; 6] = [64 * MIB, 256 * GIB, GIB, 10 * GIB, 100 * GIB, 1000 * GIB];
const PIECE: u64 = MIB;

/// Every place on a drive of `size` bytes, in pieces.
fn places(size: u64) -> impl Iterator<Item = Range<u64>> {
    let edges = [0..EDGE, size.saturating_sub(EDGE)..size];
    let starts = edges.into_iter().flat_map(|edge| edge.step_by(PIECE as usize)).chain(INNER);
    starts.filter(move |start| *start < size).map(move |start| start..size.min(start + PIECE))
}

fn zeros(place: &Range<u64>) -> Vec<u8> {
    vec![0; (place.end - place.start) as usize]
}

fn is_blank(drive: &File, place: &Range<u64>) -> io::Result<bool> {
    let mut bytes = zeros(place);
    drive.read_exact_at(&mut bytes, place.start).map(|()| bytes == zeros(place))
}

/// Whether any place has anything but zeros.
pub(crate) fn may_have_any(drive: &File, size: u64) -> io::Result<bool> {
    places(size).try_fold(false, |found, place| Ok(found || !is_blank(drive, &place)?))
}

/// Makes every place zeros, durably. One that cannot be read is written too, which may heal it.
pub(crate) fn erase(drive: &File, size: u64) -> io::Result<()> {
    for place in places(size).filter(|place| !is_blank(drive, place).unwrap_or(false)) {
        drive.write_all_at(&zeros(&place), place.start)?;
    }
    drive.sync_data()
}
