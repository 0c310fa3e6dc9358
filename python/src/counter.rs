//! A counter.

use pyo3::prelude::*;

use crate::call::Call;
use crate::held::{Held, hold};
use crate::transaction::Transaction;

#[pyclass(frozen, from_py_object, module = "milonga._native")]
#[derive(Clone)]
pub(crate) struct Counter(Held<milonga_objects::Counter>);

impl Counter {
    pub(crate) fn new(counter: milonga_objects::Counter) -> Self {
        Self(hold(counter))
    }

    pub(crate) fn object(&self) -> &milonga_objects::Counter {
        &self.0
    }
}

#[pymethods]
impl Counter {
    fn get(&self, tx: Option<Transaction>) -> Call {
        Call::on(&self.0, |counter| async move {
            Ok(match tx {
                Some(tx) => counter.get_in(&mut *tx.lock().await?).await?,
                None => counter.get().await?,
            })
        })
    }

    fn add(&self, amount: i64, tx: Option<Transaction>) -> Call {
        Call::on(&self.0, |counter| async move {
            Ok(match tx {
                Some(tx) => counter.add_in(&mut *tx.lock().await?, amount).map(|()| None)?,
                None => Some(counter.add(amount).await?),
            })
        })
    }
}
