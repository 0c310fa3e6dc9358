//! Appends lines several at a time, and accounts for every one of them.

use std::num::NonZeroUsize;
use std::ops::RangeInclusive;

use futures_util::stream::FuturesOrdered;
use futures_util::{FutureExt, StreamExt};
use tokio::io::AsyncBufRead;

use super::lines::Lines;
use crate::error::{Error, ExitReason};

/// No more lines are read while this much is in flight, or this many lines are.
const MAX_BYTES_IN_FLIGHT: usize = 64 << 20;
const MAX_LINES_IN_FLIGHT: usize = 1 << 16;

/// Why a line has no number in the output.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Miss {
    NotAppended(String),
    /// Where it would be, why that is not known, and how to find out.
    Unknown(String),
    /// Where it is.
    Unprinted(String),
}

impl Miss {
    /// `doubt` says where the line would be and how to find out, if the outcome is unknown.
    pub(crate) fn of(error: Error, doubt: &str) -> Self {
        match error.status() {
            ExitReason::OutcomeUnknown => Self::Unknown(format!("{doubt} ({error})")),
            _ => Self::NotAppended(error.to_string()),
        }
    }
}

/// Calls `append` for each line, and `print` with the line's number and the one that it got,
/// in input order. `place` puts the latter in words.
///
/// After a failure it sends nothing more, but waits for what is in flight.
pub(crate) async fn run<F: Future<Output = Result<u64, Miss>>>(
    mut input: Lines<impl AsyncBufRead + Unpin>,
    in_flight: NonZeroUsize,
    mut append: impl FnMut(Vec<u8>) -> F,
    mut print: impl FnMut(u64, u64) -> Result<(), Error>,
    place: fn(u64) -> String,
) -> Result<(), Error> {
    let max_lines = in_flight.get().min(MAX_LINES_IN_FLIGHT);
    let (mut flying, mut flying_bytes) = (FuturesOrdered::new(), 0);
    let mut account = Account::default();
    loop {
        let has_room = flying.len() < max_lines && flying_bytes < MAX_BYTES_IN_FLIGHT;
        tokio::select! {
            biased;
            Some((number, len, appended)) = flying.next() => {
                flying_bytes -= len;
                match appended {
                    Ok(got) => account.acknowledge(number, || print(number, got), || place(got)),
                    Err(miss) => account.miss(number, miss),
                }
            }
            line = input.next(), if has_room && account.wants_more() => match line {
                Ok(Some(line)) => {
                    let (number, len) = (account.take_line(), line.len());
                    flying_bytes += len;
                    flying.push_back(append(line).map(move |appended| (number, len, appended)));
                }
                Ok(None) => account.input_ended = true,
                Err(why) => account.unreadable = Some(why),
            },
            else => return account.close(),
        }
    }
}

#[derive(Default)]
struct Account {
    lines_taken: u64,
    input_ended: bool,
    /// Why the line after those taken could not be read.
    unreadable: Option<String>,
    /// Why nothing more can be printed.
    unwritable: Option<Error>,
    /// In rising order. Neighbours with the same fate share an item.
    misses: Vec<(RangeInclusive<u64>, Miss)>,
}

impl Account {
    fn wants_more(&self) -> bool {
        !self.input_ended && self.unreadable.is_none() && self.misses.is_empty()
    }

    fn take_line(&mut self) -> u64 {
        self.lines_taken += 1;
        self.lines_taken
    }

    fn acknowledge(
        &mut self,
        line: u64,
        print: impl FnOnce() -> Result<(), Error>,
        place: impl FnOnce() -> String,
    ) {
        if self.unwritable.is_none() {
            self.unwritable = print().err();
        }
        if self.unwritable.is_some() {
            self.miss(line, Miss::Unprinted(place()));
        }
    }

    fn miss(&mut self, line: u64, miss: Miss) {
        match self.misses.last_mut() {
            Some((lines, last)) if *last == miss && lines.end() + 1 == line => {
                *lines = *lines.start()..=line;
            }
            _ => self.misses.push((line..=line, miss)),
        }
    }

    fn close(mut self) -> Result<(), Error> {
        if let Some(why) = self.unreadable.take() {
            let line = self.take_line();
            self.miss(line, Miss::NotAppended(why));
        }
        if self.misses.is_empty() {
            return Ok(());
        }
        let misses = || self.misses.iter().map(|(_, miss)| miss);
        let closed_pipe =
            self.unwritable.take_if(|error| error.status() == ExitReason::Done).is_some();
        if closed_pipe && misses().all(|miss| matches!(miss, Miss::Unprinted(_))) {
            // Quiet, as with any closed pipe, but lines that were never sent are no success.
            return Err(Error::quiet(if self.input_ended {
                ExitReason::Done
            } else {
                ExitReason::NotDone
            }));
        }
        // "Not done" promises that exactly the lines with a printed number were appended.
        let is_exact = misses().all(|miss| matches!(miss, Miss::NotAppended(_)));
        let status = if is_exact { ExitReason::NotDone } else { ExitReason::OutcomeUnknown };
        Err(Error::new(status, self.report().join("\n  ")))
    }

