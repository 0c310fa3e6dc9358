//! Secondary indexes.
//!
//! An index is part of its map's view, so one update changes both, and they share checkpoints,
//! history and deletion. A view holds bytes and has no function to index them with, so a writer
//! sends each entry's index keys along.
//!
//! A write that is acknowledged must be applied, even if its writer has no such function. The view
//! then drops the entry's rows and lists it as *unindexed*. A lookup has the function, and indexes
//! those entries in a copy of the view before it reads. So no lookup is stale, whoever wrote.

pub(super) mod conflict;
mod declared;
mod lookup;
pub(super) mod view;
mod write;

use std::fmt::{self, Debug};
use std::ops::Deref;
use std::sync::Arc;

use milonga_runtime::{AnyHandle, AsHandle, Error, Offset, Transaction, encoding};
use serde::Serialize;
use serde::de::DeserializeOwned;

use self::declared::{Declaration, DeclaredIndex};
pub use self::lookup::Index;
use self::view::IndexOp;
use self::write::IndexWriter;
pub(super) use self::write::undeclared;
use super::Map;
use super::transaction::value_in;
use crate::value::{Blob, Key, Value};
use crate::{Like, key_type, swap};

/// A [`Map`] whose writes keep its indexes, in the same commit as their entry.
///
/// ```no_run
/// # use milonga_objects::{Error, Map, Runtime};
/// # #[derive(serde::Serialize, serde::Deserialize)]
/// # struct User { email: String }
/// # async fn example(runtime: Runtime) -> Result<(), Error> {
/// let mut users = runtime.open::<Map<u64, User>>("users").await?.indexed();
/// let by_email = users.unique_index("email", |user| [user.email.clone()]).await?;
/// users.put(&7, &User { email: "ana@example.com".into() }).await?;
/// let found = by_email.get("ana@example.com").await?;
/// # Ok(())
/// # }
/// ```
///
/// Each write here reads its entry, so it is a transaction or part of one. Every other call is that
/// of the [`Map`].
pub struct IndexedMap<K, V> {
    map: Map<K, V>,
    writer: IndexWriter,
}

impl<K, V> Map<K, V> {
    /// This map, with no index declared yet.
    pub fn indexed(&self) -> IndexedMap<K, V> {
        let writer = IndexWriter { map: self.handle.clone(), declared: Vec::new() };
        IndexedMap { map: self.clone(), writer }
    }

    /// The names of the map's indexes, those that are still being built too.
    pub async fn indexes(&self) -> Result<Vec<String>, Error> {
        Ok(declared::definitions(&self.handle).await?.into_keys().collect())
    }

    /// Removes an index if it is there. Its lookups then fail, in every process.
    pub async fn drop_index(&self, name: &str) -> Result<(), Error> {
        self.handle.write(declared::update(name, IndexOp::Drop)).await.map(drop)
    }
}

fn describe<K: DeserializeOwned + Debug>(key: &Key) -> String {
    key.decode::<K>().map_or_else(|error| error.to_string(), |key| format!("{key:?}"))
}

impl<K: Serialize + DeserializeOwned + Debug, V: Serialize + DeserializeOwned> IndexedMap<K, V> {
    /// Declares an index, in which an entry has each key that `keys` gives for its value: an array
    /// of one, an `Option`, or a collection.
    ///
    /// If the map lacks the index, this builds it first, while writers go on. `keys` must depend on
    /// the value alone, and be the same in every program. To change it, use another name.
    pub async fn index<I, C>(
        &mut self,
        name: &str,
        keys: fn(&V) -> C,
    ) -> Result<Index<I, K, V>, Error>
    where
        I: Serialize + DeserializeOwned + Debug + 'static,
        C: IntoIterator<Item = I> + 'static,
        V: 'static,
    {
        self.declare(name, false, keys).await
    }

    /// [`IndexedMap::index`], where no two entries can have one index key. A write that would break
    /// that fails with [`Error::Duplicate`], and so does this call if the entries already do.
    ///
    /// A hosted handle that has not declared the index can no longer put values.
    pub async fn unique_index<I, C>(
        &mut self,
        name: &str,
        keys: fn(&V) -> C,
    ) -> Result<Index<I, K, V>, Error>
    where
        I: Serialize + DeserializeOwned + Debug + 'static,
        C: IntoIterator<Item = I> + 'static,
        V: 'static,
    {
        self.declare(name, true, keys).await
    }

