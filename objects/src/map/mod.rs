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
use self::view::{MapOp, MapUpdate, MapView};
pub use self::writer::MapWriter;
use crate::range::Range;
use crate::value::{Key, Value};
use crate::{Like, swap};

/// A map in the order of its [keys](crate::key). Transactions conflict by key and by range.
pub struct Map<K, V> {
    handle: Handle<MapView>,
    types: PhantomData<fn() -> (K, V)>,
}

crate::wrapper!(Map<K, V>, MapView, keys: K);
crate::versioned!(Map<K, V>);

fn put<K: Serialize + DeserializeOwned, V: Serialize + DeserializeOwned>(
    key: &(impl Serialize + ?Sized),
    value: &(impl Serialize + ?Sized),
) -> Result<MapUpdate, Error> {
    Ok(MapUpdate(MapOp::Set(Key::checked::<K>(key)?, Some(Value::encode::<V>(value)?))))
}

fn delete<Q: Serialize + ?Sized>(key: &Q) -> Result<MapUpdate, Error> {
    Ok(MapUpdate(MapOp::Set(Key::encode(key)?, None)))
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
    pub async fn range(&self, range: impl RangeBounds<K>) -> Result<Vec<(K, V)>, Error>
    where
        K: PartialOrd,
    {
        self.scan(range, usize::MAX).await
    }

    /// The first `limit` entries in a range. A remote map fetches the whole range.
    pub async fn scan(&self, range: impl RangeBounds<K>, limit: usize) -> Result<Vec<(K, V)>, Error>
    where
        K: PartialOrd,
    {
        Self::decode(Range::encode(range)?.scan(&self.handle, limit).await?)
    }

    /// The entries in a range as they are now, decoded one by one. It copies nothing, and holds up
    /// no update however long it is kept.
    pub async fn entries<R: RangeBounds<K>>(
        &self,
        range: R,
    ) -> Result<impl Iterator<Item = Result<(K, V), Error>> + use<K, V, R>, Error>
    where
        K: PartialOrd,
    {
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
        self.handle.write(put::<K, V>(key, value)?).await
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
    /// an absent key. Values are compared as [`encoding::holds`](crate::encoding::holds) says.
    pub async fn compare_and_swap<Q: Serialize + ?Sized>(
        &self,
        key: &Q,
        expected: Option<&V>,
        value: Option<&V>,
    ) -> Result<bool, Error>
    where
        K: Like<Q>,
    {
        let key = if value.is_some() { Key::checked::<K>(key) } else { Key::encode(key) }?;
        let value = value.map(Value::encode::<V>).transpose()?;
        let find = |view: &MapView| view.0.get(&key).map(Value::from);
        let update = |found| MapUpdate(MapOp::Swap(key.clone(), found, value.clone()));
        swap::compare_and_swap(&self.handle, expected, find, update, |swapped, _| swapped).await
    }

    /// Removes every key, and returns the offset of the update.
    pub async fn clear(&self) -> Result<Offset, Error> {
        self.handle.write(MapUpdate(MapOp::Clear)).await
    }

    /// The entries in a range now, and every change to that range afterwards.
    pub async fn subscribe(
        &self,
        range: impl RangeBounds<K>,
    ) -> Result<(Vec<(K, V)>, MapSubscription<K, V>), Error>
    where
        K: PartialOrd,
    {
        let range = Range::encode(range)?;
        let (view, updates) = self.handle.subscribe(MapView::clone).await?;
        let entries = range.select(&view.0, usize::MAX)?;
        Ok((Self::decode(entries)?, MapSubscription::new(updates, range)))
    }

    /// A writer whose puts and deletes apply in the order sent, without waiting for one another.
    pub fn ordered(&self) -> Result<MapWriter<K, V>, Error> {
        Ok(MapWriter::new(self.handle.ordered()?))
    }
}
