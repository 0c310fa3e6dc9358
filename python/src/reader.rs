//! Reading in order: the log, a stream, or what a consumer has yet to read.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::time::SystemTime;

use milonga_objects::client::{self, Bytes, Client, StreamId};
use milonga_objects::{Consumer, ConsumerReader, Offset};
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::args::Payload;
use crate::call::Call;
use crate::failure::Failure;
use crate::held::{Held, hold};
use crate::lock;
use crate::session::Session;

/// An entry of the log, as a reader gives it.
#[pyclass(frozen, eq, hash, module = "milonga")]
#[derive(PartialEq, Hash)]
pub(crate) struct Entry {
    /// Where it is in the log.
    #[pyo3(get)]
    offset: u64,
    payload: Bytes,
    /// When it was given its offset, by the cluster's clock. Entries of format 1 have `None`.
    #[pyo3(get)]
    time: Option<SystemTime>,
}

impl From<client::Entry> for Entry {
    fn from(client::Entry { offset, payload, time, .. }: client::Entry) -> Self {
        Self { offset: offset.0, payload, time }
    }
}

#[pymethods]
impl Entry {
    #[new]
    #[pyo3(signature = (offset, payload, time = None))]
    fn new(offset: u64, payload: Payload, time: Option<SystemTime>) -> Self {
        Self { offset, payload: payload.0, time }
    }

    /// What was appended.
    #[getter]
    fn payload<'py>(&self, py: Python<'py>) -> Bound<'py, PyBytes> {
        PyBytes::new(py, &self.payload)
    }

    fn __getnewargs__(&self) -> (u64, &[u8], Option<SystemTime>) {
        (self.offset, &self.payload, self.time)
    }

    fn __repr__(&self, py: Python<'_>) -> PyResult<String> {
        Ok(format!("Entry(offset={}, payload={})", self.offset, self.payload(py).repr()?))
    }
}

/// Where entries come from. Those that must first find their start do so at the first read.
pub(crate) enum Source {
    Since(Client, Option<StreamId>, SystemTime),
    Log(Box<client::Reader>),
    Unread(Consumer),
    Consumer(Box<ConsumerReader>),
}

impl Source {
    pub(crate) fn log(log: &Client, stream: Option<StreamId>, from: Option<Offset>) -> Self {
        Self::Log(Box::new(match stream {
            Some(stream) => log.read_stream(stream, from),
            None => log.read_log(from),
        }))
    }

    /// A consumer commits all that it has given, so it gives no more than Python takes.
    async fn read(&mut self, follow: bool, many: bool) -> Result<Vec<client::Entry>, Failure> {
        loop {
            *self = match self {
                Self::Since(log, stream, time) => {
                    Self::log(log, *stream, Some(log.offset_at(*time).await?))
                }
                Self::Unread(consumer) => Self::Consumer(consumer.reader().await?.into()),
                Self::Log(reader) if follow => return Ok(reader.follow_many().await?),
                Self::Log(reader) => return Ok(reader.next_many().await?),
                Self::Consumer(reader) => {
                    return Ok(match (follow, many) {
                        (true, true) => reader.follow_many().await?,
                        (false, true) => reader.next_many().await?,
                        (true, false) => vec![reader.follow().await?],
                        (false, false) => Vec::from_iter(reader.next().await?),
                    });
                }
            };
        }
    }
}

/// Entries wait here, and not in a call's result, so that one which is interrupted loses none.
#[pyclass(frozen, module = "milonga._native")]
pub(crate) struct Reader(Held<Shared>);

struct Shared {
    session: Held<Session>,
    source: tokio::sync::Mutex<Source>,
    follow: bool,
    fetched: Mutex<VecDeque<client::Entry>>,
}

impl Reader {
    pub(crate) fn new(session: Held<Session>, source: Source, follow: bool) -> Self {
        Self(hold(Shared { session, source: source.into(), follow, fetched: Mutex::default() }))
    }

    fn pop_front(&self) -> Option<Entry> {
        lock(&self.0.fetched).pop_front().map(Entry::from)
    }
}

#[pymethods]
impl Reader {
    /// Has entries wait to be taken, or says false at the tail.
    fn fetch(&self, many: bool) -> Call {
        Call::on(&self.0, |reader| async move {
            let fetch = async {
                let mut source = reader.source.lock().await;
                if !lock(&reader.fetched).is_empty() {
                    return Ok(true);
                }
                let entries = source.read(reader.follow, many).await?;
                let has_any = !entries.is_empty();
                *lock(&reader.fetched) = entries.into();
                Ok(has_any)
            };
            reader.session.until_closed(fetch).await
        })
    }

    fn take_one(&self) -> Result<Option<Entry>, Failure> {
        self.0.own_driver().map(|_| self.pop_front())
    }

    fn take_all(&self) -> Result<Vec<Entry>, Failure> {
        self.0.with(|reader| lock(&reader.fetched).drain(..).map(Entry::from).collect())
    }

    fn commit(&self) -> Call {
        Call::on(&self.0, |reader| async move {
            let mut source = reader.source.lock().await;
            if !lock(&reader.fetched).is_empty() {
                let why = "an interrupted read has left entries; read them before the commit";
                return Err(Failure::new("NotDoneError", why));
            }
            match &mut *source {
                Source::Consumer(reader) => Ok(reader.commit().await?),
                _ => Ok(()),
            }
        })
    }

    fn __iter__(this: Bound<'_, Self>) -> Bound<'_, Self> {
        this
    }

    /// A loop that blocks runs none of the package's Python for each entry.
    fn __next__(&self, py: Python<'_>) -> PyResult<Option<Entry>> {
        if self.0.driver().is_known_inherited() {
            self.0.own_driver()?;
        }
        loop {
            if let Some(entry) = self.pop_front() {
                return Ok(Some(entry));
            }
            if !self.fetch(false).wait(py)?.is_truthy(py)? {
                return Ok(None);
            }
            // A signal that came meanwhile must not strike once an entry has been taken.
            py.check_signals()?;
        }
    }
}
