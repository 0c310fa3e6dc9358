//! A set.

use milonga_objects::key::AnyKey;
use pyo3::prelude::*;

use crate::call::Call;
use crate::held::{Held, hold};
use crate::keys::{Keys, Selection};
use crate::transaction::Transaction;
use crate::value::{Key, Value};

type Object = milonga_objects::Set<AnyKey>;

#[pyclass(frozen, from_py_object, module = "milonga._native")]
#[derive(Clone)]
pub(crate) struct Set(Held<Shared>);

struct Shared {
    set: Object,
    keys: Keys,
}

impl Set {
    pub(crate) fn new(set: Object) -> Self {
        Self(hold(Shared { keys: Keys::of(set.handle()), set }))
    }

    pub(crate) fn object(&self) -> &Object {
        &self.0.set
    }
}

#[pymethods]
impl Set {
    fn contains(&self, key: Value, tx: Option<Transaction>) -> Call {
        Call::on(&self.0, |it| async move {
            let key = it.keys.key(&key)?;
            Ok(match tx {
                Some(tx) => it.set.contains_in(&mut *tx.lock().await?, &key).await?,
                None => it.set.contains(&key).await?,
            })
        })
    }

    fn add(&self, key: Value, tx: Option<Transaction>) -> Call {
        Call::on(&self.0, |it| async move {
            let key = it.keys.key(&key)?;
            Ok(match tx {
                Some(tx) => it.set.insert_in(&mut *tx.lock().await?, &key).map(|()| None)?,
                None => Some(it.set.insert(&key).await?),
            })
        })
    }

    fn discard(&self, key: Value, tx: Option<Transaction>) -> Call {
        Call::on(&self.0, |it| async move {
            let key = it.keys.key(&key)?;
            Ok(match tx {
                Some(tx) => it.set.remove_in(&mut *tx.lock().await?, &key).map(|()| None)?,
                None => Some(it.set.remove(&key).await?),
            })
        })
    }

    fn size(&self, tx: Option<Transaction>) -> Call {
        Call::on(&self.0, |it| async move {
            Ok(match tx {
                Some(tx) => it.set.len_in(&mut *tx.lock().await?).await?,
                None => it.set.len().await?,
            })
        })
    }

    fn members(&self, keys: Selection, limit: Option<usize>, tx: Option<Transaction>) -> Call {
        Call::on(&self.0, |it| async move {
            let (mut scan, limit) = (it.keys.scan(keys)?, limit.unwrap_or(usize::MAX));
            let members = match tx {
                Some(tx) => it.set.page_in(&mut *tx.lock().await?, &mut scan, limit).await?,
                None => it.set.page(&mut scan, limit).await?,
            };
            Ok(members.into_iter().map(Key::try_from).collect::<Result<Vec<_>, _>>()?)
        })
    }
}
