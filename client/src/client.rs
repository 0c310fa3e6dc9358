//! The calls that a user makes.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use milonga_protocol::transport::{Dialer, Found, View};
use milonga_protocol::wire::{Entry, EpochId, Links, Offset, Rights, Stamp, StreamId, Wait};

use crate::append::Append;
use crate::own_appends::OwnAppends;
use crate::retry::{Attempts, Setback};
use crate::stopwatch::{Laps, Stopwatch};
use crate::tracker::Tracker;
use crate::{Config, Error, Reader, object_streams, tail, tracker, trim};

/// A payload this small is copied out of the receive buffer, which it would otherwise keep alive.
const COPY_BELOW: usize = 64 << 10;

/// What an offset holds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Slot {
    /// An entry's payload.
    Data(Bytes),
    /// A hole that was filled. It will never hold data.
    Junk,
    /// Nothing yet. This is only a hint: [`Client::fill`] gives the final answer.
    Unwritten,
    /// Whatever it held has been dropped.
    Trimmed,
}

impl Slot {
    fn settled(offset: Offset, entry: Option<Entry>) -> Result<Self, Error> {
        Ok(match entry {
            None => Self::Trimmed,
            Some(entry) if entry.stamp == Stamp::Junk => Self::Junk,
            Some(entry) => Self::Data(open(offset, &entry)?.1),
        })
    }
}

/// The links of an entry, and a payload that the user can keep.
pub(crate) fn open(offset: Offset, entry: &Entry) -> Result<(Links, Bytes), Error> {
    let (links, payload) =
        entry.open(offset).map_err(|error| Error::Corrupt(format!("offset {offset}: {error}")))?;
    Ok((links, if payload.len() < COPY_BELOW { Bytes::copy_from_slice(&payload) } else { payload }))
}

/// A connection to a cluster. Clones share it, and it closes when the last is dropped.
#[derive(Clone)]
pub struct Client {
    tracker: Arc<Tracker>,
    timeout: Duration,
    pub(crate) hole_timeout: Duration,
    pub(crate) own: Option<Arc<OwnAppends>>,
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client")
            .field("epoch", &self.tracker.view.get().layout.epoch)
            .finish_non_exhaustive()
    }
}

impl Client {
    /// Connects, with the default [`Config`], to the cluster of these servers, written
    /// `HOST:PORT,HOST:PORT,…`. It needs a tokio runtime, of either kind, with I/O and time.
    pub async fn connect(servers: impl Into<String>) -> Result<Self, Error> {
        Self::connect_with(Config::new(servers)).await
    }

    /// Connects with these settings.
    pub async fn connect_with(config: Config) -> Result<Self, Error> {
        let tracker = Arc::new(tracker::track(&config).await?);
        Ok(Self { tracker, timeout: config.timeout, hole_timeout: config.hole_timeout, own: None })
    }

    /// A clone whose readers get its own recent appends from memory, even if they have since been
    /// trimmed. For `milonga-runtime`: this is not part of the stable interface.
    #[doc(hidden)]
    #[must_use]
    pub fn remembering(&self) -> Self {
        Self { own: Some(Arc::default()), ..self.clone() }
    }

    /// How this client connects. For `milonga-runtime`: this is not part of the stable interface.
    #[doc(hidden)]
    pub fn dialer(&self) -> &Dialer {
        &self.tracker.dialer
    }

    /// The generation of stored formats that the operator has enabled. It never falls, and nothing
    /// of a later one may be written.
    pub fn format(&self) -> u16 {
        self.view().layout.format
    }

    /// Whether it has a reader's certificate, or was [told](Config::read_only) to write nothing.
    pub fn is_read_only(&self) -> bool {
        self.dialer().rights < Rights::Write
    }

    /// Whether a backup has asked that no history be forgotten. For `milonga-runtime`: this is not
    /// part of the stable interface.
    #[doc(hidden)]
    pub async fn is_history_held(&self) -> Result<bool, Error> {
        let ask = |view: Arc<View>| async move {
            Ok(view.sequencer.as_ref().ok_or(Setback::NoSequencer)?.hold(Wait::NONE).await?)
        };
        self.attempts(Duration::ZERO).repeat(ask).await
    }

