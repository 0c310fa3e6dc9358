//! The times of entries, as people type them and as JSON has them.

use std::time::{Duration, SystemTime};

use humantime::TimestampError;
use serde::{Serialize, Serializer};

const MALFORMED: &str =
    "write a date and time, as in 2026-03-01T09:30:00Z, or a duration ago, as in 10min";
const NO_SUCH_TIME: &str = "there is no such date or time of day, or it is before 1970";
const NO_SUCH_OFFSET: &str = "write the offset from UTC as in +01:00 or -0330";

/// A time that is written in UTC, to the microsecond.
pub(super) struct Rfc3339(pub(super) SystemTime);

impl Serialize for Rfc3339 {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&humantime::format_rfc3339_micros(self.0))
    }
}

/// A date and time, or a duration ago, for clap's `value_parser`.
pub(super) fn parse(text: &str) -> Result<SystemTime, &'static str> {
    parse_at(text.trim(), SystemTime::now())
}

fn parse_at(text: &str, now: SystemTime) -> Result<SystemTime, &'static str> {
    let Ok(ago) = humantime::parse_duration(text.trim_end_matches("ago")) else {
        return date_and_time(&text.to_ascii_uppercase());
    };
    now.checked_sub(ago).filter(|time| *time >= SystemTime::UNIX_EPOCH).ok_or("that is before 1970")
}

fn date_and_time(text: &str) -> Result<SystemTime, &'static str> {
    let (date, rest) = text.split_once(['T', ' ']).unwrap_or((text, "00:00"));
    let (clock, offset) = rest.split_at(rest.find(['Z', '+', '-', ' ']).unwrap_or(rest.len()));
    let seconds = if clock.len() == "09:30".len() { ":00" } else { "" };
    let as_if_utc = match humantime::parse_rfc3339(&format!("{date}T{clock}{seconds}Z")) {
        Ok(time) => time,
        Err(TimestampError::OutOfRange) => return Err(NO_SUCH_TIME),
        Err(_) => return Err(MALFORMED),
    };
    let time = match offset.trim_start().split_at_checked(1) {
        _ if matches!(offset.trim_start(), "" | "Z" | "UTC") => Some(as_if_utc),
        Some(("+", ahead)) => hours_and_minutes(ahead).map(|ahead| as_if_utc - ahead),
        Some(("-", behind)) => hours_and_minutes(behind).map(|behind| as_if_utc + behind),
        _ => None,
    };
    Ok(time.ok_or(NO_SUCH_OFFSET)?.max(SystemTime::UNIX_EPOCH))
}

/// `01`, `0130` or `01:30`.
fn hours_and_minutes(text: &str) -> Option<Duration> {
    let below = |limit, digits: &str| {
        let is_two_digits = digits.len() == 2 && digits.bytes().all(|byte| byte.is_ascii_digit());
        digits.parse::<u64>().ok().filter(|number| is_two_digits && *number < limit)
    };
    let (hours, minutes) = match text.split_at_checked(2)? {
        (hours, "") => (hours, "00"),
        (hours, minutes) => (hours, minutes.strip_prefix(':').unwrap_or(minutes)),
    };
    Some(Duration::from_mins(60 * below(24, hours)? + below(60, minutes)?))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parsed(text: &str) -> Result<String, &'static str> {
        let now = humantime::parse_rfc3339("2026-03-01T12:00:00Z").unwrap();
        parse_at(text, now).map(|time| serde_json::to_string(&Rfc3339(time)).unwrap())
    }

    #[test]
    fn one_time_can_be_written_in_many_ways() {
        for text in [
            "2026-03-01T09:30:00Z",
            "2026-03-01t09:30:00.000z",
            "2026-03-01 09:30",
            "2026-03-01T10:30:00+01:00",
            "2026-03-01 10:30+01",
            "2026-03-01 06:00:00 -0330",
            "2026-02-28T23:30-10:00",
            "150min",
            "2h 30m ago",
        ] {
            assert_eq!(parsed(text).as_deref(), Ok(r#""2026-03-01T09:30:00.000000Z""#), "{text}");
        }
        assert_eq!(parsed("2026-03-01"), parsed("12h"));
        assert_eq!(parsed("2026-03-01T12:59:59.75+01:00"), parsed("250ms"));
        assert_eq!(parsed("1970-01-01T00:00+01:00"), parsed("1970-01-01"));
    }

    #[test]
    fn each_mistake_is_named() {
        for (mistakes, complaint) in [
            (
                &["", "ago", "5", "-5min", "09:30", "1/3/2026", "2026-03-01T9:30", "é"][..],
                MALFORMED,
            ),
            (&["2026-02-29", "2026-03-01T24:00", "1969-12-31"], NO_SUCH_TIME),
            (
                &["2026-03-01 09:30 CET", "2026-03-01T09:30+1", "2026-03-01T09:30+24"],
                NO_SUCH_OFFSET,
            ),
            (&["100years"], "that is before 1970"),
        ] {
            mistakes.iter().for_each(|text| assert_eq!(parsed(text), Err(complaint), "{text}"));
        }
    }
}