    async fn declare<I, C>(
        &mut self,
        name: &str,
        is_unique: bool,
        keys: fn(&V) -> C,
    ) -> Result<Index<I, K, V>, Error>
    where
        I: Serialize + DeserializeOwned + Debug + 'static,
        C: IntoIterator<Item = I> + 'static,
        V: 'static,
    {
        let describe_entry: fn(&Key) -> String = describe::<K>;
        let function = Box::new(move |key: &[u8], value: &[u8]| {
            let value = encoding::decode(value).map_err(|error| match error {
                Error::Decode(why) => {
                    Error::Decode(format!("the entry {}: {why}", describe_entry(&key.into())))
                }
                _ => error,
            })?;
            keys(&value).into_iter().map(|key| Key::checked::<I>(&key)).collect()
        });
        let (name, shape) = (name.into(), key_type::shape_of::<I>().map(Blob));
        let declaration = Declaration { name, is_unique, shape, function, describe: describe::<I> };
        let index = Arc::new(DeclaredIndex::declare(self.map.handle.clone(), declaration).await?);
        self.writer.declared.retain(|other| other.name() != index.name());
        self.writer.declared.push(index.clone());
        Ok(Index::new(index))
    }
}

impl<K: Serialize + DeserializeOwned, V: Serialize + DeserializeOwned> IndexedMap<K, V> {
    async fn set(&self, key: Key, value: Option<Value>) -> Result<Offset, Error> {
        let offset = self.writer.set_if(key, value, &|_| Ok(true)).await?;
        Ok(offset.expect("a transaction that writes has an offset"))
    }

    /// Sets the key's value, and returns the offset of the commit.
    pub async fn put<Q, W>(&self, key: &Q, value: &W) -> Result<Offset, Error>
    where
        K: Like<Q>,
        V: Like<W>,
        Q: Serialize + ?Sized,
        W: Serialize + ?Sized,
    {
        let (key, value) = super::entry::<K, V>(key, value)?;
        self.set(key, value).await
    }

    /// Removes the key if it is there, and returns the offset of the commit.
    pub async fn delete<Q: Serialize + ?Sized>(&self, key: &Q) -> Result<Offset, Error>
    where
        K: Like<Q>,
    {
        self.set(Key::encode(key)?, None).await
    }

    /// Removes the key, and returns the offset of the commit if it was there.
    pub async fn remove<Q: Serialize + ?Sized>(&self, key: &Q) -> Result<Option<Offset>, Error>
    where
        K: Like<Q>,
    {
        self.writer.set_if(Key::encode(key)?, None, &|old| Ok(old.is_some())).await
    }

    /// As [`Map::compare_and_swap`].
    pub async fn compare_and_swap<Q: Serialize + ?Sized>(
        &self,
        key: &Q,
        expected: Option<&V>,
        value: Option<&V>,
    ) -> Result<bool, Error>
    where
        K: Like<Q>,
        V: Sync,
    {
        let (key, value) = super::swapped::<K, V>(key, value)?;
        let is_expected = |old: Option<&Value>| swap::is_expected(old, expected);
        Ok(self.writer.set_if(key, value, &is_expected).await?.is_some())
    }

    /// Sets the key's value in a transaction. If that is refused, the transaction is aborted.
    pub async fn put_in<Q, W>(
        &self,
        transaction: &mut Transaction,
        key: &Q,
        value: &W,
    ) -> Result<(), Error>
    where
        K: Like<Q>,
        V: Like<W>,
        Q: Serialize + ?Sized,
        W: Serialize + ?Sized,
    {
        self.writer.set_in(transaction, super::entry::<K, V>(key, value)).await
    }

    /// Removes the key in a transaction.
    pub async fn delete_in<Q: Serialize + ?Sized>(
        &self,
        transaction: &mut Transaction,
        key: &Q,
    ) -> Result<(), Error>
    where
        K: Like<Q>,
    {
        self.writer.set_in(transaction, Key::encode(key).map(|key| (key, None))).await
    }

    /// As [`Map::move_in`]. The entry leaves this map's indexes, and enters those of `to`.
    pub async fn move_in<Q: Serialize + ?Sized>(
        &self,
        transaction: &mut Transaction,
        key: &Q,
        to: &Self,
    ) -> Result<bool, Error>
    where
        K: Like<Q>,
    {
        let key = Key::encode(key).map_err(|error| transaction.abort(error))?;
        let Some(value) = value_in(transaction, &self.map.handle, &key).await? else {
            return Ok(false);
        };
        self.writer.set_in(transaction, Ok((key.clone(), None))).await?;
        to.writer.set_in(transaction, Ok((key, Some(value)))).await.map(|()| true)
    }
}

impl<K, V> Deref for IndexedMap<K, V> {
    type Target = Map<K, V>;

    fn deref(&self) -> &Map<K, V> {
        &self.map
    }
}

impl<K, V> AsHandle for IndexedMap<K, V> {
    fn as_handle(&self) -> AnyHandle<'_> {
        self.map.as_handle()
    }
}

impl<K, V> Clone for IndexedMap<K, V> {
    fn clone(&self) -> Self {
        Self { map: self.map.clone(), writer: self.writer.clone() }
    }
}

impl<K, V> Debug for IndexedMap<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("IndexedMap").field(&self.map.handle.name()).finish()
    }
}
