//! Finding entries by their index keys.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use milonga_runtime::{Error, Transaction};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::declared::DeclaredIndex;
use crate::run::Run;
use crate::value::{Key, Value};
use crate::{Like, Scan, key};

/// The entries of a map, by keys of the type `I` that are worked out from their values. An
/// [`IndexedMap`](crate::IndexedMap) gives it.
///
/// Entries that have one index key are in the order of their own [keys' bytes](crate::key). In a
/// transaction, a lookup conflicts with the writes of the entries that have or get an index key
/// which it covers.
pub struct Index<I, K, V> {
    declared: Arc<DeclaredIndex>,
    types: PhantomData<fn(I, K) -> V>,
}

impl<I, K, V> Index<I, K, V> {
    pub(super) fn new(declared: Arc<DeclaredIndex>) -> Self {
        Self { declared, types: PhantomData }
    }
}

impl<I: DeserializeOwned, K: DeserializeOwned, V: DeserializeOwned> Index<I, K, V> {
    fn decode(row: &Key, value: &Value) -> Result<(I, K, V), Error> {
        let (index_key, key) = key::decode_fields(row.as_ref())?;
        Ok((index_key, key, value.decode()?))
    }

    fn entries(rows: &[(Key, Value)]) -> Result<Vec<(K, V)>, Error> {
        let entries = rows.iter().map(|(row, value)| Self::decode(row, value));
        entries.map(|entry| entry.map(|(_, key, value)| (key, value))).collect()
    }

    fn only(&self, index_key: &Key, rows: &[(Key, Value)]) -> Result<Option<(K, V)>, Error> {
        match rows {
            [] | [_] => Ok(Self::entries(rows)?.pop()),
            _ => Err(self.declared.duplicate(index_key)),
        }
    }

    fn run_of(&self, scan: &Scan<I>) -> Result<Run, Error> {
        let why = "cannot be scanned, since its type of key may have another order than its bytes";
        scan.as_range()?.as_bytes().ok_or_else(|| self.declared.refusal(why))
    }

    /// The entry that has the index key. It fails with [`Error::Duplicate`] if several do.
    pub async fn get<Q: Serialize + ?Sized>(&self, index_key: &Q) -> Result<Option<(K, V)>, Error>
    where
        I: Like<Q>,
    {
        let key = Key::encode(index_key)?;
        self.only(&key, &Run::of(key.as_ref()).read(&*self.declared, 2).await?)
    }

    /// [`Index::get`], in a transaction.
    pub async fn get_in<Q: Serialize + ?Sized>(
        &self,
        transaction: &mut Transaction,
        index_key: &Q,
    ) -> Result<Option<(K, V)>, Error>
    where
        I: Like<Q>,
    {
        let key = Key::encode(index_key)?;
        let rows = Run::of(key.as_ref()).read_in(transaction, &*self.declared, usize::MAX).await?;
        self.only(&key, &rows)
    }

    /// Every entry that has the index key.
    pub async fn get_all<Q: Serialize + ?Sized>(&self, index_key: &Q) -> Result<Vec<(K, V)>, Error>
    where
        I: Like<Q>,
    {
        let run = Run::of(Key::encode(index_key)?.as_ref());
        Self::entries(&run.read(&*self.declared, usize::MAX).await?)
    }

    /// [`Index::get_all`], in a transaction.
    pub async fn get_all_in<Q: Serialize + ?Sized>(
        &self,
        transaction: &mut Transaction,
        index_key: &Q,
    ) -> Result<Vec<(K, V)>, Error>
    where
        I: Like<Q>,
    {
        let run = Run::of(Key::encode(index_key)?.as_ref());
        Self::entries(&run.read_in(transaction, &*self.declared, usize::MAX).await?)
    }

    /// The next `limit` entries of a scan of index keys, each after the index key that it was found
    /// by. It is refused if `I` may have [another order](crate::key) than its bytes.
    pub async fn page(&self, scan: &mut Scan<I>, limit: usize) -> Result<Vec<(I, K, V)>, Error> {
        let rows = self.run_of(scan)?.read(&*self.declared, limit).await?;
        scan.advance(rows, Self::decode)
    }

    /// [`Index::page`], in a transaction. It does not conflict with writes beyond the page.
    pub async fn page_in(
        &self,
        transaction: &mut Transaction,
        scan: &mut Scan<I>,
        limit: usize,
    ) -> Result<Vec<(I, K, V)>, Error> {
        let rows = self.run_of(scan)?.read_in(transaction, &*self.declared, limit).await?;
        scan.advance(rows, Self::decode)
    }
}

impl<I, K, V> Clone for Index<I, K, V> {
    fn clone(&self) -> Self {
        Self::new(self.declared.clone())
    }
}

impl<I, K, V> fmt::Debug for Index<I, K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Index").field(&self.declared.name()).finish()
    }
}
