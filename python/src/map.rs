//! A map, and the feed of its changes.

use std::sync::Mutex;

use milonga_objects::key::AnyKey;
use milonga_objects::{Error, FeedPosition, History, MapChange, MapCommit, MapFeed};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;

use crate::args::Seconds;
use crate::call::Call;
use crate::failure::Failure;
use crate::held::{Held, hold};
use crate::keys::{Keys, Selection};
use crate::lock;
use crate::transaction::Transaction;
use crate::value::{Key, Value};

type Object = milonga_objects::Map<AnyKey, Value>;

/// A value that may be absent is a tuple of one or `None`, since `None` is a value too.
type Present = Option<(Value,)>;

#[pyclass(frozen, from_py_object, module = "milonga._native")]
#[derive(Clone)]
pub(crate) struct Map(Held<Shared>);

struct Shared {
    map: Object,
    keys: Keys,
}

impl Map {
    pub(crate) fn new(map: Object) -> Self {
        Self(hold(Shared { keys: Keys::of(map.handle()), map }))
    }

    pub(crate) fn object(&self) -> &Object {
        &self.0.map
    }
}

#[pymethods]
impl Map {
    fn get(&self, key: Value, tx: Option<Transaction>) -> Call {
        Call::on(&self.0, |it| async move {
            let key = it.keys.key(&key)?;
            let value = match tx {
                Some(tx) => it.map.get_in(&mut *tx.lock().await?, &key).await?,
                None => it.map.get(&key).await?,
            };
            Ok(value.map(|value| (value,)))
        })
    }

    fn put(&self, key: Value, value: Value, tx: Option<Transaction>) -> Call {
        Call::on(&self.0, |it| async move {
            let key = it.keys.key(&key)?;
            match tx {
                Some(tx) => it.map.put_in(&mut *tx.lock().await?, &key, &value)?,
                None => _ = it.map.put(&key, &value).await?,
            }
            Ok(())
        })
    }

    fn update(&self, entries: Vec<(Value, Value)>, tx: Option<Transaction>) -> Call {
        Call::on(&self.0, |it| async move {
            let entries = entries.into_iter().map(|(key, value)| Ok((it.keys.key(&key)?, value)));
            let entries: Vec<_> = entries.collect::<Result<_, Error>>()?;
            let put_all = |tx: &mut milonga_objects::Transaction| {
                entries.iter().try_for_each(|(key, value)| it.map.put_in(tx, key, value))
            };
            match tx {
                Some(tx) => put_all(&mut *tx.lock().await?)?,
                None => it.map.handle().runtime().transact(async |tx| put_all(tx)).await?,
            }
            Ok(())
        })
    }

    fn delete(&self, key: Value, tx: Option<Transaction>) -> Call {
        Call::on(&self.0, |it| async move {
            let key = it.keys.key(&key)?;
            Ok(match tx {
                Some(tx) => it.map.delete_in(&mut *tx.lock().await?, &key).map(|()| None)?,
                None => Some(it.map.remove(&key).await?.is_some()),
            })
        })
    }

    fn compare_and_swap(&self, key: Value, expected: Present, value: Present) -> Call {
        Call::on(&self.0, |it| async move {
            let (key, [expected, value]) =
                (it.keys.key(&key)?, [expected, value].map(|v| Some(v?.0)));
            Ok(it.map.compare_and_swap(&key, expected.as_ref(), value.as_ref()).await?)
        })
    }

    fn clear(&self, tx: Option<Transaction>) -> Call {
        Call::on(&self.0, |it| async move {
            match tx {
                Some(tx) => it.map.clear_in(&mut *tx.lock().await?)?,
                None => _ = it.map.clear().await?,
            }
            Ok(())
        })
    }

    fn size(&self, tx: Option<Transaction>) -> Call {
        Call::on(&self.0, |it| async move {
            Ok(match tx {
                Some(tx) => it.map.len_in(&mut *tx.lock().await?).await?,
                None => it.map.len().await?,
            })
        })
    }

