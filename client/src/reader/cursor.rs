//! A reader's way from page to page, through passes, epochs and trims.

use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, OptionFuture};
use milonga_protocol::transport::Routes;
use milonga_protocol::wire::{Epoch, Offset, StreamId};

use super::entry::Entry;
use super::forgotten::rule_out_trim;
use super::long_poll::{self, FOLLOW_WAIT};
use super::page::page;
use super::pass::{Pass, ReadPosition};
use super::survey::Window;
use crate::Error;
use crate::context::CallContext;
use crate::retry::AttemptError;

/// It changes only between awaits, and passes an entry only as it gives it.
#[derive(Clone, Debug)]
pub(super) struct Cursor {
    context: CallContext,
    stream: Option<StreamId>,
    position: ReadPosition,
    pass: Option<Pass>,
    window: Window,
    /// The epoch of the last pass that was finished, and where it ended.
    caught_up: Option<(Epoch, Offset)>,
    /// Whether the reader is still looking for the oldest entry, so that a trim only moves it on.
    seeking: bool,
    /// Whether it must be told of a trim that units may have forgotten.
    pub(super) heeds_forgotten: bool,
}

impl Cursor {
    pub(super) fn new(
        context: CallContext,
        stream: Option<StreamId>,
        from: Option<Offset>,
    ) -> Self {
        let (position, seeking) = (ReadPosition::at(from.unwrap_or_default()), from.is_none());
        let (pass, window, caught_up) = Default::default();
        Self { context, stream, position, pass, window, caught_up, seeking, heeds_forgotten: true }
    }

    /// The next entries. There are none only if the pass is over, and it does not `follow`.
    pub(super) fn read(&mut self, follow: bool) -> BoxFuture<'_, Result<Vec<Entry>, Error>> {
        async move {
            if self.stream == Some(StreamId::NONE) {
                return Err(Error::NoStream);
            }
            let mut was_empty = false;
            loop {
                let entries =
                    self.read_in_pass(if follow { FOLLOW_WAIT } else { Duration::ZERO }).await?;
                if !entries.is_empty() || !follow {
                    return Ok(entries);
                }
                // The first may only have ended a pass. The second may have been refused its wait.
                if std::mem::replace(&mut was_empty, true) {
                    self.readable().await;
                }
            }
        }
        .boxed()
    }

    /// See [`Reader::stop_after_own`](super::Reader::stop_after_own).
    pub(super) fn stop_after_own(&mut self, offset: Offset) -> bool {
        let has_landed = self.context.cache.as_ref().is_some_and(|cache| cache.has_landed(offset));
        if self.pass.is_some() || !has_landed {
            return false;
        }
        // It is settled, so every offset below it has been granted, whatever the epoch.
        let (layout, end) = (&self.context.routes().layout, offset.next());
        self.position.enter(layout);
        self.pass =
            (self.position.next() < end).then(|| Pass::new(layout, end, end, &self.context));
        self.pass.is_some()
    }

    pub(super) fn readable(&self) -> impl Future<Output = ()> + Send + use<> {
        let wait =
            |(epoch, from)| long_poll::wait(self.context.clone(), self.stream, epoch, from).boxed();
        OptionFuture::from(self.caught_up.map(wait)).map(drop)
    }

    /// Asks the cluster until there are entries, or the pass is over.
    async fn read_in_pass(&mut self, wait: Duration) -> Result<Vec<Entry>, Error> {
        let (context, mut retries) = (self.context.clone(), None);
        loop {
            let next = self.position.next();
            if let Some(pass) = self.pass.take_if(|pass| next >= pass.tail) {
                self.caught_up = Some((pass.epoch, next));
                return Ok(Vec::new());
            }
            let tries = retries.get_or_insert_with(|| context.retries(wait + context.hole_timeout));
            let routes = tries.routes();
            match tries.run(&routes, self.advance(&routes, wait)).await {
                None => {}
                Some(Ok(entries)) if entries.is_empty() => retries = None,
                Some(Err(Error::Trimmed { below })) if self.seeking => {
                    self.position = ReadPosition::at(below);
                }
                Some(result) => return result,
            }
        }
    }

    /// Checks the tail or reads a page.
    async fn advance(
        &mut self,
        routes: &Routes,
        wait: Duration,
    ) -> Result<Vec<Entry>, AttemptError> {
        self.position.enter(&routes.layout);
        let from = self.position.next();
        if from < routes.layout.start() {
            return Err(Error::Trimmed { below: routes.layout.start() }.into());
        }
        let Some(pass) = self.pass.as_ref().filter(|pass| pass.epoch == routes.layout.epoch) else {
            // A pass that an epoch cut short must not now wait for more.
            let wait = if self.pass.is_some() || from < routes.layout.base {
                Duration::ZERO
            } else {
                wait
            };
            self.pass = Some(Pass::begin(routes, self.stream, from, wait, &self.context).await?);
            return Ok(Vec::new());
        };
        let is_new = self.position.is_new();
        let page = page(routes, pass, self.stream, from, is_new, &mut self.window).await?;
        let must_know = page.may_be_overtaken && self.heeds_forgotten && !self.seeking;
        if let Some(stream) = self.stream.filter(|_| must_know) {
            rule_out_trim(&self.context, routes, stream, from).await?;
        }
        self.position.advance(&routes.layout, &page);
        self.seeking &= page.entries.is_empty();
        Ok(page.entries)
    }
}
