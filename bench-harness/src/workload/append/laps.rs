//! One caller's appends, in *laps* of several calls.
//!
//! The appender's allowance and history are shared by all callers, and at millions of calls a
//! second they would be much of what is measured. So they count laps. One entry of each is
//! remembered for the check, and no trim overtakes a lap until all its calls have ended.

use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use milonga_client::{Offset, StreamId};

use crate::workload::appender::CheckedAppender;
use crate::workload::history::AppendStatus;

/// A prime, so that one caller goes through all the streams.
const STREAM_STRIDE: u64 = 7919;

pub(super) struct Laps {
    appender: Arc<CheckedAppender>,
    calls: usize,
    batch: usize,
    /// The call that began last.
    last: Option<LapCall>,
    /// The lap of which some calls have ended, and what has become of its remembered entry.
    ending: Option<(u64, AppendStatus)>,
    /// One past the highest offset that was acknowledged.
    end: Offset,
}

/// A call's place.
#[derive(Clone, Copy)]
pub(super) struct LapCall {
    /// The lap's number in the history.
    lap: u64,
    nth: usize,
}

impl LapCall {
    pub(super) fn is_first(self) -> bool {
        self.nth == 0
    }
}

impl Laps {
    /// Of so many `calls`, each of which appends `batch` entries.
    pub(super) fn new(appender: Arc<CheckedAppender>, calls: usize, batch: usize) -> Self {
        Self { appender, calls, batch, last: None, ending: None, end: Offset(0) }
    }

    /// Begins a call, once there is room for its lap. Dropping the future begins none.
    pub(super) async fn begin(&mut self) -> LapCall {
        let call = match self.last {
            Some(LapCall { lap, nth }) if nth + 1 < self.calls => LapCall { lap, nth: nth + 1 },
            _ => {
                self.appender.spend().await;
                LapCall { lap: self.appender.history().begin(), nth: 0 }
            }
        };
        *self.last.insert(call)
    }

    /// The stream of a call's entries, if there are any streams. Callers that are in step have
    /// consecutive laps, so their calls go to as many streams as they can.
    pub(super) fn streams(&self, call: LapCall) -> &[StreamId] {
        self.appender.stream_of(call.lap + call.nth as u64 * STREAM_STRIDE)
    }

    /// The payload of the call's entry at `place`.
    pub(super) fn payload(&self, call: LapCall, place: usize) -> Bytes {
        self.appender.payloads.get(match self.is_remembered(call, place) {
            true => call.lap,
            false => {
                (call.lap * self.calls as u64 + call.nth as u64) * self.batch as u64 + place as u64
            }
        })
    }

    /// Takes the offset of each of a call's entries, or none if any failed. Calls end in order.
    pub(super) fn end(&mut self, call: LapCall, offsets: Option<&[Offset]>) {
        let (_, mut status) = self.ending.unwrap_or((call.lap, AppendStatus::NotDone));
        match offsets {
            Some(offsets) => {
                for (place, &offset) in offsets.iter().enumerate() {
                    self.end = self.end.max(offset.next());
                    if self.is_remembered(call, place) {
                        status = AppendStatus::Acknowledged(offset);
                    }
                }
            }
            None => status = AppendStatus::NotDone,
        }
        self.ending = Some((call.lap, status));
        if call.nth + 1 == self.calls {
            self.settle();
        }
    }

    fn settle(&mut self) {
        if let Some((lap, status)) = self.ending.take() {
            let mut history = self.appender.history();
            history.settle(lap, status, Instant::now());
            history.end = history.end.max(self.end);
        }
    }

    /// The place varies, so that the check covers every part of a batch.
    fn is_remembered(&self, call: LapCall, place: usize) -> bool {
        call.is_first() && place as u64 == call.lap % self.batch as u64
    }
}

/// The end of a run cuts the last lap short.
impl Drop for Laps {
    fn drop(&mut self) {
        self.settle();
    }
}
