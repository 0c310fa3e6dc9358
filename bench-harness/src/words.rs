//! Numbers, as reports print them.

use std::time::{Duration, UNIX_EPOCH};

use indicatif::HumanCount;

/// Later than any clock says, in seconds since 1970.
pub(crate) const END_OF_TIME: f64 = 1e11;

/// As in "1,234,567".
pub fn grouped(number: u64) -> String {
    HumanCount(number).to_string()
}

/// The same for the nearest whole number.
pub fn rounded(number: f64) -> String {
    grouped(number.round() as u64)
}

/// As in "1 client" and "2 clients".
pub fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", grouped(count), if count == 1 { "" } else { "s" })
}

/// To three digits, as in "570K" and "2.05M".
pub fn compact(number: f64) -> String {
    match number {
        ..999.5 => three_digits(number),
        ..999_500.0 => three_digits(number / 1e3) + "K",
        _ => three_digits(number / 1e6) + "M",
    }
}

/// A share from 0 to 1, as in "99.1%".
pub fn percent(share: f64) -> String {
    three_digits(share * 100.0) + "%"
}

/// To three digits, which is what a histogram keeps.
pub fn time(time: Duration) -> String {
    seconds(time.as_secs_f64())
}

/// The same, from seconds.
pub fn seconds(seconds: f64) -> String {
    match seconds * 1e6 {
        micros @ ..999.5 => three_digits(micros) + " µs",
        micros @ ..999_500.0 => three_digits(micros / 1e3) + " ms",
        _ => three_digits(seconds) + " s",
    }
}

/// With its control characters spelt out, so that it cannot steer a terminal or break an SVG.
pub(crate) fn printable(text: &str) -> String {
    let spell = |letter: char| match letter.is_control() {
        true => letter.escape_default().to_string(),
        false => letter.to_string(),
    };
    text.chars().map(spell).collect()
}

/// As in "2026-03-01 14:05:09 UTC", from seconds since 1970. Zero stands for an unknown time.
pub(crate) fn date(seconds: f64) -> Option<String> {
    let time = (1.0..END_OF_TIME).contains(&seconds).then(|| Duration::from_secs_f64(seconds))?;
    let text = humantime::format_rfc3339_seconds(UNIX_EPOCH + time).to_string();
    Some(text.replace('T', " ").replace('Z', " UTC"))
}

fn three_digits(value: f64) -> String {
    let scale = [10.0, 100.0].iter().filter(|limit| value < **limit).fold(1.0, |by, _| by * 10.0);
    ((value * scale).round() / scale).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_grouped_in_thousands() {
        assert_eq!([0, 999, 1000, 12_003_045].map(grouped), ["0", "999", "1,000", "12,003,045"]);
        assert_eq!(
            [0.5, 999.9, 570_123.0, 2_049_000.0].map(compact),
            ["0.5", "1K", "570K", "2.05M"]
        );
    }

    #[test]
    fn times_have_three_digits_and_the_nearest_unit() {
        let times = [1_234, 56_789, 999_600, 20_000_000, 1_500_000_000].map(Duration::from_nanos);
        assert_eq!(times.map(time), ["1.23 µs", "56.8 µs", "1 ms", "20 ms", "1.5 s"]);
    }
}
