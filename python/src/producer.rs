//! Appending in order.

use std::mem;

use milonga_objects::client;
use pyo3::prelude::*;
use tokio::sync::Mutex;

use crate::args::{Payload, Stream, Streams};
use crate::call::Call;
use crate::failure::Failure;
use crate::held::{Held, hold};
use crate::session::Session;

#[pyclass(frozen, module = "milonga._native")]
pub(crate) struct Producer(Held<Mutex<Option<Open>>>);

struct Open {
    session: Held<Session>,
    producer: client::Producer,
    /// Its streams, until the first entry is sent.
    unnamed: Vec<Stream>,
}

impl Producer {
    pub(crate) fn new(session: Held<Session>, streams: Streams) -> Result<Self, Failure> {
        let producer = session.log()?.producer(&streams.ids());
        Ok(Self(hold(Mutex::new(Some(Open { session, producer, unnamed: streams.0 })))))
    }
}

#[pymethods]
impl Producer {
    /// The lock is fair, so tasks' entries keep the order of their calls.
    fn send(&self, payload: Payload) -> Call {
        Call::on(&self.0, |producer| async move {
            let mut open = producer.lock().await;
            let Open { session, producer, unnamed } =
                open.as_mut().ok_or_else(|| Failure::closed("producer"))?;
            if !unnamed.is_empty() {
                session.tell_names(&session.log()?, &Streams(mem::take(unnamed))).await;
            }
            Ok(Receipt(hold(producer.send(payload.0).await?)))
        })
    }

    fn flush(&self, and_close: bool) -> Call {
        Call::on(&self.0, |producer| async move {
            let mut open = producer.lock().await;
            let Some(Open { producer, .. }) = &mut *open else { return Ok(()) };
            let flushed = producer.flush().await;
            open.take_if(|_| and_close);
            Ok(flushed?)
        })
    }
}

#[pyclass(frozen, module = "milonga._native")]
pub(crate) struct Receipt(Held<client::Receipt>);

#[pymethods]
impl Receipt {
    fn result(&self) -> Call {
        Call::on(&self.0, |receipt| async move { Ok(client::Receipt::clone(&receipt).await?.0) })
    }
}
