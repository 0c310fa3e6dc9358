//! An append: token, head, then the rest of the chain, exactly once.

use std::time::Duration;

use bytes::Bytes;
use milonga_protocol::transport::Routes;
use milonga_protocol::wire::limits::{MAX_PAYLOAD, MAX_STREAMS};
use milonga_protocol::wire::{Entry, Offset, Rights, Stamp, StreamId, Streams, WriteMode};

use crate::Error;
use crate::context::CallContext;
use crate::retry::AttemptError;
use crate::stopwatch::{AppendStep, Stopwatch};

/// An offset that the append was granted, and the entry made for it.
struct Token {
    offset: Offset,
    entry: Entry,
    /// Whether a head may hold the entry. While it may, the append takes no other token.
    exposed: bool,
}

pub(crate) struct PendingAppend<'a> {
    context: &'a CallContext,
    streams: Streams,
    payload: Bytes,
    token: Option<Token>,
}

impl<'a> PendingAppend<'a> {
    pub(crate) fn new(
        context: &'a CallContext,
        streams: &[StreamId],
        payload: Bytes,
    ) -> Result<Self, Error> {
        context.require(Rights::Write)?;
        if payload.len() > MAX_PAYLOAD {
            return Err(Error::TooLarge(payload.len()));
        }
        let mut streams = Streams::from_slice(streams);
        streams.sort_unstable();
        streams.dedup();
        if streams.len() > MAX_STREAMS {
            return Err(Error::TooManyStreams(streams.len()));
        }
        Ok(Self { context, streams, payload, token: None })
    }

    pub(crate) async fn run(mut self, watch: &mut Stopwatch) -> Result<Offset, Error> {
        let mut retries = self.context.retries(Duration::ZERO);
        watch.start(retries.began);
        loop {
            let routes = retries.routes();
            if let Some(result) = retries.run(&routes, self.attempt(&routes, watch)).await {
                return result.map_err(|error| match self.token {
                    Some(Token { offset, exposed: true, .. }) => error.unknown_at(offset),
                    _ => error,
                });
            }
        }
    }

    async fn attempt(
        &mut self,
        routes: &Routes,
        watch: &mut Stopwatch,
    ) -> Result<Offset, AttemptError> {
        loop {
            let token = match &mut self.token {
                Some(token) => token,
                none => none.insert(Token::take(routes, &self.streams, &self.payload).await?),
            };
            let is_current = token.entry.stamp == Stamp::Data(routes.layout.epoch);
            let cache = self.context.cache.as_ref().filter(|_| is_current);
            let expected = cache.map(|cache| cache.expect(token.offset, &token.entry));
            let landed = if is_current {
                token.write(routes, watch).await?
            } else {
                token.settle(routes).await?
            };
            if landed {
                if let Some(expected) = expected {
                    expected.landed(&token.entry);
                }
                return Ok(token.offset);
            }
            self.token = None;
            watch.enter(AppendStep::Token);
        }
    }
}

impl Token {
    async fn take(
        routes: &Routes,
        streams: &[StreamId],
        payload: &Bytes,
    ) -> Result<Self, AttemptError> {
        if let Some(halt) = routes.layout.halt {
            return Err(AttemptError::Halted(halt));
        }
        let (epoch, sequencer) = (routes.layout.epoch, routes.sequencer.as_ref());
        let sequencer = sequencer.ok_or(AttemptError::NoSequencer)?;
        let (offset, pointers) = sequencer.tokens(routes.layout.epoch_id(), 1, streams).await?;
        let links: Vec<_> = streams.iter().copied().zip(pointers).collect();
        Ok(Self {
            offset,
            entry: Entry::data(offset, epoch, &links, payload.clone()),
            exposed: false,
        })
    }

    /// Writes the entry in the epoch that granted it, and says whether it won the offset.
    async fn write(
        &mut self,
        routes: &Routes,
        watch: &mut Stopwatch,
    ) -> Result<bool, AttemptError> {
        let Some(chain) = routes.chain(self.offset) else { return self.trimmed() };
        let was_exposed = std::mem::replace(&mut self.exposed, true);
        watch.enter(AppendStep::Head);
        let settled = match chain.head().write(self.offset, WriteMode::Propose, &self.entry).await {
            Ok(Some(stamp)) if stamp == self.entry.stamp => {
                watch.enter(AppendStep::Tail);
                chain.relay(self.offset, &self.entry).await?
            }
            Ok(Some(other)) => Some(other),
            Ok(None) => {
                self.exposed = was_exposed;
                None
            }
            Err(error) => {
                self.exposed = was_exposed || error.may_have_run();
                return Err(error.into());
            }
        };
        settled.map_or_else(|| self.trimmed(), |stamp| Ok(stamp == self.entry.stamp))
    }

    /// Finds out whether an entry from an earlier epoch landed. It is never written afresh.
    async fn settle(&self, routes: &Routes) -> Result<bool, AttemptError> {
        // The base is above everything that any unit of this layout held when it was sealed.
        if !self.exposed || self.offset >= routes.layout.base {
            return Ok(false);
        }
        let Some(chain) = routes.chain(self.offset) else { return self.trimmed() };
        match chain.fill(self.offset).await? {
            Some(entry) => Ok(entry.stamp == self.entry.stamp),
            None => self.trimmed(),
        }
    }

    fn trimmed(&self) -> Result<bool, AttemptError> {
        if !self.exposed {
            return Ok(false);
        }
        let cause = "the offset was trimmed during the append".into();
        Err(Error::OutcomeUnknown { offset: self.offset, cause }.into())
    }
}
