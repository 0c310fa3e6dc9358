//! The calls that a user makes.

use std::fmt;
use std::ops::{Range, RangeBounds};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use milonga_protocol::transport::{Found, Routes};
use milonga_protocol::wire::{
    Class, EpochId, Offset, Rights, Space, SpaceOp, StreamId, StreamRange, Wait,
};
use tokio::time::Instant;

use crate::append::{self, Appender, Order, StreamSet};
use crate::context::CallContext;
use crate::net::PeerNetwork;
use crate::retry::AttemptError;
use crate::trim::Objects;
use crate::{
    AppendId, AppendTimes, Config, Error, Producer, Reader, Receipt, Slot, StreamUsage, reader,
    settle, space, tail, tracker, trim, usage,
};

/// A connection to a cluster. Clones share it, and it closes when the last is dropped.
#[derive(Clone)]
pub struct Client {
    context: CallContext,
    appender: Arc<Appender>,
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.context.fmt(f)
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
        Ok(Self::new(CallContext {
            tracker,
            timeout,
            hole_timeout,
            class: Class::Adds,
            cache: None,
        }))
    }

    fn new(context: CallContext) -> Self {
        Self { appender: Arc::new(Appender::new(context.clone(), Order::Any)), context }
    }

    /// A clone that keeps its latest 8 MiB of appends in memory, where its readers find them. That
    /// saves a round trip to a program that follows a stream which it also writes.
    ///
    /// Such a reader may get an entry that has since been trimmed.
    #[must_use]
    pub fn with_append_cache(&self) -> Self {
        Self::new(CallContext { cache: Some(Arc::default()), ..self.context.clone() })
    }

    /// A clone whose appends are of this class, and so may use the room that a full log keeps.
    ///
    /// That room is what lets every object's deletes and checkpoints through. So it is only for a
    /// program that trims a stream behind such entries, as a runtime does.
    #[must_use]
    pub fn with_class(&self, class: Class) -> Self {
        Self::new(CallContext { class, ..self.context.clone() })
    }

    /// The means to connect to other clients of this cluster, as securely as to its servers.
    pub fn peer_network(&self) -> PeerNetwork {
        PeerNetwork {
            dialer: self.context.tracker.dialer.clone(),
            cluster: self.context.routes().layout.cluster,
        }
    }

    /// Whether it has a reader's certificate, or was [told](Config::read_only) to write nothing.
    pub fn is_read_only(&self) -> bool {
        self.context.tracker.dialer.rights < Rights::Write
    }

    /// Fails with [`Error::Denied`] unless this client may [trim](Client::trim) the whole log. It
    /// asks no server, so a program can check before it prepares a trim.
    pub fn require_admin(&self) -> Result<(), Error> {
        self.context.require(Rights::Admin)
    }

    /// Whether a backup is running, and has asked that no history be dropped. A program that trims
    /// a stream behind its own checkpoints should wait, or the backup may have neither.
    pub async fn is_history_held(&self) -> Result<bool, Error> {
        Ok(self.space().await?.is_held)
    }

    /// How full the log is.
    pub async fn space(&self) -> Result<Space, Error> {
        Ok(space::ask(&self.context, SpaceOp::Ask).await?.0)
    }

    /// The streams and objects that hold the most of the log, in words for people. It is empty until
    /// the cluster has counted them.
    pub async fn space_holders(&self) -> Result<String, Error> {
        Ok(space::ask(&self.context, SpaceOp::Ask).await?.1)
    }

    /// Sets room aside for a checkpoint of at most `bytes`, or fails with [`Error::Full`] if other
    /// checkpoints still have it after the timeout.
    ///
    /// It lasts for `time`, which is at most 30 s. Another call with the same `id` replaces that.
    pub async fn reserve_space(&self, id: u64, bytes: u64, time: Duration) -> Result<(), Error> {
        self.context.require(Rights::Write)?;
        space::ask(&self.context, SpaceOp::Reserve { id, bytes, wait: time.into() }).await.map(drop)
    }

    /// The current epoch, and how long it has lasted at least, on its sequencer's monotonic clock.
    ///
    /// No two epochs count the same time. So the ages that a program notes in the log add up to a
    /// span that has certainly passed, whatever any wall clock says.
    pub async fn epoch_age(&self) -> Result<(EpochId, Duration), Error> {
        tail::epoch_age(&self.context).await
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
        self.send(streams, payload.into()).await?.await
    }

    /// [`Client::multiappend`], which also tells where its time went.
    pub async fn multiappend_timed(
        &self,
        streams: &[StreamId],
        payload: impl Into<Bytes>,
    ) -> Result<(Offset, AppendTimes), Error> {
        let began = Instant::now();
        let mut receipt = self.send(streams, payload.into()).await?;
        Ok(((&mut receipt).await?, receipt.times(began)))
    }

    async fn send(&self, streams: &[StreamId], payload: Bytes) -> Result<Receipt, Error> {
        self.context.require(Rights::Write)?;
        self.appender.send(&StreamSet::new(streams)?, payload).await
    }

    /// Appends an entry for each payload, each to all of `streams`, and gives each one's result.
    ///
    /// They are not atomic, and after a failure some may land out of order. For order, use a
    /// [producer](Client::producer).
    pub async fn append_many(
        &self,
        streams: &[StreamId],
        payloads: impl IntoIterator<Item: Into<Bytes>>,
    ) -> Vec<Result<Offset, Error>> {
        let payloads = payloads.into_iter().map(Into::into);
        let mut streams =
            self.context.require(Rights::Write).and_then(|()| StreamSet::new(streams));
        let mut receipts = Vec::with_capacity(payloads.size_hint().0);
        for payload in payloads {
            let receipt = match &streams {
                Ok(streams) => self.appender.send(streams, payload).await,
                Err(error) => Err(error.clone()),
            };
            // The rest would each wait as long again.
            if let Err(error @ Error::Unavailable(_)) = &receipt {
                streams = Err(error.clone());
            }
            receipts.push(receipt);
        }
        let mut results = Vec::with_capacity(receipts.len());
        for receipt in receipts {
            results.push(async { receipt?.await }.await);
        }
        results
    }

    /// A producer of entries that are each on all of `streams`, and land in order.
    pub fn producer(&self, streams: &[StreamId]) -> Producer {
        Producer::new(self.context.clone(), streams)
    }

    /// Appends to a stream only if its last entry is at `last`, or with none if it has no entries.
    ///
    /// Otherwise it fails with [`Error::ConditionFailed`], or with [`Error::Trimmed`] if a trim has
    /// passed `last`. Of several such calls that expect the same entry, at most one succeeds.
    pub async fn append_after(
        &self,
        stream: StreamId,
        last: Option<Offset>,
        payload: impl Into<Bytes>,
    ) -> Result<Offset, Error> {
        self.multiappend_after(stream, last, &[], payload).await
    }

    /// [`Client::append_after`], for an entry that is also on some `others`.
    pub async fn multiappend_after(
        &self,
        stream: StreamId,
        last: Option<Offset>,
        others: &[StreamId],
        payload: impl Into<Bytes>,
    ) -> Result<Offset, Error> {
        append::append_after(&self.context, stream, last, others, payload.into()).await
    }

    /// Settles an append whose [outcome was unknown](Error::OutcomeUnknown), in any process. Gives
    /// its offset if it was done, or none if it was not and never will be.
    ///
    /// If its offset has been trimmed, the outcome stays unknown.
    pub async fn settle(&self, id: AppendId) -> Result<Option<Offset>, Error> {
        append::settle(&self.context, id).await
    }

    /// The next offset. It is above every append that returned before this call began.
    ///
    /// Offsets just below it may not be written yet, and a reconfiguration grants those again, so
    /// a later check can be lower.
    pub async fn check(&self) -> Result<Offset, Error> {
        self.context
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
        match self.context.retries(Duration::ZERO).repeat(read).await? {
            Found::Entry(entry) => Ok(Slot::settled(Some(entry))),
            Found::Unwritten => Ok(Slot::Unwritten),
            Found::Trimmed => Ok(Slot::Trimmed),
        }
    }

    /// Settles an offset below the tail, and returns what it holds for good: the entry that its
    /// writer left at the head of the chain, or else junk. Readers do this by themselves.
    pub async fn fill(&self, offset: Offset) -> Result<Slot, Error> {
        settle::fill(&self.context, offset).await
    }

    /// Drops every entry below an offset, which can be at most the tail. With TLS, this takes an
    /// admin's certificate.
    ///
    /// Objects are entries too, so it fails with [`Error::ObjectsInTheWay`] unless the offset is
    /// below them all, or `Runtime::prepare_trim` has found it safe. `Runtime::trim` does both.
    pub async fn trim(&self, below: Offset) -> Result<(), Error> {
        trim::log(&self.context, below, Objects::Spare).await
    }

    /// [`Client::trim`], whatever objects need. If that includes their directory, all are
    /// destroyed. The call of this name on a `Runtime` destroys only those that are in the way.
    pub async fn trim_destroying_objects(&self, below: Offset) -> Result<(), Error> {
        trim::log(&self.context, below, Objects::Destroy).await
    }

    /// Drops the entries below an offset from one stream. An entry's space is freed once all its
    /// streams have dropped it.
    ///
    /// A stream with no entries gets no new mark, so a misspelt name does not count against the
    /// limit on streams. The streams of objects are refused. [`StreamId::NONE`] drops the entries
    /// that are on no stream.
    pub async fn trim_stream(&self, stream: StreamId, below: Offset) -> Result<(), Error> {
        trim::stream(&self.context, stream, below).await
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
        trim::stream_unchecked(&self.context, stream, below).await
    }

    /// Whether a stream has any entry that has not been trimmed. One that cannot be read counts.
    pub async fn has_entries(&self, stream: StreamId) -> Result<bool, Error> {
        match stream {
            StreamId::NONE => Ok(!self.streams(stream..=stream).await?.is_empty()),
            _ => Ok(trim::mark_if_empty(&self.context, stream).await?.is_none()),
        }
    }

    /// The streams in a range of ids that have live entries, by id. Those of objects are among them,
    /// and [`StreamId::NONE`] stands for the entries that are on no stream.
    ///
    /// It reads no entry, and costs about as much as there are streams. But after a restart, or
    /// when a chain's last unit changes, units count again from their indexes. If that outlasts the
    /// timeout, this fails with [`Error::Unavailable`], and they go on counting.
    pub async fn streams(
        &self,
        ids: impl RangeBounds<StreamId>,
    ) -> Result<Vec<StreamUsage>, Error> {
        usage::streams(&self.context, StreamRange::new(ids)).await
    }

    /// How many live entries a stream has among some offsets, and the bytes of their payloads.
    ///
    /// It reads no entry, but the units read the indexes that have the stream there.
    pub async fn measure(
        &self,
        stream: StreamId,
        offsets: Range<Offset>,
    ) -> Result<(u64, u64), Error> {
        let usage = usage::measure(&self.context, stream, offsets).await?;
        Ok(usage.map_or((0, 0), |usage| (usage.entries, usage.bytes)))
    }

    /// The offset of a stream's last live entry below an offset. It costs as much as
    /// [measuring](Client::measure) up to there.
    pub async fn last_below(
        &self,
        stream: StreamId,
        below: Offset,
    ) -> Result<Option<Offset>, Error> {
        Ok(usage::measure(&self.context, stream, Offset(0)..below).await?.map(|usage| usage.last))
    }

    /// The highest offset, up to the tail, with at most `bytes` of a stream's live payloads below
    /// it. It costs about as much as [measuring](Client::measure) up to there.
    pub async fn offset_after(&self, stream: StreamId, bytes: u64) -> Result<Offset, Error> {
        usage::offset_after(&self.context, stream, bytes).await
    }

    /// The stream of this name, which the units remember for [`Client::streams`] while it has
    /// entries. Call it after the stream's first append, or shortly before.
    ///
    /// Names are advisory. One of over [`MAX_NAME`](crate::MAX_NAME) bytes is
    /// not kept, nor is one that finds no room.
    pub async fn name_stream(&self, name: &str) -> Result<StreamId, Error> {
        self.name_streams(&[name]).await.map(|_| StreamId::named(name))
    }

    /// [`Client::name_stream`], with one message to each unit for every 1,024 names.
    pub async fn name_streams(&self, names: &[impl AsRef<str>]) -> Result<Vec<StreamId>, Error> {
        let names = names.iter().map(|name| name.as_ref().to_owned()).collect();
        usage::name(&self.context, names).await
    }

    /// Makes sure that no offset below this one, which can be at most the tail, is granted again.
    ///
    /// From then on, every reader that goes up to it finds the same entries. So a tail from
    /// [`Client::check`] that has been pinned can name a snapshot.
    pub async fn pin(&self, below: Offset) -> Result<(), Error> {
        settle::pin(&self.context, below).await
    }

    /// The offset to read from, for the entries whose [time](crate::Entry::time) is this or later.
    /// Entries that have none count as earlier.
    pub async fn offset_at(&self, time: SystemTime) -> Result<Offset, Error> {
        reader::offset_at(&self.context, time).await
    }

    /// A reader of the whole log, from an offset or else from the oldest entry that is kept.
    pub fn read_log(&self, from: Option<Offset>) -> Reader {
        Reader::new(self.context.clone(), None, from)
    }

    /// A reader of one stream, from an offset or else from the oldest entry that is kept. One of
    /// [`StreamId::NONE`] fails with [`Error::NoStream`].
    ///
    /// A log that has reached its limit on streams forgets the oldest that are trimmed away. A
    /// reader that starts among those, and below its stream's first entry, may then get
    /// [`Error::Trimmed`] though it missed nothing. Reading on from there skips no entry.
    pub fn read_stream(&self, stream: StreamId, from: Option<Offset>) -> Reader {
        Reader::new(self.context.clone(), Some(stream), from)
    }
}
