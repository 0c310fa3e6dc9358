//! The calls on a map that are part of a transaction.

use std::ops::RangeBounds;

use milonga_runtime::{Error, Keys, Transaction};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::view::{MapOp, MapUpdate};
use super::{Map, delete, put};
use crate::Like;
use crate::range::Range;
use crate::value::{Key, Value};

impl<K: Serialize + DeserializeOwned, V: Serialize + DeserializeOwned> Map<K, V> {
    async fn value_in(
        &self,
        transaction: &mut Transaction,
        key: &Key,
    ) -> Result<Option<Value>, Error> {
        let keys = Keys::one(key);
        // What the transaction has overwritten is no read of the map, and cannot conflict.
        let last = transaction.pending(&self.handle, &keys)?.next_back().transpose()?;
        match last {
            Some(MapUpdate(MapOp::Set(_, value))) => Ok(value),
            Some(MapUpdate(MapOp::Clear)) => Ok(None),
            _ => {
                transaction.read(&self.handle, &keys, |view| view.0.get(key).map(Value::from)).await
            }
        }
    }

    /// The key's value, in a transaction. It conflicts with any write of the key, present or not.
    pub async fn get_in<Q: Serialize + ?Sized>(
        &self,
        transaction: &mut Transaction,
        key: &Q,
    ) -> Result<Option<V>, Error>
    where
        K: Like<Q>,
    {
        Value::decode_some(self.value_in(transaction, &Key::encode(key)?).await?.as_ref())
    }

    /// How many keys there are, in a transaction. It conflicts with any write to the map.
    pub async fn len_in(&self, transaction: &mut Transaction) -> Result<usize, Error> {
        transaction.read(&self.handle, &Keys::all(), |view| view.0.len()).await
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

    /// The first `limit` entries in a range, in a transaction. On a hosted map, it does not
    /// conflict with writes beyond them.
    pub async fn scan_in(
        &self,
        transaction: &mut Transaction,
        range: impl RangeBounds<K>,
        limit: usize,
    ) -> Result<Vec<(K, V)>, Error>
    where
        K: PartialOrd,
    {
        Self::decode(Range::encode(range)?.scan_in(transaction, &self.handle, limit).await?)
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
        let update = put::<K, V>(key, value).map_err(|error| transaction.abort(error))?;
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
        let update = delete(key).map_err(|error| transaction.abort(error))?;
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
        let Some(value) = self.value_in(transaction, &key).await? else { return Ok(false) };
        transaction.write(&self.handle, MapUpdate(MapOp::Set(key.clone(), None)))?;
        transaction.write(&to.handle, MapUpdate(MapOp::Set(key, Some(value))))?;
        Ok(true)
    }

    /// Removes every key in a transaction.
    pub fn clear_in(&self, transaction: &mut Transaction) -> Result<(), Error> {
        transaction.write(&self.handle, MapUpdate(MapOp::Clear))
    }
}
