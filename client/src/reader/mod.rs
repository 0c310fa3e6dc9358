//! Reading the log or a stream in order.

mod fetch;
mod index;
mod log;
mod news;
mod pass;
mod stream;

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;
use milonga_protocol::transport::View;
use milonga_protocol::wire::{Epoch, Offset, StreamId};

use self::pass::{Pass, Position};
use crate::retry::Setback;
use crate::{Client, Error};

/// How long one request for news waits at the sequencer.
const FOLLOW_WAIT: Duration = Duration::from_secs(5);

/// An entry, as a [`Reader`] gives it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Entry {
    /// Where it is in the log.
    pub offset: Offset,
    /// What was appended.
    pub payload: Bytes,
}

/// All the entries from a reader's position up to `end`.
struct Page {
    entries: Vec<Entry>,
    end: Offset,
}

/// Gives the entries of the log or of one stream, in log order. It reads ahead, skips junk, and
/// fills the holes that dead writers left.
///
/// Its futures can be dropped, and it can be used after an error, without missing an entry.
#[derive(Debug)]
pub struct Reader {
    client: Client,
    cursor: Cursor,
}

#[derive(Debug)]
struct Cursor {
    stream: Option<StreamId>,
    position: Position,
    pass: Option<Pass>,
    ready: VecDeque<Entry>,
    /// The epoch of the last pass that was finished, and where it ended.
    caught_up: Option<(Epoch, Offset)>,
    /// Whether the reader is still looking for the oldest entry, so that a trim only moves it on.
    seeking: bool,
}

impl Reader {
    pub(crate) fn new(client: Client, stream: Option<StreamId>, from: Option<Offset>) -> Self {
        let position = Position::at(from.unwrap_or_default());
        let cursor = Cursor {
            stream,
            position,
            pass: None,
            ready: VecDeque::new(),
            caught_up: None,
            seeking: from.is_none(),
        };
        Self { client, cursor }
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
                self.news().await;
            }
        }
    }

    /// Ends when the reader may have more to give than when [`Reader::next`] last returned none.
    /// It does not borrow the reader, so it can stay in flight across calls to `next`. For
    /// `milonga-runtime`: this is not part of the stable interface.
    #[doc(hidden)]
    pub fn news(&self) -> impl Future<Output = ()> + Send + use<> {
        let (client, stream) = (self.client.clone(), self.cursor.stream);
        let caught_up = self.cursor.caught_up;
        async move {
            if let Some((epoch, from)) = caught_up {
                news::wait(client, stream, epoch, from).await;
            }
        }
    }

    async fn read(&mut self, wait: Duration) -> Result<Option<Entry>, Error> {
        let Self { client, cursor } = self;
        let mut attempts = None;
        loop {
            if let Some(entry) = cursor.ready.pop_front() {
                return Ok(Some(entry));
            }
            if let Some(pass) = cursor.pass.take_if(|pass| cursor.position.next() >= pass.tail) {
                cursor.caught_up = Some((pass.epoch, cursor.position.next()));
                return Ok(None);
            }
            let tries = attempts.get_or_insert_with(|| client.attempts(wait + client.hole_timeout));
            let view = tries.view();
            match tries.run(&view, cursor.advance(&view, wait, client)).await {
                None => {}
                Some(Ok(())) => attempts = None,
                Some(Err(Error::Trimmed { below })) if cursor.seeking => {
                    cursor.position = Position::at(below);
                }
                Some(Err(error)) => return Err(error),
            }
        }
    }
}

impl Cursor {
    /// Checks the tail or reads a page. The cursor changes only between awaits.
    async fn advance(
        &mut self,
        view: &View,
        wait: Duration,
        client: &Client,
    ) -> Result<(), Setback> {
        self.position.enter(&view.layout);
        let from = self.position.next();
        if from < view.layout.start() {
            return Err(Error::Trimmed { below: view.layout.start() }.into());
        }
        let Some(pass) = self.pass.as_mut().filter(|pass| pass.epoch == view.layout.epoch) else {
            // A pass that an epoch cut short must not now wait for news.
            let wait =
                if self.pass.is_some() || from < view.layout.base { Duration::ZERO } else { wait };
            self.pass = Some(Pass::begin(view, self.stream, from, wait, client).await?);
            return Ok(());
        };
        let page = match self.stream {
            Some(stream) => stream::page(view, pass, stream, from, self.position.is_new()).await?,
            None => log::page(view, pass, from).await?,
        };
        self.position.advance(&view.layout, &page);
        self.seeking &= page.entries.is_empty();
        self.ready.extend(page.entries);
        Ok(())
    }
}
