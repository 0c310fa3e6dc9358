//! HdrHistogram's interval log, in nanoseconds.
//!
//! Each slice of the timeline is a line with no tag. Each step has one tagged line, for the whole
//! run.

use std::time::{Duration, UNIX_EPOCH};

use hdrhistogram::serialization::V2DeflateSerializer;
use hdrhistogram::serialization::interval_log::{
    IntervalLogIterator, IntervalLogWriterBuilder, LogEntry, LogIteratorError, Tag,
};

use super::packed::unpack;
use crate::{CallStep, Summary};

/// Several times what is ever written.
const MAX_LINES: usize = 4096;
/// The longest that a command takes as a duration.
pub(crate) const LONGEST_RUN: Duration = Duration::from_secs(10 * 365 * 24 * 3600);

pub(crate) fn write(summary: &Summary) -> Vec<u8> {
    let (mut bytes, mut serializer) = (Vec::new(), V2DeflateSerializer::new());
    let start = UNIX_EPOCH + Duration::from_secs_f64(summary.started_at_s);
    let log = IntervalLogWriterBuilder::new()
        .add_comment("[Histogram log format version 1.3]")
        .with_start_time(start)
        .with_base_time(start)
        .with_max_value_divisor(1e6)
        .begin_log_with(&mut bytes, &mut serializer);
    let mut log = log.expect("a vector takes every write");
    let (width, whole) = (summary.timeline.width(), Duration::from_secs_f64(summary.duration_s));
    let slices = summary.timeline.slices().map(|(at, slice)| (slice, at, width, None));
    let steps = summary
        .steps_us
        .iter()
        .map(|(step, all)| (all, Duration::ZERO, whole, Tag::new(step.name())));
    for (latency, at, length, tag) in slices.chain(steps) {
        log.write_histogram(&latency.nanos, at, length, tag).expect("a vector takes every write");
    }
    bytes
}

/// Gives a summary that was read from JSON its histograms.
pub(crate) fn read(text: &str, summary: &mut Summary) -> Result<(), String> {
    let lines: Vec<_> = text.lines().map(str::trim).collect();
    if lines.len() > MAX_LINES {
        return Err(format!("it has over {MAX_LINES} lines"));
    }
    for (number, line) in (1..).zip(lines).filter(|(_, line)| !line.is_empty()) {
        add_line(line, summary).map_err(|why| format!("line {number}: {why}"))?;
    }
    summary.latency_us = summary.timeline.total();
    match summary.latency_us.count() {
        count if count == summary.ops => Ok(()),
        count => Err(format!("it has {count} calls, and the run had {}", summary.ops)),
    }
}

fn add_line(line: &str, summary: &mut Summary) -> Result<(), String> {
    let line = format!("{line}\n");
    let interval = match IntervalLogIterator::new(line.as_bytes()).next() {
        Some(Ok(LogEntry::Interval(interval))) => interval,
        Some(Err(LogIteratorError::ParseError { .. })) => {
            return Err("it is not a histogram".into());
        }
        _ => return Ok(()),
    };
    let (start, length) = (interval.start_timestamp(), interval.duration());
    if start.max(length) > LONGEST_RUN {
        return Err("its time is out of range".into());
    }
    let latency = unpack(interval.encoded_histogram())?;
    match interval.tag().map(|tag| tag.as_str()) {
        None => {
            summary.timeline.widen_to(length);
            summary.timeline.add(start + length / 2, &latency);
        }
        Some(tag) => {
            let step = CallStep::ALL.into_iter().find(|step| step.name() == tag);
            let step = step.ok_or_else(|| format!("no step is called {tag:?}"))?;
            summary.steps_us.entry(step).or_default().merge(&latency);
        }
    }
    Ok(())
}
