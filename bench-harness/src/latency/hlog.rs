//! HdrHistogram's interval log, in nanoseconds.
//!
//! A log holds one kind of latency and has no tags, so the sum of its lines is right whatever reads
//! it. The first release put each step in the calls' log, as a tagged line, which is still read.

use std::time::{Duration, UNIX_EPOCH};

use hdrhistogram::Histogram;
use hdrhistogram::serialization::V2DeflateSerializer;
use hdrhistogram::serialization::interval_log::{
    IntervalLogIterator, IntervalLogWriterBuilder, LogEntry, LogIteratorError,
};

use super::packed::unpack;
use super::{LONGEST, SIGNIFICANT_DIGITS};
use crate::words::printable;
use crate::{CallStep, Latency, Summary};

/// Several times what is ever written.
const MAX_LINES: usize = 4096;
/// The longest that a command takes as a duration.
pub(crate) const LONGEST_RUN: Duration = Duration::from_secs(10 * 365 * 24 * 3600);
/// A log's times have three decimals.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(1);

/// A log that is yet to be saved, and its file's name.
#[derive(Clone, Debug)]
pub(crate) struct NamedLog {
    pub(crate) name: String,
    pub(crate) bytes: Vec<u8>,
}

/// A run's calls, with a line for each slice of its timeline.
pub(crate) fn of_calls(title: &str, summary: &Summary) -> Vec<u8> {
    let (width, whole) = (summary.timeline.width(), Duration::from_secs_f64(summary.duration_s));
    let slices = summary.timeline.slices();
    write(
        title,
        summary,
        slices.map(|(at, slice)| (at, width.min(whole.saturating_sub(at)), slice)),
    )
}

/// One step of those calls, with one line for the whole run.
pub(crate) fn of_step(title: &str, summary: &Summary, step: &Latency) -> Vec<u8> {
    write(title, summary, [(Duration::ZERO, Duration::from_secs_f64(summary.duration_s), step)])
}

fn write<'a>(
    title: &str,
    summary: &Summary,
    intervals: impl IntoIterator<Item = (Duration, Duration, &'a Latency)>,
) -> Vec<u8> {
    let (mut bytes, mut serializer) = (Vec::new(), V2DeflateSerializer::new());
    let start = UNIX_EPOCH + Duration::from_secs_f64(summary.started_at_s);
    let log = IntervalLogWriterBuilder::new()
        .add_comment("[Histogram log format version 1.3]")
        .add_comment(&format!("[{}, in nanoseconds]", printable(title)))
        .with_start_time(start)
        .with_base_time(start)
        .with_max_value_divisor(1e6)
        .begin_log_with(&mut bytes, &mut serializer);
    let mut log = log.expect("a vector takes every write");
    // Every line has the same range, since a reader may add the rest to the first without growing it.
    let widest = Histogram::<u64>::new_with_max(LONGEST.as_nanos() as u64, SIGNIFICANT_DIGITS);
    let mut line = widest.expect("the bounds are valid");
    for (at, length, latency) in intervals {
        line.reset();
        line.add(&latency.nanos).expect("no latency is longer");
        let written = log.write_histogram(&line, at, length.max(SHORTEST_INTERVAL), None);
        written.expect("a vector takes every write");
    }
    bytes
}

/// Gives a summary that was read from JSON its timeline, and any steps that the log has.
pub(crate) fn read_calls(text: &str, summary: &mut Summary) -> Result<(), String> {
    for_each_interval(text, |Interval { start, length, tag, latency }| {
        if let Some(tag) = tag {
            let step = CallStep::ALL.into_iter().find(|step| step.name() == tag);
            let step = step.ok_or_else(|| format!("no step is called {tag:?}"))?;
            summary.steps_us.entry(step).or_default().merge(&latency);
        } else {
            summary.timeline.widen_to(length);
            summary.timeline.add(start + length / 2, &latency);
        }
        Ok(())
    })?;
    summary.latency_us = summary.timeline.total();
    Ok(())
}

/// The sum of a step's log.
pub(crate) fn read_step(text: &str) -> Result<Latency, String> {
    let mut sum = Latency::default();
    for_each_interval(text, |interval| {
        sum.merge(&interval.latency);
        Ok(())
    })?;
    if sum.count() == 0 { Err("it has no calls".into()) } else { Ok(sum) }
}

struct Interval {
    start: Duration,
    length: Duration,
    tag: Option<String>,
    latency: Latency,
}

fn for_each_interval(
    text: &str,
    mut take: impl FnMut(Interval) -> Result<(), String>,
) -> Result<(), String> {
    if text.lines().nth(MAX_LINES).is_some() {
        return Err(format!("it has over {MAX_LINES} lines"));
    }
    let lines = (1..).zip(text.lines().map(str::trim));
    for (number, line) in lines.filter(|(_, line)| !line.is_empty()) {
        let taken = parse(line).and_then(|interval| interval.map_or(Ok(()), &mut take));
        taken.map_err(|why| format!("line {number}: {why}"))?;
    }
    Ok(())
}

/// A comment has no interval.
fn parse(line: &str) -> Result<Option<Interval>, String> {
    let line = format!("{line}\n");
    let interval = match IntervalLogIterator::new(line.as_bytes()).next() {
        Some(Ok(LogEntry::Interval(interval))) => interval,
        Some(Err(LogIteratorError::ParseError { .. })) => {
            return Err("it is not a histogram".into());
        }
        _ => return Ok(None),
    };
    let (start, length) = (interval.start_timestamp(), interval.duration());
    if start.max(length) > LONGEST_RUN {
        return Err("its time is out of range".into());
    }
    let tag = interval.tag().map(|tag| tag.as_str().into());
    Ok(Some(Interval { start, length, tag, latency: unpack(interval.encoded_histogram())? }))
}

#[cfg(test)]
mod tests {
    use base64::prelude::{BASE64_STANDARD, Engine};
    use hdrhistogram::serialization::Deserializer;

    use super::*;

    #[test]
    fn every_line_can_be_added_to_the_first() {
        let mut summary = Summary { duration_s: 0.25, ..Summary::default() };
        for (at, latency) in [(0, Duration::from_micros(1)), (240, Duration::MAX)] {
            summary.timeline.record(Duration::from_millis(at), latency, 3);
        }
        let log = of_calls("a title\n0,1,2,forged", &summary);
        let lines = IntervalLogIterator::new(&log).filter_map(|entry| match entry.unwrap() {
            LogEntry::Interval(line) => {
                let bytes = BASE64_STANDARD.decode(line.encoded_histogram()).unwrap();
                Some((line.duration(), Deserializer::new().deserialize(&mut &bytes[..]).unwrap()))
            }
            _ => None,
        });
        let sum = lines.reduce(|(time, mut sum): (_, Histogram<u64>), (length, line)| {
            sum.auto(false);
            sum.add(line).unwrap();
            (time + length, sum)
        });
        let (time, sum) = sum.unwrap();
        assert_eq!(((time.as_secs_f64() * 1e3).round(), sum.len()), (250.0, 6));
    }
}
