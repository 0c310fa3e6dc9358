//! An ordered map in memory.

mod subscription;
mod transaction;
mod view;
mod writer;

use std::marker::PhantomData;
use std::ops::RangeBounds;

use milonga_runtime::{Error, Handle, Keys, Offset};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use self::subscription::{MapChange, MapSubscription};
use self::view::{Change, Entries, Update};
pub use self::writer::MapWriter;
use crate::Like;
use crate::range::Range;
use crate::value::{Key, Value};

/// A map in the order of its [keys](crate::key). Transactions conflict by key and by range.
pub struct Map<K, V> {
    handle: Handle<Entries>,
    types: PhantomData<fn() -> (K, V)>,
}

crate::wrapper!(Map<K, V>, Entries);

fn put<Q: Serialize + ?Sized, W: Serialize + ?Sized>(key: &Q, value: &W) -> Result<Update, Error> {
    Ok(Update(Change::Set(Key::encode(key)?, Some(Value::encode(value)?))))
}

fn delete<Q: Serialize + ?Sized>(key: &Q) -> Result<Update, Error> {
    Ok(Update(Change::Set(Key::encode(key)?, None)))
}

impl<K: Serialize + DeserializeOwned, V: Serialize + DeserializeOwned> Map<K, V> {
    fn decode(entries: Vec<(Key, Value)>) -> Result<Vec<(K, V)>, Error> {
        entries.into_iter().map(|(key, value)| Ok((key.decode()?, value.decode()?))).collect()
    }

    /// The key's value.
    pub async fn get<Q: Serialize + ?Sized>(&self, key: &Q) -> Result<Option<V>, Error>
    where
        K: Like<Q>,
    {
        let key = Key::encode(key)?;
        self.handle.read_keys(&Keys::one(&key), |view| Value::decode_some(view.0.get(&key))).await?
    }

    /// The key's value, as far as this process has seen.
    pub fn get_stale<Q: Serialize + ?Sized>(&self, key: &Q) -> Result<Option<V>, Error>
    where
        K: Like<Q>,
    {
        let key = Key::encode(key)?;
        self.handle.read_stale(|view| Value::decode_some(view.0.get(&key)))?
    }

    /// Whether the key has a value.
    pub async fn contains_key<Q: Serialize + ?Sized>(&self, key: &Q) -> Result<bool, Error>
    where
        K: Like<Q>,
    {
        let key = Key::encode(key)?;
        self.handle.read_keys(&Keys::one(&key), |view| view.0.contains_key(&key)).await
    }

    /// How many keys there are.
    pub async fn len(&self) -> Result<usize, Error> {
        self.handle.read(|view| view.0.len()).await
    }

    /// Whether there are no keys.
    pub async fn is_empty(&self) -> Result<bool, Error> {
        Ok(self.len().await? == 0)
    }

    /// The entries in a range, in order.
    pub async fn range(&self, range: impl RangeBounds<K>) -> Result<Vec<(K, V)>, Error> {
        self.scan(range, usize::MAX).await
    }

    /// The first `limit` entries in a range. A remote map fetches the whole range.
    pub async fn scan(
        &self,
        range: impl RangeBounds<K>,
        limit: usize,
    ) -> Result<Vec<(K, V)>, Error> {
        Self::decode(Range::encode(range)?.scan(&self.handle, limit).await?)
    }

    /// The entries in a range as they are now, decoded one by one. It copies nothing, and holds up
    /// no update however long it is kept.
    pub async fn entries<R: RangeBounds<K>>(
        &self,
        range: R,
    ) -> Result<impl Iterator<Item = Result<(K, V), Error>> + use<K, V, R>, Error> {
        let entries = Range::encode(range)?.walk(&self.handle).await?;
        Ok(entries.map(|(key, value)| Ok((key.decode()?, value.decode()?))))
    }

    /// Sets the key's value, and returns the offset of the update.
    pub async fn put<Q, W>(&self, key: &Q, value: &W) -> Result<Offset, Error>
    where
        K: Like<Q>,
        V: Like<W>,
        Q: Serialize + ?Sized,
        W: Serialize + ?Sized,
    {
        self.handle.write(put(key, value)?).await
    }

    /// Removes the key if it is there, and returns the offset of the update.
    pub async fn delete<Q: Serialize + ?Sized>(&self, key: &Q) -> Result<Offset, Error>
    where
        K: Like<Q>,
    {
        self.handle.write(delete(key)?).await
    }

    /// Removes the key, and returns the offset of the update if it was there.
    pub async fn remove<Q: Serialize + ?Sized>(&self, key: &Q) -> Result<Option<Offset>, Error>
    where
        K: Like<Q>,
    {
        let (offset, was_there) = self.handle.update_with_offset(delete(key)?).await?;
        Ok(was_there.then_some(offset))
    }

    /// Sets or removes the key if its value is `expected`, and says whether it was. None stands for
    /// an absent key. Values are compared as they are encoded.
    pub async fn compare_and_swap<Q: Serialize + ?Sized>(
        &self,
        key: &Q,
        expected: Option<&V>,
        value: Option<&V>,
    ) -> Result<bool, Error>
    where
        K: Like<Q>,
    {
        let expected = expected.map(Value::encode).transpose()?;
        let swap = Change::Swap(Key::encode(key)?, expected, value.map(Value::encode).transpose()?);
        self.handle.update(Update(swap)).await
    }

    /// Removes every key, and returns the offset of the update.
    pub async fn clear(&self) -> Result<Offset, Error> {
        self.handle.write(Update(Change::Clear)).await
    }

    /// The entries in a range now, and every change to that range afterwards.
    pub async fn subscribe(
        &self,
        range: impl RangeBounds<K>,
    ) -> Result<(Vec<(K, V)>, MapSubscription<K, V>), Error> {
        let range = Range::encode(range)?;
        let (entries, updates) =
            self.handle.subscribe(|view| range.first(view, usize::MAX)).await?;
        Ok((Self::decode(entries)?, MapSubscription::new(updates, range)))
    }

    /// A writer whose puts and deletes apply in the order sent, without waiting for one another.
    pub fn ordered(&self) -> Result<MapWriter<K, V>, Error> {
        Ok(MapWriter::new(self.handle.ordered()?))
    }
}
