//! Appending only if a stream's last entry is the one expected.
//!
//! The writer takes its offset first, and then reads the stream up to there, as any reader would.
//! So whatever could come between the expected entry and its own is settled before it writes.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use milonga_protocol::transport::Routes;
use milonga_protocol::wire::{Offset, Rights, StreamId};

use super::entries::{Entries, StreamSet};
use super::part::{Part, PartState};
use super::receipt::{Completion, Receipt};
use super::run::{Order, Run};
use crate::context::CallContext;
use crate::reader::{Pass, Window, page, rule_out_trim};
use crate::retry::AttemptError;
use crate::{Error, Reader, tail};

pub(super) struct Condition {
    stream: StreamId,
    last: Option<Offset>,
}

impl Condition {
    /// Judges a part that is about to be sent. If that loses, its offset is filled, and this fails
    /// with an entry that the stream has in place of the one expected, if it has any.
    pub(super) fn check<'a>(
        &'a self,
        routes: &'a Routes,
        context: &'a CallContext,
        part: &'a mut Part,
    ) -> BoxFuture<'a, Result<(), AttemptError>> {
        async move {
            if !matches!(part.state, PartState::Unsent) || part.id.epoch != routes.layout.epoch_id()
            {
                return Ok(());
            }
            let judged = self.judge(routes, context, part).await;
            if let Err(AttemptError::Final(_)) = judged {
                part.forgo(routes).await;
            }
            judged
        }
        .boxed()
    }

    async fn judge(
        &self,
        routes: &Routes,
        context: &CallContext,
        part: &Part,
    ) -> Result<(), AttemptError> {
        let clear_from = part.backpointer(self.stream).unwrap_or(part.id.offset);
        let pass = Pass::new(&routes.layout, part.id.offset, clear_from, context);
        let (mut from, mut expected) = (self.last.unwrap_or_default(), self.last);
        let (mut window, mut is_new) = (Window::default(), true);
        while from < pass.tail {
            match page(routes, &pass, Some(self.stream), from, is_new, &mut window).await {
                Ok(page) => {
                    if page.may_be_overtaken && self.last.is_some() {
                        rule_out_trim(context, routes, self.stream, from).await?;
                    }
                    let mut offsets = page.entries.iter().map(|entry| entry.offset);
                    if let Some(other) = offsets.rfind(|offset| Some(*offset) != self.last) {
                        return Err(Error::ConditionFailed { last: Some(other) }.into());
                    }
                    expected = expected.filter(|_| page.entries.is_empty());
                    (from, is_new) = (page.end, false);
                }
                // A stream whose entries have all been trimmed has none.
                Err(AttemptError::Final(Error::Trimmed { below })) if self.last.is_none() => {
                    from = below;
                }
                Err(error) => return Err(error),
            }
        }
        if expected.is_none() {
            return Ok(());
        }
        // A deposed sequencer may have granted the offset, and a later epoch the expected entry.
        tail::check(routes).await?;
        Err(Error::ConditionFailed { last: None }.into())
    }
}

/// Appends to `stream` and `others`, if the last entry of `stream` is at `last`.
pub(crate) fn append_after<'a>(
    context: &'a CallContext,
    stream: StreamId,
    last: Option<Offset>,
    others: &'a [StreamId],
    payload: Bytes,
) -> BoxFuture<'a, Result<Offset, Error>> {
    async move {
        context.require(Rights::Write)?;
        let streams = StreamSet::new(&[&[stream], others].concat())?;
        streams.cost(&payload)?;
        let (entries, completion) =
            (Entries::of_one(&streams, payload), Arc::<Completion>::default());
        let condition = Some(Condition { stream, last });
        let mut run = Run::new(entries, Order::Any, condition, completion.clone());
        let _ = run.append(context).await;
        drop(run);
        match Receipt::new(completion, 0).await {
            Err(Error::ConditionFailed { last: seen }) => {
                Err(Error::ConditionFailed { last: last_entry(context, stream, seen).await? })
            }
            result => result,
        }
    }
    .boxed()
}

/// A stream's last entry. It reads as little as it can, given that one was `seen`.
async fn last_entry(
    context: &CallContext,
    stream: StreamId,
    seen: Option<Offset>,
) -> Result<Option<Offset>, Error> {
    let granted = tail::last_granted(context, stream).await?;
    for from in [granted, seen].into_iter().flatten().map(Some).chain([None]) {
        let (mut reader, mut last) = (Reader::new(context.clone(), Some(stream), from), None);
        loop {
            match reader.next_many().await.as_deref() {
                Ok([.., entry]) => last = Some(entry.offset),
                Ok([]) if last.is_some() => return Ok(last),
                Ok([]) => break,
                Err(&Error::Trimmed { below }) => {
                    (reader, last) =
                        (Reader::new(context.clone(), Some(stream), Some(below)), None);
                }
                Err(error) => return Err(error.clone()),
            }
        }
    }
    Ok(None)
}
