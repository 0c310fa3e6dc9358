//! Where a restored log goes on.

use milonga_protocol::wire::Offset;

use super::Manifest;
use crate::ControlError;

/// A new base is at least this far above a backup's end, which tells a namespace to leap its zxid.
pub(super) const LEAP: u64 = 1 << 32;
/// A new base also follows the clock, at more than a cluster grants over months. So it is above what
/// the lost cluster went on to grant, and above the base of any earlier restore.
const OFFSETS_A_SECOND: u64 = 1 << 20;
/// The start of 2026, from which that is counted.
const FIRST_SECOND: u64 = 1_767_225_600;
/// A fencing token is 4,096 times its offset, and must fit a signed 64-bit integer.
const HIGHEST_BASE: Offset = Offset((1 << 51) - (1 << 48));

/// The base for a restore at the second `now`: the usual one, unless the operator knows better.
pub(super) fn choose(
    wanted: Option<Offset>,
    backup: &Manifest,
    now: u64,
) -> Result<Offset, ControlError> {
    let (base, least) = (wanted.unwrap_or(base_at(backup, now)), Offset(backup.end.0 + LEAP));
    match (least..=HIGHEST_BASE).contains(&base) {
        true => Ok(base),
        false => Err(ControlError::Usage(format!(
            "the new base, {base}, must be from {least} to {HIGHEST_BASE}; check this machine's \
             clock, or give --base"
        ))),
    }
}

fn base_at(backup: &Manifest, now: u64) -> Offset {
    let granted_since = |then| now.saturating_sub(then).saturating_mul(OFFSETS_A_SECOND);
    Offset(
        granted_since(FIRST_SECOND)
            .max(granted_since(backup.time).saturating_add(backup.end.0 + LEAP)),
    )
}

#[cfg(test)]
mod tests {
    use milonga_protocol::wire::UnitId;

    use super::*;

    #[test]
    fn a_later_restore_starts_higher_even_from_an_older_backup() {
        let day = |number: u64| FIRST_SECOND + (400 + number) * 86_400;
        let taken = |time, end| {
            let origin = UnitId::from_bytes([0; 16]);
            Manifest {
                origin,
                losses: 0,
                from: Offset(0),
                end: Offset(end),
                time,
                entries: 0,
                bytes: 0,
            }
        };
        let original = taken(day(0), 1000);
        let first = base_at(&original, day(1));
        let second = base_at(&taken(day(2), first.0 + 1000), day(3));
        let fallback = base_at(&original, day(3) + 60);
        assert!(first < second && second < fallback, "{first} {second} {fallback}");
        assert_eq!(base_at(&original, 0), Offset(1000 + LEAP), "a clock that is far behind");
    }
}
