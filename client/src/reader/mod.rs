//! Reading the log or a stream in order.

mod cursor;
mod entry;
mod fetch;
mod forgotten;
mod long_poll;
mod page;
mod pass;
mod seek;
mod survey;

use std::collections::VecDeque;
use std::fmt;
use std::pin::Pin;
use std::sync::{Mutex, PoisonError};
use std::task::{Context, Poll, ready};

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, Stream};
use milonga_protocol::wire::{Offset, StreamId};

use self::cursor::Cursor;
pub use self::entry::Entry;
pub(crate) use self::forgotten::rule_out_trim;
pub(crate) use self::page::page;
pub(crate) use self::pass::Pass;
pub(crate) use self::seek::offset_at;
pub(crate) use self::survey::Window;
use crate::Error;
use crate::context::CallContext;

/// Gives the entries of the log or of one stream, in log order. It reads ahead, skips junk, and
/// fills the holes that dead writers left.
///
/// Its futures can be dropped, and it can be used after an error, without missing an entry.
///
/// It is also a [`Stream`], which ends at the tail unless it is [following](Reader::following),
/// and after an error.
pub struct Reader {
    cursor: Cursor,
    ready: VecDeque<Entry>,
    is_following: bool,
    /// Never locked: it only lets a reader be shared between threads.
    polled: Mutex<Polled>,
}

/// What a reader is doing as a [`Stream`].
#[derive(Default)]
enum Polled {
    #[default]
    Idle,
    /// It works on a copy of the cursor, so it can be dropped at any time.
    Reading(BoxFuture<'static, (Cursor, Result<Vec<Entry>, Error>)>),
    Failed,
}

impl fmt::Debug for Reader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reader").field("cursor", &self.cursor).finish_non_exhaustive()
    }
}

impl Reader {
    pub(crate) fn new(
        context: CallContext,
        stream: Option<StreamId>,
        from: Option<Offset>,
    ) -> Self {
        let (cursor, polled) = (Cursor::new(context, stream, from), Mutex::default());
        Self { cursor, ready: VecDeque::new(), is_following: false, polled }
    }

    /// Has it fail only for a mark that units still have, and not for one that they may have had.
    pub(crate) fn by_known_marks(mut self) -> Self {
        self.cursor.heeds_forgotten = false;
        self
    }

    /// The next entry, or none at the tail. This is the papers' `readnext`.
    ///
    /// The tail is checked by the first call, and again by the first after each `None`. So a loop
    /// over this ends however busy the log is, and sees every append that returned before it began.
    pub async fn next(&mut self) -> Result<Option<Entry>, Error> {
        Ok(self.refill(false).await?.pop_front())
    }

    /// The next entries, up to a few MiB of them, or none at the tail, as for [`Reader::next`].
    pub async fn next_many(&mut self) -> Result<Vec<Entry>, Error> {
        Ok(std::mem::take(self.refill(false).await?).into())
    }

    /// The next entry, waiting for one to be appended if need be. It does not poll.
    pub async fn follow(&mut self) -> Result<Entry, Error> {
        Ok(self.refill(true).await?.pop_front().expect("a follower waits for an entry"))
    }

    /// The next entries, waiting for at least one.
    pub async fn follow_many(&mut self) -> Result<Vec<Entry>, Error> {
        Ok(std::mem::take(self.refill(true).await?).into())
    }

    /// Makes it a [`Stream`] that waits at the tail for more, as [`Reader::follow`] does.
    #[must_use]
    pub fn following(self) -> Self {
        Self { is_following: true, polled: Mutex::default(), ..self }
    }

    /// Ends when the reader may have more to give than when [`Reader::next`] last returned none,
    /// and at once if it never has. It may end early.
    ///
    /// It does not borrow the reader, so one can stay in flight across calls to `next`, in a loop
    /// that also waits for something else.
    pub fn readable(&self) -> impl Future<Output = ()> + Send + use<> {
        self.cursor.readable()
    }

    /// Has [`Reader::next`] read up to an entry that this client has just appended, in place of a
    /// tail that it would have to ask for. If the stream's entries since the last are all this
    /// client's, it then asks no server anything.
    ///
    /// It says false and does nothing unless the [append cache](crate::Client::with_append_cache)
    /// has that entry, the reader has not passed it, and `next` last gave none.
    pub fn stop_after_own(&mut self, offset: Offset) -> bool {
        self.ready.is_empty() && self.cursor.stop_after_own(offset)
    }

    async fn refill(&mut self, follow: bool) -> Result<&mut VecDeque<Entry>, Error> {
        if self.ready.is_empty() {
            self.polled = Mutex::default();
            self.ready = self.cursor.read(follow).await?.into();
        }
        Ok(&mut self.ready)
    }
}

impl Stream for Reader {
    type Item = Result<Entry, Error>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let Self { cursor, ready, is_following, polled } = self.get_mut();
        let polled = polled.get_mut().unwrap_or_else(PoisonError::into_inner);
        while ready.is_empty() {
            match polled {
                Polled::Idle => {
                    let (mut cursor, follow) = (cursor.clone(), *is_following);
                    let read = async move {
                        let entries = cursor.read(follow).await;
                        (cursor, entries)
                    };
                    *polled = Polled::Reading(read.boxed());
                }
                Polled::Reading(read) => {
                    let entries;
                    (*cursor, entries) = ready!(read.poll_unpin(cx));
                    *polled = if entries.is_ok() { Polled::Idle } else { Polled::Failed };
                    *ready = entries?.into();
                    break;
                }
                Polled::Failed => {
                    *polled = Polled::Idle;
                    break;
                }
            }
        }
        Poll::Ready(ready.pop_front().map(Ok))
    }
}
