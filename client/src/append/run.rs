//! A run: entries that take consecutive offsets, and take others if they lose those.

use std::collections::VecDeque;
use std::mem;
use std::ops::ControlFlow::{self, Break, Continue};
use std::ops::Range;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::future::join_all;
use milonga_protocol::transport::Routes;
use milonga_protocol::wire::{Class, Layout, Load, Refusal};
use tokio::time::Instant;

use super::condition::Condition;
use super::entries::Entries;
use super::part::{self, Part, PartState};
use super::payloads::Payloads;
use super::receipt::{Completion, Outcome, RunReport, Wakeups};
use crate::Error;
use crate::context::CallContext;
use crate::retry::AttemptError;

/// Parts that an ordered run takes offsets for at once. Readers must not tire of waiting for the
/// last, which goes only after all the others.
const ORDERED_PARTS: usize = 8;

/// In what order a run's entries may land.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Order {
    /// Its parts go at once, and one that loses goes again later.
    Any,
    /// One part is in flight, and none lands unless all before it have.
    Given,
}

/// When this is dropped, its callers are told what is known of their entries.
pub(super) struct Run {
    entries: (Entries, Payloads),
    order: Order,
    condition: Option<Condition>,
    /// The entries that need offsets, that have them, and that have ended.
    waiting: VecDeque<Range<usize>>,
    parts: Vec<Part>,
    /// Whether entries on different streams go in different parts, as they do at a limit on streams.
    is_divided: bool,
    outcomes: Vec<(Range<usize>, Outcome)>,
    granted: Option<Instant>,
    taken: OnceLock<Instant>,
    completion: Arc<Completion>,
}

impl Run {
    pub(super) fn new(
        entries: (Entries, Payloads),
        order: Order,
        condition: Option<Condition>,
        completion: Arc<Completion>,
    ) -> Self {
        let waiting = VecDeque::from_iter(Some(0..entries.0.len()));
        let (parts, is_divided, outcomes, granted, taken) = Default::default();
        Self {
            entries,
            order,
            condition,
            waiting,
            parts,
            is_divided,
            outcomes,
            granted,
            taken,
            completion,
        }
    }

    /// Appends the entries, and gives the error of the first that is not known to be done.
    pub(super) async fn append(&mut self, context: &CallContext) -> Result<(), Error> {
        let wait = if self.condition.is_some() { context.hole_timeout } else { Duration::ZERO };
        let mut retries = context.retries(wait);
        let result = loop {
            let routes = retries.routes();
            match retries.run(&routes, self.attempt(&routes, context)).await {
                None => {}
                // The timeout is for a run that gets nowhere, however many parts it has in turn.
                Some(Ok(Continue(()))) => retries = context.retries(wait),
                Some(result) => break result,
            }
        };
        self.end(result.err().unwrap_or(Error::Abandoned));
        self.outcomes.iter().try_for_each(|(_, outcome)| outcome.result(0).map(drop))
    }

    /// Goes on until some entries have their outcome, and breaks once no more will.
    async fn attempt(
        &mut self,
        routes: &Routes,
        context: &CallContext,
    ) -> Result<ControlFlow<()>, AttemptError> {
        let ended = self.outcomes.len();
        loop {
            self.collect();
            let is_stopped = self.order == Order::Given && self.has_failed();
            match (self.parts.is_empty(), self.waiting.front()) {
                _ if is_stopped => return Ok(Break(())),
                (true, None) => return Ok(Break(())),
                _ if self.outcomes.len() > ended => return Ok(Continue(())),
                (true, Some(entries)) => {
                    self.take_offsets(routes, context.class, entries.clone()).await?
                }
                (false, _) => self.send(routes, context).await?,
            }
        }
    }

    fn has_failed(&self) -> bool {
        self.outcomes.iter().any(|(_, outcome)| !matches!(outcome, Outcome::Done(_)))
    }

    /// Makes parts of the first entries that wait, or of some of them.
    async fn take_offsets(
        &mut self,
        routes: &Routes,
        class: Class,
        mut entries: Range<usize>,
    ) -> Result<(), AttemptError> {
        let layout = &routes.layout;
        if let Some(halt) = layout.halt {
            return Err(AttemptError::Halted(halt));
        }
        let sequencer = routes.sequencer.as_ref().ok_or(AttemptError::NoSequencer)?;
        if self.order == Order::Given {
            entries.end = entries.end.min(entries.start + ORDERED_PARTS * longest_part(layout));
        }
        let (streams, tokens) = loop {
            let streams = self.entries.0.streams(entries.clone());
            let load = Load { class, bytes: self.entries.0.stored_bytes(entries.clone(), class) };
            match sequencer
                .tokens_for(load, layout.epoch_id(), entries.len() as u32, &streams)
                .await
            {
                Err(full) if full.is(&Refusal::Full) && self.is_mixed(&entries) => {
                    entries.end = entries.start.midpoint(entries.end);
                }
                tokens => break (streams, tokens?),
            }
        };
        self.waiting[0].start = entries.end;
        self.waiting.pop_front_if(|rest| Range::is_empty(rest));
        (self.granted, self.taken) = (Some(Instant::now()), OnceLock::new());
        self.parts = part::cut(&self.entries, entries, &streams, tokens, layout, self.is_divided);
        Ok(())
    }

