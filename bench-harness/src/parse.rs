//! Values as people type them, for clap's `value_parser`.

use std::time::Duration;

use bytesize::ByteSize;

/// Longer than anyone waits, and short enough to add to an instant.
const MAX_DURATION: Duration = Duration::from_secs(10 * 365 * 24 * 3600);

/// `5s`, `100ms`, `1.5s` or `1h 30m`.
pub fn duration(text: &str) -> Result<Duration, String> {
    match humantime::parse_duration(text) {
        Ok(duration) if duration <= MAX_DURATION => Ok(duration),
        Ok(_) => Err("it must be under ten years".into()),
        Err(_) => Err("write a number and a unit, as in 5s or 100ms".into()),
    }
}

/// Bytes, from `4096`, `4KiB` or `1.5 GB`. A KiB is 1024 bytes, and a kB is 1000.
pub fn size(text: &str) -> Result<u64, String> {
    match text.trim().parse() {
        // The parser saturates.
        Ok(ByteSize(u64::MAX)) => Err("it is too large".into()),
        Ok(ByteSize(bytes)) => Ok(bytes),
        Err(_) => Err("write bytes, or a number and a unit, as in 4096, 4KiB or 2GiB".into()),
    }
}

/// A duration that is not zero.
pub fn positive_duration(text: &str) -> Result<Duration, String> {
    let duration = duration(text)?;
    if duration.is_zero() { Err("it must be above zero".into()) } else { Ok(duration) }
}

/// The size of something that is held in memory.
pub(crate) fn length(text: &str) -> Result<usize, String> {
    Ok(size(text)?.try_into().unwrap_or(usize::MAX))
}

pub(crate) fn share(text: &str) -> Result<f64, &'static str> {
    let share = text.parse().ok().filter(|share| (0.0..=1.0).contains(share));
    share.ok_or("it must be a number from 0 to 1")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_need_a_unit_and_have_a_bound() {
        assert_eq!(duration("100ms"), Ok(Duration::from_millis(100)));
        assert_eq!(duration("1.5s"), Ok(Duration::from_millis(1500)));
        assert_eq!(duration("0"), Ok(Duration::ZERO));
        for wrong in ["", "5", "-1s", "soon", "500000000000years"] {
            assert!(duration(wrong).is_err(), "{wrong:?}");
        }
    }

    #[test]
    fn sizes_tell_binary_units_from_decimal_ones() {
        assert_eq!(size("4096"), Ok(4096));
        assert_eq!(size("4KiB"), Ok(4096));
        assert_eq!(size("4 kib"), Ok(4096));
        assert_eq!(size("1.5GB"), Ok(1_500_000_000));
        for wrong in ["", "-1", "1,5GiB", "4 parsecs", "99999999PiB"] {
            assert!(size(wrong).is_err(), "{wrong:?}");
        }
    }
}
