//! Each kind of object, used as a table.

use fastrand::Rng;
use milonga_objects::{Counter, LogMap, Map, Register, Set};
use milonga_runtime::{AsHandle, Error, Handle, History, Open, Runtime, Server, Transaction};

use super::Bug;
use super::model::{Change, KEYS, Query, Rows, TableId};
use super::table::{Table, Update, has};
use crate::cluster::seed::pick;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Table,
    Map,
    LogMap,
    Set,
    Counter,
    Register,
}

impl Kind {
    pub(super) fn query(self, rng: &mut Rng) -> Query {
        let key = rng.u8(..KEYS);
        let (get, range) = (Query::Get(key), Query::Range(key, rng.u8(key + 1..=KEYS)));
        match self {
            Self::Table | Self::Map | Self::Set => pick(rng, &[get, get, get, range, Query::Len]),
            Self::LogMap => pick(rng, &[get, get, get, Query::Len]),
            Self::Counter | Self::Register => Query::Get(0),
        }
    }

    /// `value` is that of no other change.
    pub(super) fn change(self, rng: &mut Rng, value: u64) -> Change {
        let key = rng.u8(..KEYS);
        match (self, rng.u32(..40)) {
            (Self::Counter, _) => Change::Add(0, value),
            (Self::Register, _) => Change::Put(0, value),
            (Self::Table | Self::Map, 0) => Change::Clear,
            (_, ..10) | (Self::Set, ..20) => Change::Remove(key),
            (Self::Set, _) => Change::Put(key, 1),
            (Self::Table, ..20) => Change::Add(key, value),
            _ => Change::Put(key, value),
        }
    }
}

#[derive(Clone)]
enum Object {
    Table(Handle<Table>),
    Map(Map<u8, u64>),
    LogMap(LogMap<u8, u64>),
    Set(Set<u8>),
    Counter(Counter),
    Register(Register<u64>),
}

/// Evaluates `$body` with the handle beneath an object of any kind.
macro_rules! with_handle {
    ($object:expr, |$handle:ident| $body:expr) => {
        match $object {
            Object::Table($handle) => $body,
            Object::Map(it) => with_handle!(@ it, $handle, $body),
            Object::LogMap(it) => with_handle!(@ it, $handle, $body),
            Object::Set(it) => with_handle!(@ it, $handle, $body),
            Object::Counter(it) => with_handle!(@ it, $handle, $body),
            Object::Register(it) => with_handle!(@ it, $handle, $body),
        }
    };
    (@ $wrapper:ident, $handle:ident, $body:expr) => {{
        let $handle = $wrapper.handle();
        $body
    }};
}

/// One runtime's way to one table.
#[derive(Clone)]
pub(super) struct Site {
    pub(super) id: TableId,
    pub(super) kind: Kind,
    pub(super) is_hosted: bool,
    object: Object,
}

async fn open<T: Open>(runtime: &Runtime, id: TableId, is_hosted: bool) -> Result<T, Error> {
    let name = id.to_string();
    if is_hosted { runtime.open(&name).await } else { runtime.open_remote(&name).await }
}

pub(super) fn row(key: u8, value: Option<u64>) -> Rows {
    value.map(|value| (key, value)).into_iter().collect()
}

fn length(len: usize) -> Rows {
    row(0, Some(len as u64))
}

fn members(keys: Vec<u8>) -> Rows {
    keys.into_iter().map(|key| (key, 1)).collect()
}

fn sum(sum: i128) -> Rows {
    row(0, (sum != 0).then_some(sum as u64))
}

impl Site {
    pub(super) async fn open(
        runtime: &Runtime,
        id: TableId,
        kind: Kind,
        is_hosted: bool,
    ) -> Result<Self, Error> {
        let object = match kind {
            Kind::Table => Object::Table(open(runtime, id, is_hosted).await?),
            Kind::Map => Object::Map(open(runtime, id, is_hosted).await?),
            Kind::LogMap => Object::LogMap(open(runtime, id, is_hosted).await?),
            Kind::Set => Object::Set(open(runtime, id, is_hosted).await?),
            Kind::Counter => Object::Counter(open(runtime, id, is_hosted).await?),
            Kind::Register => Object::Register(open(runtime, id, is_hosted).await?),
        };
        Ok(Self { id, kind, is_hosted, object })
    }

    /// The handle, if it hosts a [`Table`].
    pub(super) fn table(&self) -> Option<&Handle<Table>> {
        self.any_table().filter(|_| self.is_hosted)
    }

    /// The same, hosted or not.
    pub(super) fn any_table(&self) -> Option<&Handle<Table>> {
        if let Object::Table(table) = &self.object { Some(table) } else { None }
    }

    pub(super) fn as_handle(&self) -> &dyn AsHandle {
        with_handle!(&self.object, |handle| handle)
    }

    pub(super) async fn offer(&self, server: &Server) -> Result<(), Error> {
        with_handle!(&self.object, |handle| server.offer(handle).await)
    }

    pub(super) async fn keep(&self, history: History) -> Result<(), Error> {
        with_handle!(&self.object, |handle| handle.keep_history(history).await)
    }

    pub(super) async fn checkpoint(&self) -> Result<(), Error> {
        with_handle!(&self.object, |handle| handle.checkpoint().await)
    }

