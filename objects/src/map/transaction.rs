//! The calls on a map that are part of a transaction.

use std::ops::RangeBounds;

use milonga_runtime::{Error, Handle, Keys, Transaction};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::many::ManyKeys;
use super::view::{Effect, MapOp, MapUpdate, MapView};
use super::{Map, delete, put, undeclared};
use crate::value::{Key, Value};
use crate::{Like, Scan};

pub(super) async fn value_in(
    transaction: &mut Transaction,
    map: &Handle<MapView>,
    key: &Key,
) -> Result<Option<Value>, Error> {
    read_in(transaction, map, key, |value| value.map(Value::from)).await
}

async fn read_in<R>(
    transaction: &mut Transaction,
    map: &Handle<MapView>,
    key: &Key,
    read: impl FnOnce(Option<&[u8]>) -> R,
) -> Result<R, Error> {
    let keys = Keys::one(key);
    // What the transaction has overwritten is no read of the map, and cannot conflict.
    let last = transaction.pending(map, &keys)?.next_back().transpose()?;
    match last.as_ref().map(|MapUpdate(write)| write.effect()) {
        Some(Effect::Put(_, value)) => Ok(read(Some(value.as_ref()))),
        Some(Effect::Remove(_) | Effect::Clear) => Ok(read(None)),
        _ => transaction.read(map, &keys, |view| read(view.entries.get(key))).await,
    }
}

impl<K: Serialize + DeserializeOwned, V: Serialize + DeserializeOwned> Map<K, V> {
    /// The key's value, in a transaction. It conflicts with any write of the key, present or not.
    pub async fn get_in<Q: Serialize + ?Sized>(
        &self,
        transaction: &mut Transaction,
        key: &Q,
    ) -> Result<Option<V>, Error>
    where
        K: Like<Q>,
    {
        let key = Key::encode(key)?;
        read_in(transaction, &self.handle, &key, |value| Value::decode_some(value)).await?
    }

    /// The value of each key, in a transaction. It is faster than a [`get_in`](Map::get_in) of
    /// each. A remote map makes one call, unless the transaction has written one of the keys.
    pub async fn get_many_in<'a, Q: Serialize + ?Sized + 'a>(
        &self,
        transaction: &mut Transaction,
        keys: impl IntoIterator<Item = &'a Q>,
    ) -> Result<Vec<Option<V>>, Error>
    where
        K: Like<Q>,
    {
        let many = ManyKeys::encode(keys)?;
        if transaction.pending(&self.handle, &many.all)?.next().is_none() {
            return transaction
                .read_without_pending(&self.handle, &many.all, |view| many.values(view))
                .await?;
        }
        let mut values = Vec::with_capacity(many.each.len());
        for key in &many.each {
            values.push(Box::pin(value_in(transaction, &self.handle, key)).await?);
        }
        values.into_iter().map(Value::decode_some).collect()
    }

    /// How many keys there are, in a transaction. It conflicts with any write to the map.
    pub async fn len_in(&self, transaction: &mut Transaction) -> Result<usize, Error> {
        transaction.read(&self.handle, &Keys::all(), |view| view.entries.len()).await
    }

    /// The entries in a range, in a transaction. It conflicts with any write in the range.
    pub async fn range_in(
        &self,
        transaction: &mut Transaction,
        range: impl RangeBounds<K>,
    ) -> Result<Vec<(K, V)>, Error>
    where
        K: PartialOrd,
    {
        self.scan_in(transaction, range, usize::MAX).await
    }

    /// The first `limit` entries in a range, in a transaction. It does not conflict with writes
    /// beyond them.
    pub async fn scan_in(
        &self,
        transaction: &mut Transaction,
        range: impl RangeBounds<K>,
        limit: usize,
    ) -> Result<Vec<(K, V)>, Error>
    where
        K: PartialOrd,
    {
        self.page_in(transaction, &mut Scan::range(range), limit).await
    }

    /// The next `limit` entries of a scan, in a transaction. It does not conflict with writes
    /// beyond them.
    pub async fn page_in(
        &self,
        transaction: &mut Transaction,
        scan: &mut Scan<K>,
        limit: usize,
    ) -> Result<Vec<(K, V)>, Error> {
        let page = scan.as_range()?.scan_in(transaction, &self.handle, limit).await?;
        scan.advance(page, Self::decode)
    }

    /// Sets the key's value in a transaction.
    pub fn put_in<Q, W>(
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
        let update =
            put::<K, V>(&self.handle, key, value).map_err(|error| transaction.abort(error))?;
        transaction.write(&self.handle, update)
    }

    /// Removes the key in a transaction.
    pub fn delete_in<Q: Serialize + ?Sized>(
        &self,
        transaction: &mut Transaction,
        key: &Q,
    ) -> Result<(), Error>
    where
        K: Like<Q>,
    {
        let update = delete(&self.handle, key).map_err(|error| transaction.abort(error))?;
        transaction.write(&self.handle, update)
    }

    /// Moves the key to another map in a transaction, and says whether this one had it. The value
    /// is not decoded, so it keeps any fields that `V` lacks.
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
        let Some(value) = value_in(transaction, &self.handle, &key).await? else {
            return Ok(false);
        };
        for (map, value) in [(&self.handle, None), (&to.handle, Some(value))] {
            let update = undeclared(map, MapOp::Set(key.clone(), value));
            let update = update.map_err(|error| transaction.abort(error))?;
            transaction.write(map, update)?;
        }
        Ok(true)
    }

    /// Removes every key in a transaction.
    pub fn clear_in(&self, transaction: &mut Transaction) -> Result<(), Error> {
        transaction.write(&self.handle, MapUpdate(MapOp::Clear))
    }
}