    /// The current epoch, and how long it has lasted at least, on its sequencer's monotonic clock.
    /// For `milonga-runtime`: this is not part of the stable interface.
    #[doc(hidden)]
    pub async fn epoch_age(&self) -> Result<(EpochId, Duration), Error> {
        let ask = |view: Arc<View>| async move {
            let sequencer = view.sequencer.as_ref().ok_or(Setback::NoSequencer)?;
            let age = sequencer.epoch_age(view.layout.epoch).await?;
            // A deposed sequencer would count time that the next epoch counts too.
            tail::check(&view).await?;
            Ok((view.layout.epoch_id(), age))
        };
        self.attempts(Duration::ZERO).repeat(ask).await
    }

    /// Refuses at once what the servers would refuse part of the way through.
    fn require(&self, rights: Rights) -> Result<(), Error> {
        let why = match rights {
            _ if self.dialer().rights >= rights => return Ok(()),
            Rights::Admin => "a trim of the whole log takes an admin's certificate",
            _ if self.dialer().rights < Rights::Read => "a monitor's certificate only sees status",
            Rights::Monitor | Rights::Read | Rights::Write => "this client may only read",
        };
        Err(Error::Denied(why.into()))
    }

    pub(crate) fn view(&self) -> Arc<View> {
        self.tracker.view.get()
    }