    fn items(&self, keys: Selection, limit: Option<usize>, tx: Option<Transaction>) -> Call {
        Call::on(&self.0, |it| async move {
            let (mut scan, limit) = (it.keys.scan(keys)?, limit.unwrap_or(usize::MAX));
            let items: Walk = match tx {
                Some(tx) => {
                    let page = it.map.page_in(&mut *tx.lock().await?, &mut scan, limit).await?;
                    Box::new(page.into_iter().map(Ok))
                }
                None => Box::new(it.map.walk(scan).await?.take(limit)),
            };
            Ok(Items(Mutex::new(items)))
        })
    }

    fn feed(&self, start: Option<String>, keys: Selection) -> Call {
        Call::on(&self.0, |it| async move {
            let start: FeedPosition = match start {
                Some(text) => {
                    text.parse().map_err(|why| Failure::invalid(format!("{text:?}: {why}")))?
                }
                None => it.map.handle().runtime().now().await?.into(),
            };
            let feed = it.map.feed(start, it.keys.scan(keys)?)?;
            Ok(Feed(hold(Following { feed: feed.into(), fetched: Mutex::default() })))
        })
    }

    fn keep_history(&self, duration: Seconds) -> Call {
        let history = History::For(duration.0);
        Call::on(&self.0, |it| async move { Ok(it.map.handle().keep_history(history).await?) })
    }
}

type Walk = Box<dyn Iterator<Item = Result<(AnyKey, Value), Error>> + Send>;

/// Some entries as they were at one moment, which are in memory.
#[pyclass(frozen, module = "milonga._native")]
pub(crate) struct Items(Mutex<Walk>);

#[pymethods]
impl Items {
    fn __iter__(this: Bound<'_, Self>) -> Bound<'_, Self> {
        this
    }

    fn __next__(&self) -> Result<Option<(Key, Value)>, Failure> {
        let Some((key, value)) = lock(&self.0).next().transpose()? else { return Ok(None) };
        Ok(Some((key.try_into()?, value)))
    }
}

/// A commit waits here, and not in a call's result, so that one which is interrupted skips none.
#[pyclass(frozen, module = "milonga._native")]
pub(crate) struct Feed(Held<Following>);

struct Following {
    feed: tokio::sync::Mutex<MapFeed<AnyKey, Value>>,
    /// With a position from which it is the next.
    fetched: Mutex<Option<(FeedPosition, MapCommit<AnyKey, Value>)>>,
}

/// `(changes, offset, resume)`, where a change is `(kind, key, value)`.
fn describe(py: Python<'_>, commit: MapCommit<AnyKey, Value>) -> PyResult<Py<PyAny>> {
    let changes = commit.changes.into_iter().map(|change| {
        Ok(match change {
            MapChange::Put(key, value) => ("put", key.try_into()?, value),
            MapChange::Removed(key) => ("delete", key.try_into()?, Value::None),
            MapChange::Cleared => ("clear", Key(Value::None), Value::None),
            _ => return Err(Error::Decode("a change is of an unknown kind".into())),
        })
    });
    let changes = changes.collect::<Result<Vec<_>, Error>>().map_err(Failure::from)?;
    (changes, commit.offset.0, commit.resume.to_string()).into_py_any(py)
}

#[pymethods]
impl Feed {
    /// Has a commit wait to be taken.
    fn fetch(&self) -> Call {
        Call::on(&self.0, |it| async move {
            let mut feed = it.feed.lock().await;
            if lock(&it.fetched).is_none() {
                let fetched = (feed.position(), feed.next().await?);
                *lock(&it.fetched) = Some(fetched);
            }
            Ok(())
        })
    }

    /// One that has no form in Python stays.
    fn take(&self, py: Python<'_>) -> PyResult<Option<Py<PyAny>>> {
        let Some((position, commit)) = self.0.with(|it| lock(&it.fetched).clone())? else {
            return Ok(None);
        };
        let described = describe(py, commit)?;
        // Making it can run finalizers, and so let another thread take it first.
        Ok(lock(&self.0.fetched).take_if(|(now, _)| *now == position).map(|_| described))
    }

    fn position(&self) -> Call {
        Call::on(&self.0, |it| async move {
            let position = it.feed.lock().await.position();
            Ok(lock(&it.fetched).as_ref().map_or(position, |fetched| fetched.0).to_string())
        })
    }
}
