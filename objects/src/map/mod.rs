//! An ordered map in memory.

mod index;
mod many;
mod set_bytes;
mod subscription;
mod transaction;
mod view;
mod writer;

use std::marker::PhantomData;
use std::ops::RangeBounds;

use milonga_runtime::{Error, FeedPosition, Handle, Keys, Offset};
use serde::Serialize;
use serde::de::DeserializeOwned;

use self::index::undeclared;
pub use self::index::{Index, IndexedMap};
pub use self::subscription::{MapChange, MapCommit, MapFeed, MapSubscription};
use self::view::{MapOp, MapUpdate, MapView};
pub use self::writer::MapWriter;
use crate::range::Range;
use crate::value::{Key, Value};
use crate::{Like, Scan, swap};

/// A map in the order of its [keys](crate::key). Transactions conflict by key and by range.
pub struct Map<K, V> {
    handle: Handle<MapView>,
    types: PhantomData<fn() -> (K, V)>,
}

crate::wrapper!(Map<K, V>, MapView, keys: K);
crate::versioned!(Map<K, V>);

/// A key that is to be stored, and its value.
fn entry<K: Serialize + DeserializeOwned, V: Serialize + DeserializeOwned>(
    key: &(impl Serialize + ?Sized),
    value: &(impl Serialize + ?Sized),
) -> Result<(Key, Option<Value>), Error> {
    Ok((Key::checked::<K>(key)?, Some(Value::encode::<V>(value)?)))
}

/// The same, or with no value a key that is to be removed.
fn swapped<K: Serialize + DeserializeOwned, V: Serialize + DeserializeOwned>(
    key: &(impl Serialize + ?Sized),
    value: Option<&V>,
) -> Result<(Key, Option<Value>), Error> {
    value.map_or_else(|| Ok((Key::encode(key)?, None)), |value| entry::<K, V>(key, value))
}

fn put<K: Serialize + DeserializeOwned, V: Serialize + DeserializeOwned>(
    map: &Handle<MapView>,
    key: &(impl Serialize + ?Sized),
    value: &(impl Serialize + ?Sized),
) -> Result<MapUpdate, Error> {
    let (key, value) = entry::<K, V>(key, value)?;
    undeclared(map, MapOp::Set(key, value))
}

fn delete<Q: Serialize + ?Sized>(map: &Handle<MapView>, key: &Q) -> Result<MapUpdate, Error> {
    undeclared(map, MapOp::Set(Key::encode(key)?, None))
}

impl<K: Serialize + DeserializeOwned, V: Serialize + DeserializeOwned> Map<K, V> {
    fn decode(key: &Key, value: &Value) -> Result<(K, V), Error> {
        Ok((key.decode()?, value.decode()?))
    }

    /// The key's value.
    pub async fn get<Q: Serialize + ?Sized>(&self, key: &Q) -> Result<Option<V>, Error>
    where
        K: Like<Q>,
    {
        let key = Key::encode(key)?;
        self.handle
            .read_keys(&Keys::one(&key), |view| Value::decode_some(view.entries.get(&key)))
            .await?
    }

    /// The value of each key, all at one moment. It is faster than a [`get`](Map::get) of each.
    pub async fn get_many<'a, Q: Serialize + ?Sized + 'a>(
        &self,
        keys: impl IntoIterator<Item = &'a Q>,
    ) -> Result<Vec<Option<V>>, Error>
    where
        K: Like<Q>,
    {
        let many = many::ManyKeys::encode(keys)?;
        self.handle.read_keys(&many.all, |view| many.values(view)).await?
    }

    /// The key's value, as far as this process has seen.
    pub fn get_stale<Q: Serialize + ?Sized>(&self, key: &Q) -> Result<Option<V>, Error>
    where
        K: Like<Q>,
    {
        let key = Key::encode(key)?;
        self.handle.read_stale(|view| Value::decode_some(view.entries.get(&key)))?
    }

    /// Whether the key has a value.
    pub async fn contains_key<Q: Serialize + ?Sized>(&self, key: &Q) -> Result<bool, Error>
    where
        K: Like<Q>,
    {
        let key = Key::encode(key)?;
        self.handle.read_keys(&Keys::one(&key), |view| view.entries.contains_key(&key)).await
    }

    /// How many keys there are.
    pub async fn len(&self) -> Result<usize, Error> {
        self.handle.read(|view| view.entries.len()).await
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

    /// The first `limit` entries in a range.
    pub async fn scan(&self, range: impl RangeBounds<K>, limit: usize) -> Result<Vec<(K, V)>, Error>
    where
        K: PartialOrd,
    {
        self.page(&mut Scan::range(range), limit).await
    }

    /// The next `limit` entries of a scan. There are fewer only at its end.
    pub async fn page(&self, scan: &mut Scan<K>, limit: usize) -> Result<Vec<(K, V)>, Error> {
        let page = scan.as_range()?.scan(&self.handle, limit).await?;
        scan.advance(page, Self::decode)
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
        self.walk(Scan::range(range)).await
    }

    /// [`Map::entries`], for a scan. A remote map fetches them all at once.
    pub async fn walk(
        &self,
        scan: Scan<K>,
    ) -> Result<impl Iterator<Item = Result<(K, V), Error>> + use<K, V>, Error> {
        let entries = scan.into_range()?.walk(&self.handle).await?;
        Ok(entries.map(|(key, value)| Self::decode(&key, &value)))
    }

    /// Sets the key's value, and returns the offset of the update.
    pub async fn put<Q, W>(&self, key: &Q, value: &W) -> Result<Offset, Error>
    where
        K: Like<Q>,
        V: Like<W>,
        Q: Serialize + ?Sized,
        W: Serialize + ?Sized,
    {
        self.handle.write(put::<K, V>(&self.handle, key, value)?).await
    }

    /// Removes the key if it is there, and returns the offset of the update.
    pub async fn delete<Q: Serialize + ?Sized>(&self, key: &Q) -> Result<Offset, Error>
    where
        K: Like<Q>,
    {
        self.handle.write(delete(&self.handle, key)?).await
    }

    /// Removes the key, and returns the offset of the update if it was there.
    pub async fn remove<Q: Serialize + ?Sized>(&self, key: &Q) -> Result<Option<Offset>, Error>
    where
        K: Like<Q>,
    {
        let (offset, was_there) =
            self.handle.update_with_offset(delete(&self.handle, key)?).await?;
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
        let (key, value) = swapped::<K, V>(key, value)?;
        let find = |view: &MapView| view.entries.get(&key).map(Value::from);
        let update =
            |found| undeclared(&self.handle, MapOp::Swap(key.clone(), found, value.clone()));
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
        let entries = range.select(&view.entries, usize::MAX)?;
        let entries = entries.iter().map(|(key, value)| Self::decode(key, value));
        Ok((entries.collect::<Result<_, _>>()?, MapSubscription::new(updates, range)))
    }

    /// Every commit from a position on that changes any keys of a scan. It works without hosting.
    ///
    /// A feed from an offset starts where a view [at that offset](crate::Runtime::open_at) ends.
    pub fn feed(
        &self,
        from: impl Into<FeedPosition>,
        keys: Scan<K>,
    ) -> Result<MapFeed<K, V>, Error> {
        let (from, range) = (from.into(), keys.into_range()?);
        Ok(MapFeed::new(self.handle.feed(from), range, from))
    }

    /// A writer whose puts and deletes apply in the order sent, without waiting for one another.
    pub fn ordered(&self) -> Result<MapWriter<K, V>, Error> {
        Ok(MapWriter::new(self.handle.clone(), self.handle.ordered()?))
    }
}
