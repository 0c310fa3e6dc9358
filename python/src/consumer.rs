//! A named position in a stream.

use pyo3::prelude::*;

use crate::args::At;
use crate::call::Call;
use crate::failure::Failure;
use crate::held::{Held, hold};
use crate::reader::{Entry, Reader, Source};
use crate::session::Session;
use crate::transaction::Transaction;

#[pyclass(frozen, module = "milonga._native")]
pub(crate) struct Consumer {
    session: Held<Session>,
    consumer: Held<milonga_objects::Consumer>,
}

impl Consumer {
    pub(crate) fn new(session: Held<Session>, consumer: milonga_objects::Consumer) -> Self {
        Self { session, consumer: hold(consumer) }
    }
}

#[pymethods]
impl Consumer {
    fn reader(&self, follow: bool) -> Result<Reader, Failure> {
        self.consumer
            .with(|it| Reader::new(self.session.clone(), Source::Unread(it.clone()), follow))
    }

    fn take(&self, limit: usize, tx: Transaction) -> Call {
        Call::on(&self.consumer, |consumer| async move {
            let entries = consumer.take_in(&mut *tx.lock().await?, limit).await?;
            Ok(Vec::from_iter(entries.into_iter().map(Entry::from)))
        })
    }

    fn readable(&self) -> Call {
        let session = self.session.clone();
        Call::on(&self.consumer, |consumer| async move {
            session.until_closed(async { Ok(consumer.readable().await?) }).await
        })
    }

    fn position(&self) -> Call {
        Call::on(&self.consumer, |it| async move { Ok(it.position().await?.map(|at| at.0)) })
    }

    fn lag(&self) -> Call {
        Call::on(&self.consumer, |consumer| async move { Ok(consumer.lag().await?) })
    }

    fn skip_to(&self, offset: At) -> Call {
        Call::on(&self.consumer, |consumer| async move { Ok(consumer.skip_to(offset.0).await?) })
    }

    fn reset(&self, start: Option<At>) -> Call {
        Call::on(&self.consumer, |it| async move { Ok(it.reset(start.map(|at| at.0)).await?) })
    }

    fn delete(&self) -> Call {
        Call::on(&self.consumer, |consumer| async move { Ok(consumer.delete().await?) })
    }
}
