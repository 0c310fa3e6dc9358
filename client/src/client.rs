//! The calls that a user makes.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use milonga_protocol::transport::{Found, Routes};
use milonga_protocol::wire::{EpochId, Offset, Rights, StreamId, Wait};

use crate::append::PendingAppend;
use crate::context::CallContext;
use crate::net::PeerNetwork;
use crate::retry::AttemptError;
use crate::stopwatch::{AppendTimes, Stopwatch};
use crate::trim::Objects;
use crate::{Config, Error, Reader, Slot, settle, tail, tracker, trim};

/// A connection to a cluster. Clones share it, and it closes when the last is dropped.
#[derive(Clone)]
pub struct Client(CallContext);

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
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
        let Config { timeout, hole_timeout, .. } = config;
        Ok(Self(CallContext { tracker, timeout, hole_timeout, cache: None }))
    }

    /// A clone that keeps its latest 8 MiB of appends in memory, where its readers find them. That
    /// saves a round trip to a program that follows a stream which it also writes.
    ///
    /// Such a reader may get an entry that has since been trimmed.
    #[must_use]
    pub fn with_append_cache(&self) -> Self {
        Self(CallContext { cache: Some(Arc::default()), ..self.0.clone() })
    }

    /// The means to connect to other clients of this cluster, as securely as to its servers.
    pub fn peer_network(&self) -> PeerNetwork {
        PeerNetwork {
            dialer: self.0.tracker.dialer.clone(),
            cluster: self.0.routes().layout.cluster,
        }
    }

    /// The generation of stored formats that the operator has enabled. It never falls, and nothing
    /// of a later one may be written.
    pub fn format(&self) -> u16 {
        self.0.routes().layout.format
    }

    /// Whether it has a reader's certificate, or was [told](Config::read_only) to write nothing.
    pub fn is_read_only(&self) -> bool {
        self.0.tracker.dialer.rights < Rights::Write
    }

    /// Fails with [`Error::Denied`] unless this client may [trim](Client::trim) the whole log. It
    /// asks no server, so a program can check before it prepares a trim.
    pub fn require_admin(&self) -> Result<(), Error> {
        self.0.require(Rights::Admin)
    }

    /// Whether a backup is running, and has asked that no history be dropped. A program that trims
    /// a stream behind its own checkpoints should wait, or the backup may have neither.
    pub async fn is_history_held(&self) -> Result<bool, Error> {
        trim::is_held(&self.0).await
    }

    /// The current epoch, and how long it has lasted at least, on its sequencer's monotonic clock.
    ///
    /// No two epochs count the same time. So the ages that a program notes in the log add up to a
    /// span that has certainly passed, whatever any wall clock says.
    pub async fn epoch_age(&self) -> Result<(EpochId, Duration), Error> {
        tail::epoch_age(&self.0).await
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
        PendingAppend::new(&self.0, streams, payload.into())?.run(&mut Stopwatch::default()).await
    }

    /// [`Client::multiappend`], which also tells where its time went.
    pub async fn multiappend_timed(
        &self,
        streams: &[StreamId],
        payload: impl Into<Bytes>,
    ) -> Result<(Offset, AppendTimes), Error> {
        let mut watch = Stopwatch::on();
        let offset = PendingAppend::new(&self.0, streams, payload.into())?.run(&mut watch).await?;
        Ok((offset, watch.stop()))
    }

    /// The next offset. It is above every append that returned before this call began.
    ///
    /// Offsets just below it may not be written yet, and a reconfiguration grants those again, so
    /// a later check can be lower.
    pub async fn check(&self) -> Result<Offset, Error> {
        self.0
            .retries(Duration::ZERO)
            .repeat(|routes| async move { tail::check(&routes).await })
            .await
    }

    /// What an offset holds now.
    pub async fn read(&self, offset: Offset) -> Result<Slot, Error> {
        if offset >= Offset::END {
            return Ok(Slot::Unwritten);
        }
        let read = |routes: Arc<Routes>| async move {
            let Some(chain) = routes.chain(offset) else { return Ok(Found::Trimmed) };
            chain
                .read(offset, Wait::NONE)
                .await
                .map_err(|error| AttemptError::reading(offset, error))
        };
        match self.0.retries(Duration::ZERO).repeat(read).await? {
            Found::Entry(entry) => Slot::settled(offset, Some(entry)),
            Found::Unwritten => Ok(Slot::Unwritten),
            Found::Trimmed => Ok(Slot::Trimmed),
        }
    }

    /// Settles an offset below the tail, and returns what it holds for good: the entry that its
    /// writer left at the head of the chain, or else junk. Readers do this by themselves.
    pub async fn fill(&self, offset: Offset) -> Result<Slot, Error> {
        settle::fill(&self.0, offset).await
    }

    /// Drops every entry below an offset, which can be at most the tail. With TLS, this takes an
    /// admin's certificate.
    ///
    /// Objects are entries too, so it fails with [`Error::ObjectsInTheWay`] unless the offset is
    /// below them all, or `Runtime::prepare_trim` has found it safe. `Runtime::trim` does both.
    pub async fn trim(&self, below: Offset) -> Result<(), Error> {
        trim::log(&self.0, below, Objects::Spare).await
    }

    /// [`Client::trim`], whatever objects need. If that includes their directory, all are
    /// destroyed. The call of this name on a `Runtime` destroys only those that are in the way.
    pub async fn trim_destroying_objects(&self, below: Offset) -> Result<(), Error> {
        trim::log(&self.0, below, Objects::Destroy).await
    }

    /// Drops the entries below an offset from one stream. An entry's space is freed once all its
    /// streams have dropped it.
    ///
    /// A stream with no entries gets no new mark, so a misspelt name does not count against the
    /// limit on streams. The streams of objects are refused.
    pub async fn trim_stream(&self, stream: StreamId, below: Offset) -> Result<(), Error> {
        trim::stream(&self.0, stream, below).await
    }

    /// [`Client::trim_stream`], without its guards: even a stream with no entries gets the mark,
    /// and an object's stream is not refused, though that may destroy the object.
    ///
    /// A mark can be raised when the log is too full for an entry.
    pub async fn trim_stream_unchecked(
        &self,
        stream: StreamId,
        below: Offset,
    ) -> Result<(), Error> {
        trim::stream_unchecked(&self.0, stream, below).await
    }

    /// Whether a stream has any entry that has not been trimmed. One that cannot be read counts.
    pub async fn has_entries(&self, stream: StreamId) -> Result<bool, Error> {
        Ok(trim::mark_if_empty(&self.0, stream).await?.is_none())
    }

    /// Makes sure that no offset below this one, which can be at most the tail, is granted again.
    ///
    /// From then on, every reader that goes up to it finds the same entries. So a tail from
    /// [`Client::check`] that has been pinned can name a snapshot.
    pub async fn pin(&self, below: Offset) -> Result<(), Error> {
        settle::pin(&self.0, below).await
    }

    /// A reader of the whole log, from an offset or else from the oldest entry that is kept.
    pub fn read_log(&self, from: Option<Offset>) -> Reader {
        Reader::new(self.0.clone(), None, from)
    }

    /// A reader of one stream, from an offset or else from the oldest entry that is kept.
    pub fn read_stream(&self, stream: StreamId, from: Option<Offset>) -> Reader {
        Reader::new(self.0.clone(), Some(stream), from)
    }
}