    fn report(&self) -> Vec<String> {
        let mut report: Vec<_> = self.unwritable.iter().map(Error::to_string).collect();
        report.extend(self.misses.iter().map(|(lines, miss)| match (lines.start(), miss) {
            (first, Miss::NotAppended(why)) if first < lines.end() => {
                format!("lines {first} to {} were not appended: {why}", lines.end())
            }
            (line, Miss::NotAppended(why)) => format!("line {line} was not appended: {why}"),
            (line, Miss::Unknown(doubt)) => format!("line {line} may have been appended, {doubt}"),
            (line, Miss::Unprinted(place)) => format!("line {line} is {place}"),
        }));
        if !self.input_ended {
            report.push(format!("nothing after line {} was appended", self.lines_taken));
        }
        report
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use tokio::io::{AsyncWriteExt, BufReader};
    use tokio::task::yield_now;

    use super::*;

    fn place(offset: u64) -> String {
        format!("at offset {offset}")
    }

    /// A line names its own fate. Lines with lower offsets take longer, so they finish out of order.
    async fn fate(line: Vec<u8>) -> Result<u64, Miss> {
        let offset = str::from_utf8(&line).unwrap().parse();
        for _ in offset.clone().unwrap_or(0)..100 {
            yield_now().await;
        }
        offset.map_err(|_| match &line[..] {
            b"lost" => Miss::Unknown("at offset 99: silence".into()),
            _ => Miss::NotAppended("full".into()),
        })
    }

    /// Returns the lines and offsets that were printed, and the command's end.
    async fn pipe(
        input: &str,
        in_flight: usize,
        output: impl Fn(u64) -> Result<(), Error>,
    ) -> (Vec<(u64, u64)>, Result<(), Error>) {
        let mut printed = Vec::new();
        let print = |line, offset| output(line).map(|()| printed.push((line, offset)));
        let input = Lines::new(input.as_bytes(), 4);
        let end = run(input, in_flight.try_into().unwrap(), fate, print, place).await;
        (printed, end)
    }

    #[tokio::test]
    async fn offsets_come_in_input_order() {
        let expected = vec![(1, 10), (2, 90), (3, 50)];
        assert_eq!(pipe("10\n90\n50\n", 8, |_| Ok(())).await, (expected, Ok(())));
    }

    #[tokio::test]
    async fn exactly_as_many_are_in_flight_as_was_asked() {
        let (flying, most) = (&Cell::new(0), &Cell::new(0));
        let append = |line| {
            flying.update(|count| count + 1);
            most.update(|most| flying.get().max(most));
            fate(line).inspect(|_| flying.update(|count| count - 1))
        };
        let input = "1\n".repeat(20);
        let lines = Lines::new(input.as_bytes(), 4);
        run(lines, 3.try_into().unwrap(), append, |_, _| Ok(()), place).await.unwrap();
        assert_eq!(most.get(), 3);
    }

    #[tokio::test]
    async fn an_offset_is_printed_while_the_input_is_idle() {
        let (mut keyboard, input) = tokio::io::duplex(16);
        keyboard.write_all(b"5\n").await.unwrap();
        // The input ends only once the offset has been printed.
        let (mut keyboard, lines) = (Some(keyboard), Lines::new(BufReader::new(input), 4));
        let print = |_, _| keyboard.take().map(drop).ok_or(Error::not_done("printed twice"));
        let run = run(lines, 8.try_into().unwrap(), fate, print, place);
        assert_eq!(tokio::time::timeout(std::time::Duration::from_secs(60), run).await, Ok(Ok(())));
    }

    #[tokio::test]
    async fn a_failure_stops_the_input_and_every_line_is_accounted_for() {
        let (printed, end) = pipe("no\nno\n30\nlost\n50\n60\n", 4, |_| Ok(())).await;
        assert_eq!(printed, [(3, 30)]);
        let report = "lines 1 to 2 were not appended: full\n  \
            line 4 may have been appended, at offset 99: silence\n  \
            nothing after line 4 was appended";
        assert_eq!(end, Err(Error::new(ExitReason::OutcomeUnknown, report)));
    }

    #[tokio::test]
    async fn a_long_line_is_named_after_the_lines_before_it_are_done() {
        let (printed, end) = pipe("1\n2\n33333\n4\n", 8, |_| Ok(())).await;
        assert_eq!(printed, [(1, 1), (2, 2)]);
        let error = end.unwrap_err();
        assert_eq!(error.status(), ExitReason::NotDone);
        assert!(error.to_string().starts_with("line 3 was not appended: it is over"), "{error}");
    }

    #[tokio::test]
    async fn a_closed_pipe_is_quiet_but_is_a_success_only_if_all_was_appended() {
        let closed = |_| Err(Error::quiet(ExitReason::Done));
        assert_eq!(pipe("1\n2\n", 1, closed).await.1, Err(Error::quiet(ExitReason::NotDone)));
        assert_eq!(pipe("1\n2\n", 8, closed).await.1, Err(Error::quiet(ExitReason::Done)));
    }

    #[tokio::test]
    async fn offsets_that_cannot_be_printed_are_in_the_error() {
        let full = |line| if line == 1 { Ok(()) } else { Err(Error::not_done("disk full")) };
        let report = "disk full\n  line 2 is at offset 20\n  line 3 is at offset 30";
        let expected = (vec![(1, 10)], Err(Error::new(ExitReason::OutcomeUnknown, report)));
        assert_eq!(pipe("10\n20\n30\n", 8, full).await, expected);
    }
}
