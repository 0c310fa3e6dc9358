//! Appending in order.

use std::mem;

use futures_util::future::OptionFuture;
use milonga_objects::client;
use pyo3::prelude::*;
use tokio::sync::Mutex;

use crate::args::{Payload, Stream, Streams};
use crate::call::Call;
use crate::failure::Failure;
use crate::held::{Held, hold};
use crate::lock;
use crate::session::Session;

#[pyclass(frozen, module = "milonga._native")]
pub(crate) struct Producer(Held<Shared>);

struct Shared {
    open: Mutex<Option<Open>>,
    last: std::sync::Mutex<Option<client::Receipt>>,
}

struct Open {
    session: Held<Session>,
    producer: client::Producer,
    /// Its streams, until the first entry is sent.
    unnamed: Vec<Stream>,
}

impl Producer {
    pub(crate) fn new(session: Held<Session>, streams: Streams) -> Result<Self, Failure> {
        let producer = session.log()?.producer(&streams.ids());
        let open = Mutex::new(Some(Open { session, producer, unnamed: streams.0 }));
        Ok(Self(hold(Shared { open, last: Default::default() })))
    }
}

#[pymethods]
impl Producer {
    /// The lock is fair, so tasks' entries keep the order of their calls.
    fn send(&self, payload: Payload) -> Call {
        Call::on(&self.0, |shared| async move {
            let mut open = shared.open.lock().await;
            let Open { session, producer, unnamed } =
                open.as_mut().ok_or_else(|| Failure::closed("producer"))?;
            if !unnamed.is_empty() {
                session.tell_names(&session.log()?, &Streams(mem::take(unnamed))).await;
            }
            let receipt = producer.send(payload.0).await?;
            *lock(&shared.last) = Some(receipt.clone());
            Ok(Receipt(hold(receipt)))
        })
    }

    fn flush(&self, and_close: bool) -> Call {
        Call::on(&self.0, |shared| async move {
            let mut open = shared.open.lock().await;
            let Some(Open { producer, .. }) = &mut *open else { return Ok(()) };
            let flushed = producer.flush().await;
            open.take_if(|_| and_close);
            Ok(flushed?)
        })
    }

    /// Waits for what was sent, and not for its turn, which a task of an ended loop may never yield.
    fn drain(&self) -> Call {
        Call::on(&self.0, |shared| async move {
            let last = lock(&shared.last).clone();
            OptionFuture::from(last).await.transpose()?;
            Ok(())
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