    pub(super) async fn read(&self, query: Query) -> Result<Rows, Error> {
        let answer = |table: &Table| query.answer(&table.rows);
        Ok(match (&self.object, query) {
            (Object::Table(it), _) if self.is_hosted && has(Bug::StaleReads) => {
                it.read_stale(answer)?
            }
            (Object::Table(it), _) => it.read_keys(&Table::keys_of(query), answer).await?,
            (Object::Map(it), Query::Get(key)) => row(key, it.get(&key).await?),
            (Object::Map(it), Query::Range(..)) => Rows::from_iter(it.range(query.keys()).await?),
            (Object::Map(it), Query::Len) => length(it.len().await?),
            (Object::LogMap(it), Query::Get(key)) => row(key, it.get(&key).await?),
            (Object::LogMap(it), _) => length(it.len().await?),
            (Object::Set(it), Query::Get(key)) => row(key, it.contains(&key).await?.then_some(1)),
            (Object::Set(it), Query::Range(..)) => members(it.scan(query.keys(), 99).await?),
            (Object::Set(it), Query::Len) => length(it.len().await?),
            (Object::Counter(it), _) => sum(it.get().await?),
            (Object::Register(it), _) => row(0, it.get().await?),
        })
    }

    pub(super) async fn read_in(&self, tx: &mut Transaction, query: Query) -> Result<Rows, Error> {
        let answer = |table: &Table| query.answer(&table.rows);
        Ok(match (&self.object, query) {
            _ if has(Bug::ReadsOutside) => self.read(query).await?,
            (Object::Table(it), _) => tx.read(it, &Table::keys_of(query), answer).await?,
            (Object::Map(it), Query::Get(key)) => row(key, it.get_in(tx, &key).await?),
            (Object::Map(it), Query::Range(..)) => {
                Rows::from_iter(it.range_in(tx, query.keys()).await?)
            }
            (Object::Map(it), Query::Len) => length(it.len_in(tx).await?),
            (Object::LogMap(it), Query::Get(key)) => row(key, it.get_in(tx, &key).await?),
            (Object::LogMap(it), _) => length(it.keys_in(tx, .., 99).await?.len()),
            (Object::Set(it), Query::Get(key)) => {
                row(key, it.contains_in(tx, &key).await?.then_some(1))
            }
            (Object::Set(it), Query::Range(..)) => members(it.scan_in(tx, query.keys(), 99).await?),
            (Object::Set(it), Query::Len) => length(it.len_in(tx).await?),
            (Object::Counter(it), _) => sum(it.get_in(tx).await?),
            (Object::Register(it), _) => row(0, it.get_in(tx).await?),
        })
    }

    /// Gives what the key held before, if the call tells that.
    pub(super) async fn write(&self, update: Update) -> Result<Option<Rows>, Error> {
        let key = update.change.key().unwrap_or_default();
        match (&self.object, update.change) {
            (Object::Table(it), change) if self.is_hosted && change != Change::Clear => {
                if has(Bug::UpdatesRepeated) {
                    it.update(update).await?;
                }
                return Ok(Some(row(key, it.update(update).await?)));
            }
            (Object::Counter(it), Change::Add(_, amount)) if self.is_hosted => {
                return Ok(Some(sum(it.add(amount as i64).await? - i128::from(amount))));
            }
            (Object::Set(it), Change::Put(..)) if self.is_hosted => {
                return Ok(Some(row(key, (!it.insert(&key).await?).then_some(1))));
            }
            (Object::Table(it), _) => it.write(update).await.map(drop),
            (Object::Map(it), Change::Put(_, value)) => it.put(&key, &value).await.map(drop),
            (Object::LogMap(it), Change::Put(_, value)) => it.put(&key, &value).await.map(drop),
            (Object::Register(it), Change::Put(_, value)) => it.set(&value).await.map(drop),
            _ => {
                let mut tx = with_handle!(&self.object, |handle| handle.runtime().begin());
                self.write_in(&mut tx, update)?;
                tx.commit().await.map(drop)
            }
        }?;
        Ok(None)
    }

    pub(super) fn write_in(&self, tx: &mut Transaction, update: Update) -> Result<(), Error> {
        match (&self.object, update.change) {
            (Object::Table(it), _) => tx.write(it, update),
            (Object::Map(it), Change::Put(key, value)) => it.put_in(tx, &key, &value),
            (Object::Map(it), Change::Remove(key)) => it.delete_in(tx, &key),
            (Object::Map(it), Change::Clear) => it.clear_in(tx),
            (Object::LogMap(it), Change::Put(key, value)) => it.put_in(tx, &key, &value),
            (Object::LogMap(it), Change::Remove(key)) => it.delete_in(tx, &key),
            (Object::Set(it), Change::Put(key, _)) => it.insert_in(tx, &key),
            (Object::Set(it), Change::Remove(key)) => it.remove_in(tx, &key),
            (Object::Counter(it), Change::Add(_, amount)) => it.add_in(tx, amount as i64),
            (Object::Register(it), Change::Put(_, value)) => it.set_in(tx, &value),
            (_, change) => unreachable!("a {:?} takes no {change:?}", self.kind),
        }
    }
}