    /// Whether some entries are on different streams, so that a limit on streams that stops one
    /// need not stop the others.
    fn is_mixed(&self, entries: &Range<usize>) -> bool {
        self.entries.0.groups(entries.clone()).nth(1).is_some()
    }

    /// Ends at least one part, or fails.
    async fn send(&mut self, routes: &Routes, context: &CallContext) -> Result<(), AttemptError> {
        let (cache, taken) = (context.cache.as_deref(), &self.taken);
        if let (Some(condition), [part]) = (&self.condition, &mut self.parts[..]) {
            condition.check(routes, context, part).await?;
        }
        match (&mut self.parts[..], self.order) {
            ([part], _) => part.advance(routes, cache, taken).await?,
            ([first, later @ ..], Order::Given) => {
                first.advance(routes, cache, taken).await?;
                if !matches!(first.state, PartState::Held) {
                    join_all(later.iter_mut().map(|part| part.forgo(routes))).await;
                }
            }
            (parts, _) => {
                let sent =
                    join_all(parts.iter_mut().map(|part| part.advance(routes, cache, taken)));
                sent.await.into_iter().collect::<Result<(), _>>()?;
            }
        }
        Ok(())
    }

    /// Takes in the parts that have ended.
    fn collect(&mut self) {
        let (mut lost, mut is_broken) = (Vec::<Range<usize>>::new(), false);
        for mut part in mem::take(&mut self.parts) {
            let entries = part.entries.clone();
            if is_broken && self.order == Order::Given {
                part.state = PartState::Lost;
            }
            is_broken |= part.has_ended() && !matches!(part.state, PartState::Held);
            // They all go again at once. Entries in order are halved, since one refusal ends them.
            if let (PartState::OverStreamLimit, Order::Any) = (&part.state, self.order)
                && self.is_mixed(&entries)
            {
                (part.state, self.is_divided) = (PartState::Lost, true);
            }
            match &part.state {
                PartState::Unsent | PartState::Exposed => self.parts.push(part),
                PartState::Held => self.outcomes.push((entries, Outcome::Done(part.id.offset))),
                PartState::Lost => match lost.last_mut() {
                    Some(last) if last.end == entries.start => last.end = entries.end,
                    _ => lost.push(entries),
                },
                PartState::OverStreamLimit if self.is_mixed(&entries) => {
                    let middle = entries.start.midpoint(entries.end);
                    lost.extend([entries.start..middle, middle..entries.end]);
                }
                PartState::OverStreamLimit => {
                    self.outcomes.push((entries, Outcome::NotDone(Error::StreamLimit)));
                }
                PartState::Settled(stamps) => {
                    let mut fates = part.fates(stamps);
                    // A trim may have taken only the first of them. A producer's caller must not hear
                    // that an entry is done when one before it may not be.
                    if let ([(_, Some(unknown @ Outcome::Unknown(..))), ..], Order::Given) =
                        (&fates[..], self.order)
                    {
                        fates = vec![(entries, Some(unknown.clone()))];
                    }
                    // A part is divided only if damage or a trim takes the sole copy of an entry.
                    let may_repeat = self.order == Order::Any || fates.len() == 1;
                    for (entries, outcome) in fates {
                        match outcome {
                            Some(outcome) => self.outcomes.push((entries, outcome)),
                            None if may_repeat => lost.push(entries),
                            None => {
                                let why = "an entry was lost before it had a second copy".into();
                                self.outcomes
                                    .push((entries, Outcome::NotDone(Error::Corrupt(why))));
                            }
                        }
                    }
                }
            }
        }
        lost.into_iter().rev().for_each(|entries| self.waiting.push_front(entries));
    }

    /// Gives up on the entries that have not ended, for this reason.
    pub(super) fn end(&mut self, error: Error) {
        self.collect();
        for part in self.parts.drain(..) {
            let outcome = match part.state {
                PartState::Exposed => Outcome::Unknown(part.id, error.to_string()),
                _ => Outcome::NotDone(error.clone()),
            };
            self.outcomes.push((part.entries, outcome));
        }
        let not_done = |entries| (entries, Outcome::NotDone(error.clone()));
        self.outcomes.extend(self.waiting.drain(..).map(not_done));
    }

    /// Gives its callers their outcomes, once it has ended.
    pub(super) fn report(&mut self) -> Wakeups {
        let ended = Instant::now();
        let granted = self.granted.unwrap_or(ended);
        let steps = [granted, self.taken.get().copied().unwrap_or(granted), ended];
        self.outcomes.sort_unstable_by_key(|(entries, _)| entries.start);
        self.completion.complete(RunReport { outcomes: mem::take(&mut self.outcomes), steps })
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        if !self.parts.is_empty() || !self.waiting.is_empty() {
            self.end(Error::shut_down());
        }
        if !self.outcomes.is_empty() {
            self.report();
        }
    }
}

/// The most entries that a new part can have.
fn longest_part(layout: &Layout) -> usize {
    let striped = layout.extents.last().filter(|extent| extent.chains.len() > 1);
    striped.map_or(u32::MAX, |extent| extent.stripe).min(layout.parts.block) as usize
}
