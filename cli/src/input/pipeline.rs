//! Gives lines to an ordered writer, prints its answers, and accounts for every line.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::num::NonZeroUsize;
use std::ops::RangeInclusive;
use std::task::Poll;

use bytes::Bytes;
use futures_util::FutureExt;
use tokio::io::AsyncRead;
use tokio::task::unconstrained;

use super::lines::Lines;
use crate::error::{Error, ExitReason};

/// No more lines are sent while this much is in flight. It is half of a producer's queue, since no
/// answer is printed during a wait for room there.
const MAX_BYTES_IN_FLIGHT: usize = 8 << 20;
pub(crate) const MAX_LINES_IN_FLIGHT: NonZeroUsize = NonZeroUsize::new(1 << 16).unwrap();

/// Why a line has no number in the output.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Miss {
    NotAppended(String),
    Unknown {
        /// Where it would be, and how to find out.
        doubt: String,
        cause: String,
    },
    /// How far its number is from the line's own, which is the same for all the lines of a run.
    Unprinted {
        shift: u64,
    },
}

impl Miss {
    /// `doubt` says where the line would be and how to find out, if the outcome is unknown.
    pub(crate) fn of(error: Error, doubt: &str) -> Self {
        match error.status() {
            ExitReason::OutcomeUnknown => {
                Self::Unknown { doubt: doubt.into(), cause: error.to_string() }
            }
            _ => Self::NotAppended(error.to_string()),
        }
    }
}

/// Calls `send` for each line, which queues it and gives a future of its answer, or says why it
/// cannot. `print` gets the lines that were answered together, in input order, each by its own
/// number and the one that it got. `place` puts the latter in words.
///
/// After a failure it sends nothing more, but waits for what is in flight.
pub(crate) async fn run<F: Future<Output = Result<u64, Miss>> + Unpin>(
    mut input: Lines<impl AsyncRead + Unpin>,
    in_flight: NonZeroUsize,
    mut send: impl AsyncFnMut(Bytes) -> Result<F, String>,
    mut print: impl FnMut(&[(u64, u64)]) -> Result<(), Error>,
    place: fn(u64) -> String,
) -> Result<(), Error> {
    let max_lines = in_flight.min(MAX_LINES_IN_FLIGHT).get();
    let mut window = Window { answers: VecDeque::new(), bytes: 0, max_lines };
    let mut account = Account::default();
    loop {
        while window.has_room()
            && account.wants_more()
            && let Poll::Ready(line) = input.take()
        {
            match line {
                Ok(Some(line)) => match (line.len(), send(line).await) {
                    (len, Ok(answer)) => window.push(len, answer),
                    (_, Err(why)) => account.unsent = Some(why),
                },
                Ok(None) => account.input_ended = true,
                Err(why) => account.unsent = Some(why),
            }
        }
        let (is_waiting, has_room) = (!window.answers.is_empty(), window.has_room());
        tokio::select! {
            biased;
            answers = window.next_answers(), if is_waiting => account.enter(answers, &mut print),
            read = input.read(), if has_room && account.wants_more() => account.unsent = read.err(),
            else => return account.close(place),
        }
    }
}

/// The lines in flight.
struct Window<F> {
    /// Each with its line's length.
    answers: VecDeque<(usize, F)>,
    bytes: usize,
    max_lines: usize,
}

impl<F: Future + Unpin> Window<F> {
    fn has_room(&self) -> bool {
        self.answers.len() < self.max_lines && self.bytes < MAX_BYTES_IN_FLIGHT
    }

    fn push(&mut self, len: usize, answer: F) {
        self.bytes += len;
        self.answers.push_back((len, answer));
    }

    /// Waits for the oldest answer, and gives it with all that follow it at hand.
    async fn next_answers(&mut self) -> Vec<F::Output> {
        // tokio's budget would cut them into batches of 128, each with a write of its own.
        unconstrained(poll_fn(|cx| {
            let mut ready = Vec::new();
            while let Some((len, answer)) = self.answers.front_mut()
                && let Poll::Ready(answer) = answer.poll_unpin(cx)
            {
                self.bytes -= *len;
                self.answers.pop_front();
                ready.push(answer);
            }
            if ready.is_empty() { Poll::Pending } else { Poll::Ready(ready) }
        }))
        .await
    }
}

