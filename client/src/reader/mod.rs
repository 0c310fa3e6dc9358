//! Reading the log or a stream in order.

mod fetch;
mod index;
mod log;
mod long_poll;
mod page;
mod pass;
mod stream;

use std::collections::VecDeque;
use std::task::Poll;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, OptionFuture};
use milonga_protocol::transport::Routes;
use milonga_protocol::wire::{Epoch, Offset, StreamId};

use self::long_poll::FOLLOW_WAIT;
pub use self::page::Entry;
use self::pass::{Pass, ReadPosition};
use crate::Error;
use crate::context::CallContext;
use crate::retry::AttemptError;

/// Gives the entries of the log or of one stream, in log order. It reads ahead, skips junk, and
/// fills the holes that dead writers left.
///
/// Its futures can be dropped, and it can be used after an error, without missing an entry.
#[derive(Debug)]
pub struct Reader {
    context: CallContext,
    cursor: ReadAhead,
}

#[derive(Debug)]
struct ReadAhead {
    stream: Option<StreamId>,
    position: ReadPosition,
    pass: Option<Pass>,
    ready: VecDeque<Entry>,
    /// The epoch of the last pass that was finished, and where it ended.
    caught_up: Option<(Epoch, Offset)>,
    /// Whether the reader is still looking for the oldest entry, so that a trim only moves it on.
    seeking: bool,
}

impl Reader {
    pub(crate) fn new(
        context: CallContext,
        stream: Option<StreamId>,
        from: Option<Offset>,
    ) -> Self {
        let position = ReadPosition::at(from.unwrap_or_default());
        let cursor = ReadAhead {
            stream,
            position,
            pass: None,
            ready: VecDeque::new(),
            caught_up: None,
            seeking: from.is_none(),
        };
        Self { context, cursor }
    }

    /// The next entry, or none at the tail. This is the papers' `readnext`.
    ///
    /// The tail is checked by the first call, and again by the first after each `None`. So a loop
    /// over this ends however busy the log is, and sees every append that returned before it began.
    pub async fn next(&mut self) -> Result<Option<Entry>, Error> {
        self.read(Duration::ZERO).await
    }

    /// The next entry, waiting for one to be appended if need be. It does not poll.
    pub async fn follow(&mut self) -> Result<Entry, Error> {
        let mut was_empty = false;
        loop {
            if let Some(entry) = self.read(FOLLOW_WAIT).await? {
                return Ok(entry);
            }
            // The first may only have ended a pass. The second may have been refused its wait.
            if std::mem::replace(&mut was_empty, true) {
                self.readable().await;
            }
        }
    }

    /// Ends when the reader may have more to give than when [`Reader::next`] last returned none,
    /// and at once if it never has. It may end early.
    ///
    /// It does not borrow the reader, so one can stay in flight across calls to `next`, in a loop
    /// that also waits for something else.
    pub fn readable(&self) -> impl Future<Output = ()> + Send + use<> {
        let wait = |(epoch, from)| {
            long_poll::wait(self.context.clone(), self.cursor.stream, epoch, from).boxed()
        };
        OptionFuture::from(self.cursor.caught_up.map(wait)).map(drop)
    }

    async fn read(&mut self, wait: Duration) -> Result<Option<Entry>, Error> {
        match self.cursor.take() {
            Poll::Ready(entry) => Ok(entry),
            Poll::Pending => self.refill(wait).await,
        }
    }

    /// Asks the cluster until there is an entry, or the pass is over.
    fn refill(&mut self, wait: Duration) -> BoxFuture<'_, Result<Option<Entry>, Error>> {
        let Self { context, cursor } = self;
        async move {
            let mut retries = None;
            loop {
                let tries =
                    retries.get_or_insert_with(|| context.retries(wait + context.hole_timeout));
                let routes = tries.routes();
                match tries.run(&routes, cursor.advance(&routes, wait, context)).await {
                    None => {}
                    Some(Ok(())) => retries = None,
                    Some(Err(Error::Trimmed { below })) if cursor.seeking => {
                        cursor.position = ReadPosition::at(below);
                    }
                    Some(Err(error)) => return Err(error),
                }
                if let Poll::Ready(entry) = cursor.take() {
                    return Ok(entry);
                }
            }
        }
        .boxed()
    }
}

impl ReadAhead {
    /// The next entry that has been read, or none if that ends the pass.
    fn take(&mut self) -> Poll<Option<Entry>> {
        if let Some(entry) = self.ready.pop_front() {
            return Poll::Ready(Some(entry));
        }
        let next = self.position.next();
        let Some(pass) = self.pass.take_if(|pass| next >= pass.tail) else { return Poll::Pending };
        self.caught_up = Some((pass.epoch, next));
        Poll::Ready(None)
    }

    /// Checks the tail or reads a page. The cursor changes only between awaits.
    async fn advance(
        &mut self,
        routes: &Routes,
        wait: Duration,
        context: &CallContext,
    ) -> Result<(), AttemptError> {
        self.position.enter(&routes.layout);
        let from = self.position.next();
        if from < routes.layout.start() {
            return Err(Error::Trimmed { below: routes.layout.start() }.into());
        }
        let Some(pass) = self.pass.as_mut().filter(|pass| pass.epoch == routes.layout.epoch) else {
            // A pass that an epoch cut short must not now wait for more.
            let wait = if self.pass.is_some() || from < routes.layout.base {
                Duration::ZERO
            } else {
                wait
            };
            self.pass = Some(Pass::begin(routes, self.stream, from, wait, context).await?);
            return Ok(());
        };
        let page = match self.stream {
            Some(stream) => {
                stream::page(routes, pass, stream, from, self.position.is_new()).await?
            }
            None => log::page(routes, pass, from).await?,
        };
        self.position.advance(&routes.layout, &page);
        self.seeking &= page.entries.is_empty();
        self.ready.extend(page.entries);
        Ok(())
    }
}