    /// The attempts of a call that may spend `wait` waiting for news, on top of its timeout.
    pub(crate) fn attempts(&self, wait: Duration) -> Attempts<'_> {
        Attempts::new(&self.tracker, self.timeout + wait)
    }

    /// Appends an entry that is on no stream, and returns its offset once every copy is durable.
    pub async fn append(&self, payload: impl Into<Bytes>) -> Result<Offset, Error> {
        self.multiappend(&[], payload).await
    }

    /// Appends one entry to all of `streams`, atomically.
    pub async fn multiappend(
        &self,
        streams: &[StreamId],
        payload: impl Into<Bytes>,
    ) -> Result<Offset, Error> {
        self.require(Rights::Write)?;
        Append::new(streams, payload.into(), self.own.as_deref())?
            .run(self.attempts(Duration::ZERO), &mut Stopwatch::default())
            .await
    }

    /// [`Client::multiappend`], and where its time went. For Milonga's benchmarks: this is not part
    /// of the stable interface.
    #[doc(hidden)]
    pub async fn multiappend_timed(
        &self,
        streams: &[StreamId],
        payload: Bytes,
    ) -> Result<(Offset, Laps), Error> {
        self.require(Rights::Write)?;
        let attempts = self.attempts(Duration::ZERO);
        let mut watch = Stopwatch::started(attempts.began);
        let append = Append::new(streams, payload, self.own.as_deref())?;
        Ok((append.run(attempts, &mut watch).await?, watch.stop()))
    }

    /// The next offset. It is above every append that returned before this call began.
    ///
    /// Offsets just below it may not be written yet, and a reconfiguration grants those again, so
    /// a later check can be lower.
    pub async fn check(&self) -> Result<Offset, Error> {
        self.attempts(Duration::ZERO).repeat(|view| async move { tail::check(&view).await }).await
    }

    /// What an offset holds now.
    pub async fn read(&self, offset: Offset) -> Result<Slot, Error> {
        if offset >= Offset::END {
            return Ok(Slot::Unwritten);
        }
        let read = |view: Arc<View>| async move {
            let Some(chain) = view.chain(offset) else { return Ok(Found::Trimmed) };
            chain.read(offset, Wait::NONE).await.map_err(|error| Setback::reading(offset, error))
        };
        match self.attempts(Duration::ZERO).repeat(read).await? {
            Found::Entry(entry) => Slot::settled(offset, Some(entry)),
            Found::Unwritten => Ok(Slot::Unwritten),
            Found::Trimmed => Ok(Slot::Trimmed),
        }
    }

    /// Settles an offset below the tail, and returns what it holds for good: the entry that its
    /// writer left at the head of the chain, or else junk. Readers do this by themselves.
    pub async fn fill(&self, offset: Offset) -> Result<Slot, Error> {
        let tail = self.check().await?;
        if offset >= tail {
            return Err(Error::BeyondTail { offset, tail });
        }
        let fill = |view: Arc<View>| async move {
            let Some(chain) = view.chain(offset) else { return Ok(None) };
            Ok(chain.fill(offset).await?)
        };
        match self.attempts(Duration::ZERO).repeat(fill).await {
            Ok(entry) => Slot::settled(offset, entry),
            Err(error @ Error::Unavailable(_)) => Err(error.unknown_at(offset)),
            Err(error) => Err(error),
        }
    }

    /// Drops every entry below an offset, which can be at most the tail. With TLS, this takes an
    /// admin's certificate.
    ///
    /// Objects are entries too, so it fails with [`Error::ObjectsInTheWay`] unless the offset is
    /// below them all, or `Runtime::prepare_trim` has found it safe. `Runtime::trim` does both.
    pub async fn trim(&self, below: Offset) -> Result<(), Error> {
        self.begin_trim(None, below).await?;
        object_streams::check_trim(self, below).await?;
        self.raise_mark(None, below).await
    }

    /// [`Client::trim`], whatever objects need. If that includes their directory, all are
    /// destroyed. The call of this name on a `Runtime` destroys only those that are in the way.
    pub async fn trim_destroying_objects(&self, below: Offset) -> Result<(), Error> {
        self.begin_trim(None, below).await?;
        self.raise_mark(None, below).await
    }

    /// Drops the entries below an offset from one stream. An entry's space is freed once all its
    /// streams have dropped it.
    ///
    /// A stream with no entries gets no new mark, so a misspelt name does not count against the
    /// limit on streams. The streams of objects are refused.
    pub async fn trim_stream(&self, stream: StreamId, below: Offset) -> Result<(), Error> {
        if object_streams::contains(stream) {
            return Err(Error::StreamOfObjects(stream));
        }
        self.begin_trim(Some(stream), below).await?;
        // An earlier trim may have reached only some units, so it is finished. Units store nothing
        // for a stream's mark that is not above the log's.
        let below = trim::mark_if_empty(self, stream).await?.map_or(below, |mark| mark.min(below));
        self.raise_mark(Some(stream), below).await
    }

    /// Raises the mark of any stream, even one that is empty. For `milonga-runtime`: this is not
    /// part of the stable interface.
    #[doc(hidden)]
    pub async fn trim_any_stream(&self, stream: StreamId, below: Offset) -> Result<(), Error> {
        self.begin_trim(Some(stream), below).await?;
        self.raise_mark(Some(stream), below).await
    }

    /// Whether a stream has any entry that has not been trimmed. One that cannot be read counts.
    pub async fn has_entries(&self, stream: StreamId) -> Result<bool, Error> {
        Ok(trim::mark_if_empty(self, stream).await?.is_none())
    }

    /// Makes sure that no offset below this one, which can be at most the tail, is granted again.
    /// From then on, every reader that goes up to it finds the same entries. For
    /// `milonga-runtime`: this is not part of the stable interface.
    #[doc(hidden)]
    pub async fn pin(&self, below: Offset) -> Result<(), Error> {
        let wait = self.hole_timeout;
        let pin = |view: Arc<View>| async move { trim::prepare(&view, below, wait).await };
        self.attempts(wait).repeat(pin).await
    }

    /// Checks the right to trim, and pins the offset, so that no entry can turn up below it that a
    /// later look misses. For `milonga-runtime`: this is not part of the stable interface.
    #[doc(hidden)]
    pub async fn begin_trim(&self, stream: Option<StreamId>, below: Offset) -> Result<(), Error> {
        self.require(if stream.is_some() { Rights::Write } else { Rights::Admin })?;
        self.pin(below).await
    }

    async fn raise_mark(&self, stream: Option<StreamId>, below: Offset) -> Result<(), Error> {
        let raise = |view: Arc<View>| async move { trim::raise(&view, stream, below).await };
        self.attempts(Duration::ZERO).repeat(raise).await.map_err(|error| error.unknown_at(below))
    }

    /// A reader of the whole log, from an offset or else from the oldest entry that is kept.
    pub fn read_log(&self, from: Option<Offset>) -> Reader {
        Reader::new(self.clone(), None, from)
    }

    /// A reader of one stream, from an offset or else from the oldest entry that is kept.
    pub fn read_stream(&self, stream: StreamId, from: Option<Offset>) -> Reader {
        Reader::new(self.clone(), Some(stream), from)
    }
}