#[derive(Default)]
struct Account {
    /// How many lines have been answered.
    lines: u64,
    input_ended: bool,
    /// Why the line after those in flight could not be read or sent.
    unsent: Option<String>,
    /// Why nothing more can be printed.
    unwritable: Option<Error>,
    /// In rising order. Neighbours with the same fate share an item.
    misses: Vec<(RangeInclusive<u64>, Miss)>,
}

impl Account {
    fn wants_more(&self) -> bool {
        !self.input_ended && self.unsent.is_none() && self.misses.is_empty()
    }

    /// Takes the answers for the next lines.
    fn enter(
        &mut self,
        answers: Vec<Result<u64, Miss>>,
        print: impl FnOnce(&[(u64, u64)]) -> Result<(), Error>,
    ) {
        if self.unwritable.is_none() {
            let numbered = (self.lines + 1..).zip(&answers);
            let got = numbered.filter_map(|(line, answer)| Some((line, *answer.as_ref().ok()?)));
            self.unwritable = print(&Vec::from_iter(got)).err();
        }
        for answer in answers {
            self.lines += 1;
            match answer {
                Ok(_) if self.unwritable.is_none() => {}
                Ok(got) => self.miss(Miss::Unprinted { shift: got.wrapping_sub(self.lines) }),
                Err(miss) => self.miss(miss),
            }
        }
    }

    /// Notes the fate of the last line that was counted.
    fn miss(&mut self, miss: Miss) {
        let line = self.lines;
        match self.misses.last_mut() {
            Some((lines, last)) if *last == miss && lines.end() + 1 == line => {
                *lines = *lines.start()..=line;
            }
            _ => self.misses.push((line..=line, miss)),
        }
    }

