//! Keeping several pages in flight, though where one ends is known only once it has come.
//!
//! The range is cut into pieces, each as long as the last would have had to be to have the wanted
//! size. The pages of a piece are read in turn, and pieces at the same time.

use std::collections::VecDeque;
use std::ops::Range;

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesOrdered;
use futures_util::{FutureExt, StreamExt};
use milonga_protocol::transport::CallError;
use milonga_protocol::wire::Offset;

use super::Entries;
use super::read::PAGE_BYTES;

const FIRST_SPAN: usize = 64;
/// How many times longer a piece may be than the last. The log's empty ranges can be vast.
const GROWTH: usize = 8;
/// A piece is given up once it is this many times as large as was wanted.
const OVERRUN: usize = 2;

/// How much is read at once.
#[derive(Clone, Copy)]
pub(crate) struct Pace {
    pub(crate) pieces: usize,
    /// In each.
    pub(crate) bytes: usize,
}

impl Pace {
    /// Enough to keep a drive busy. A piece is mostly one page.
    pub(crate) const FULL: Self = Self { pieces: 5, bytes: PAGE_BYTES as usize / 4 * 3 };
}

type Reading<'a, T> = BoxFuture<'a, Result<T, CallError>>;
/// Reads the first page of a range that is not empty.
type ReadPage<'a> = dyn Fn(Range<Offset>) -> Reading<'a, Entries> + Sync + 'a;

/// The pages of a range, in order.
pub(crate) struct ReadAhead<'a> {
    read: &'a ReadPage<'a>,
    /// What no piece has yet.
    rest: Range<Offset>,
    /// The offsets in the next piece.
    span: usize,
    pieces: FuturesOrdered<Reading<'a, (Range<Offset>, Vec<Entries>)>>,
    ready: VecDeque<Entries>,
}

impl<'a> ReadAhead<'a> {
    pub(crate) fn new(range: Range<Offset>, read: &'a ReadPage<'a>) -> Self {
        let (pieces, ready) = Default::default();
        Self { read, rest: range, span: FIRST_SPAN, pieces, ready }
    }

    /// The next page, or none at the end. Nothing is lost if the call is dropped.
    pub(crate) async fn next(&mut self, pace: Pace) -> Result<Option<Entries>, CallError> {
        if self.ready.is_empty() {
            while self.pieces.len() < pace.pieces && !self.rest.is_empty() {
                self.begin_piece(pace.bytes * OVERRUN);
            }
            if let Some((piece, pages)) = self.pieces.next().await.transpose()? {
                self.learn(piece, &pages, pace);
                self.ready = pages.into();
            }
        }
        Ok(self.ready.pop_front())
    }

    fn begin_piece(&mut self, most: usize) {
        let Range { start, end } = self.rest;
        let (piece, read) = (start..start.plus(self.span.min(end.since(start))), self.read);
        self.rest.start = piece.end;
        let reading = async move {
            let (mut rest, mut pages, mut cost) = (piece.clone(), Vec::new(), 0);
            while !rest.is_empty() && cost < most {
                let page = read(rest.clone()).await?;
                (rest.start, cost) = (page.end, cost + page.cost);
                pages.push(page);
            }
            Ok((piece, pages))
        };
        self.pieces.push_back(reading.boxed());
    }

    fn learn(&mut self, piece: Range<Offset>, pages: &[Entries], pace: Pace) {
        let end = pages.last().map_or(piece.end, |last| last.end);
        if end < piece.end {
            // The later pieces were cut by the same wrong guess.
            (self.rest.start, self.pieces) = (end, FuturesOrdered::new());
        }
        let cost = pages.iter().map(|page| page.cost).sum::<usize>().max(pace.bytes / GROWTH);
        let span = end.since(piece.start) as u128 * pace.bytes as u128 / cost as u128;
        self.span = usize::try_from(span).unwrap_or(usize::MAX).max(1);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
    use std::time::Duration;

    use tokio::time::{Instant, sleep};

    use super::*;

    /// As after a restore: entries of 4 KiB, a vast empty range, and more of them.
    #[tokio::test(start_paused = true)]
    async fn each_page_comes_once_and_in_order_while_several_are_in_flight() {
        const ENTRIES: u64 = 200_000;
        const LEAP: u64 = 1 << 40;
        const PAGE: u64 = PAGE_BYTES as u64 / 4096;
        let below = |at: Offset| at.0.min(ENTRIES) + at.0.saturating_sub(LEAP);
        let calls = AtomicUsize::new(0);
        let read = |range: Range<Offset>| {
            calls.fetch_add(1, Relaxed);
            let is_empty = (ENTRIES..LEAP).contains(&range.start.0);
            let end = Offset(if is_empty { LEAP } else { range.start.0 } + PAGE).min(range.end);
            let cost = (below(end) - below(range.start)) as usize * 4096;
            let page = Entries { unreadable: vec![range.start], end, cost, ..Entries::default() };
            sleep(Duration::from_millis(1)).map(|()| Ok(page)).boxed()
        };
        let (began, end) = (Instant::now(), Offset(LEAP + ENTRIES));
        let (mut pages, mut next) = (ReadAhead::new(Offset(0)..end, &read), Offset(0));
        while let Some(page) = pages.next(Pace::FULL).await.unwrap() {
            assert_eq!(page.unreadable, [next]);
            next = page.end;
        }
        assert_eq!(next, end);
        let in_turn = (2 * ENTRIES / PAGE) as usize;
        assert!(calls.load(Relaxed) < 2 * in_turn, "{calls:?} calls");
        assert!(
            began.elapsed() < Duration::from_millis(in_turn as u64 / 3),
            "{:?}",
            began.elapsed()
        );
    }
}