    fn close(mut self, place: fn(u64) -> String) -> Result<(), Error> {
        if let Some(why) = self.unsent.take() {
            self.lines += 1;
            self.miss(Miss::NotAppended(why));
        }
        if self.misses.is_empty() {
            return Ok(());
        }
        let misses = || self.misses.iter().map(|(_, miss)| miss);
        let closed_pipe =
            self.unwritable.take_if(|error| error.status() == ExitReason::Done).is_some();
        if closed_pipe && misses().all(|miss| matches!(miss, Miss::Unprinted { .. })) {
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
        Err(Error::new(status, self.report(place).join("\n  ")))
    }

    fn report(&self, place: fn(u64) -> String) -> Vec<String> {
        let mut report: Vec<_> = self.unwritable.iter().map(Error::to_string).collect();
        // Thousands of lines can be in doubt for one cause.
        let mut last_cause = None;
        for (lines, miss) in &self.misses {
            let (first, last) = (*lines.start(), *lines.end());
            let (subject, was) = match first == last {
                true => (format!("line {first}"), "was"),
                false => (format!("lines {first} to {last}"), "were"),
            };
            report.push(match miss {
                Miss::NotAppended(why) => format!("{subject} {was} not appended: {why}"),
                Miss::Unknown { doubt, cause } => match last_cause.replace(cause) == Some(cause) {
                    true => format!("{subject} may have been appended, {doubt}"),
                    false => format!("{subject} may have been appended, {doubt} ({cause})"),
                },
                Miss::Unprinted { shift } => match place(first.wrapping_add(*shift)) {
                    place if first == last => format!("{subject} is {place}"),
                    place => format!("{subject} are consecutive, and the first is {place}"),
                },
            });
        }
        if !self.input_ended {
            report.push(format!("nothing after line {} was appended", self.lines));
        }
        report
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use futures_util::future::{LocalBoxFuture, ready};
    use tokio::io::AsyncWriteExt;
    use tokio::task::yield_now;

    use super::*;

    fn place(offset: u64) -> String {
        format!("at offset {offset}")
    }

    /// A line names its own fate. Lines with lower offsets take longer.
    async fn fate(line: Bytes) -> Result<u64, Miss> {
        let line = str::from_utf8(&line).unwrap();
        for _ in line.parse().unwrap_or(0)..100 {
            yield_now().await;
        }
        line.parse().map_err(|_| match line.strip_prefix('?') {
            Some(at) => Miss::Unknown { doubt: format!("at offset {at}"), cause: "silence".into() },
            None => Miss::NotAppended("full".into()),
        })
    }

    async fn send(line: Bytes) -> Result<LocalBoxFuture<'static, Result<u64, Miss>>, String> {
        if line == "shut" { Err("closed".into()) } else { Ok(fate(line).boxed_local()) }
    }

    /// Returns the lines and offsets that were printed, and the command's end.
    async fn pipe(
        input: &str,
        in_flight: usize,
        output: impl Fn(u64) -> Result<(), Error>,
    ) -> (Vec<(u64, u64)>, Result<(), Error>) {
        let mut printed = Vec::new();
        let print = |lines: &[(u64, u64)]| {
            lines.iter().try_for_each(|(line, _)| output(*line)).map(|()| printed.extend(lines))
        };
        let input = Lines::new(input.as_bytes(), 4);
        let end = run(input, in_flight.try_into().unwrap(), send, print, place).await;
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
        let send = async |line| {
            flying.update(|count| count + 1);
            most.update(|most| flying.get().max(most));
            Ok(fate(line).inspect(|_| flying.update(|count| count - 1)).boxed_local())
        };
        let input = "1\n".repeat(20);
        let lines = Lines::new(input.as_bytes(), 4);
        run(lines, 3.try_into().unwrap(), send, |_| Ok(()), place).await.unwrap();
        assert_eq!(most.get(), 3);
    }

    #[tokio::test]
    async fn an_offset_is_printed_while_the_input_is_idle() {
        let (mut keyboard, input) = tokio::io::duplex(16);
        keyboard.write_all(b"5\n").await.unwrap();
        // The input ends only once the offset has been printed.
        let (mut keyboard, lines) = (Some(keyboard), Lines::new(input, 4));
        let print = |_: &[_]| keyboard.take().map(drop).ok_or(Error::not_done("printed twice"));
        let run = run(lines, 8.try_into().unwrap(), send, print, place);
        assert_eq!(tokio::time::timeout(std::time::Duration::from_secs(60), run).await, Ok(Ok(())));
    }

    #[tokio::test]
    async fn a_failure_stops_the_input_and_every_line_is_accounted_for() {
        let (printed, end) = pipe("no\nno\n30\n?98\n?99\n?99\n70\n", 6, |_| Ok(())).await;
        assert_eq!(printed, [(3, 30)]);
        let report = "lines 1 to 2 were not appended: full\n  \
            line 4 may have been appended, at offset 98 (silence)\n  \
            lines 5 to 6 may have been appended, at offset 99\n  \
            nothing after line 6 was appended";
        assert_eq!(end, Err(Error::new(ExitReason::OutcomeUnknown, report)));
    }

    #[tokio::test]
    async fn answers_that_come_together_are_printed_together() {
        let (input, mut batches) = ("1\n".repeat(1000), Vec::new());
        let print = |lines: &[_]| {
            batches.push(lines.len());
            Ok(())
        };
        let (lines, send) = (Lines::new(input.as_bytes(), 4), async |_| Ok(ready(Ok(1))));
        run(lines, 600.try_into().unwrap(), send, print, place).await.unwrap();
        assert_eq!(batches, [600, 400]);
    }

    #[tokio::test]
    async fn a_line_that_the_writer_refuses_is_the_last() {
        let report = "line 2 was not appended: closed\n  nothing after line 2 was appended";
        let expected = (vec![(1, 10)], Err(Error::not_done(report)));
        assert_eq!(pipe("10\nshut\n30\n", 8, |_| Ok(())).await, expected);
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
        let report = "disk full\n  line 2 is at offset 20\n  \
            lines 3 to 4 are consecutive, and the first is at offset 30";
        let expected = (vec![(1, 10)], Err(Error::new(ExitReason::OutcomeUnknown, report)));
        assert_eq!(pipe("10\n20\n30\n31\n", 8, full).await, expected);
    }
}
