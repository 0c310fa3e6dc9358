//! An ordered set in memory.

use std::marker::PhantomData;
use std::ops::RangeBounds;

use milonga_runtime::{Class, Error, Handle, Keys, Object, Page, Place, Transaction};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::run::Ordered;
use crate::tree::Tree;
use crate::value::Key;
use crate::{Like, Scan};

/// The view of a [`Set`].
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct SetView(Tree);

/// An update of a [`Set`]: a key, and whether it is to be a member.
#[derive(Clone, Serialize, Deserialize)]
pub struct SetUpdate(Key, bool);

impl Object for SetView {
    const KIND: &str = "set";
    const READS_BACK: bool = true;
    type Update = SetUpdate;
    /// Whether the set changed.
    type Output = bool;

    fn apply(&mut self, SetUpdate(key, is_member): SetUpdate, _: Place) -> bool {
        if is_member { self.0.insert(key.as_ref(), &[]) } else { self.0.remove(key.as_ref()) }
    }

    fn keys(SetUpdate(key, _): &SetUpdate) -> Keys {
        Keys::one(key)
    }

    fn class(SetUpdate(_, is_member): &SetUpdate) -> Class {
        if *is_member { Class::Adds } else { Class::Frees }
    }

    fn weight(&self) -> Option<u64> {
        Some(self.0.weight())
    }

    fn slice(&self, keys: &Keys) -> Self {
        Self(self.0.slice(keys))
    }

    fn page(&self, keys: &Keys, page: Page) -> Self {
        Self(self.0.page(keys, page))
    }
}

impl Ordered for SetView {
    fn tree(&self) -> &Tree {
        &self.0
    }
}

/// A set in the order of its [keys](crate::key). Transactions conflict by key and by range.
///
/// ```no_run
/// # use milonga_objects::{Error, Runtime, Set};
/// # async fn example(runtime: Runtime) -> Result<(), Error> {
/// let seen: Set<String> = runtime.open("seen").await?;
/// let is_new = seen.insert("invoice 12").await?;
/// # Ok(())
/// # }
/// ```
pub struct Set<K> {
    handle: Handle<SetView>,
    types: PhantomData<fn() -> K>,
}

crate::wrapper!(Set<K>, SetView, keys: K);

impl<K: Serialize + DeserializeOwned> Set<K> {
    /// Whether the key is a member.
    pub async fn contains<Q: Serialize + ?Sized>(&self, key: &Q) -> Result<bool, Error>
    where
        K: Like<Q>,
    {
        let key = Key::encode(key)?;
        self.handle.read_keys(&Keys::one(&key), |view| view.0.contains_key(&key)).await
    }

    /// How many members there are.
    pub async fn len(&self) -> Result<usize, Error> {
        self.handle.read(|view| view.0.len()).await
    }

    /// Whether there are no members.
    pub async fn is_empty(&self) -> Result<bool, Error> {
        Ok(self.len().await? == 0)
    }

    /// The first `limit` members in a range, in order.
    pub async fn scan(&self, range: impl RangeBounds<K>, limit: usize) -> Result<Vec<K>, Error>
    where
        K: PartialOrd,
    {
        self.page(&mut Scan::range(range), limit).await
    }

    /// The next `limit` members of a scan.
    pub async fn page(&self, scan: &mut Scan<K>, limit: usize) -> Result<Vec<K>, Error> {
        let page = scan.as_range()?.scan(&self.handle, limit).await?;
        scan.advance(page, |key, _| key.decode())
    }

    /// Adds the key, and says whether it is new.
    pub async fn insert<Q: Serialize + ?Sized>(&self, key: &Q) -> Result<bool, Error>
    where
        K: Like<Q>,
    {
        self.handle.update(SetUpdate(Key::checked::<K>(key)?, true)).await
    }

    /// Removes the key, and says whether it was there.
    pub async fn remove<Q: Serialize + ?Sized>(&self, key: &Q) -> Result<bool, Error>
    where
        K: Like<Q>,
    {
        self.handle.update(SetUpdate(Key::encode(key)?, false)).await
    }

    /// Whether the key is a member, in a transaction.
    pub async fn contains_in<Q: Serialize + ?Sized>(
        &self,
        transaction: &mut Transaction,
        key: &Q,
    ) -> Result<bool, Error>
    where
        K: Like<Q>,
    {
        let key = Key::encode(key)?;
        let keys = Keys::one(&key);
        let last = transaction.pending(&self.handle, &keys)?.next_back().transpose()?;
        match last {
            Some(SetUpdate(_, is_member)) => Ok(is_member),
            None => transaction.read(&self.handle, &keys, |view| view.0.contains_key(&key)).await,
        }
    }

    /// How many members there are, in a transaction. It conflicts with any write to the set.
    pub async fn len_in(&self, transaction: &mut Transaction) -> Result<usize, Error> {
        transaction.read(&self.handle, &Keys::all(), |view| view.0.len()).await
    }

    /// The first `limit` members in a range, in a transaction.
    pub async fn scan_in(
        &self,
        transaction: &mut Transaction,
        range: impl RangeBounds<K>,
        limit: usize,
    ) -> Result<Vec<K>, Error>
    where
        K: PartialOrd,
    {
        self.page_in(transaction, &mut Scan::range(range), limit).await
    }

    /// The next `limit` members of a scan, in a transaction. It does not conflict with writes beyond
    /// them.
    pub async fn page_in(
        &self,
        transaction: &mut Transaction,
        scan: &mut Scan<K>,
        limit: usize,
    ) -> Result<Vec<K>, Error> {
        let page = scan.as_range()?.scan_in(transaction, &self.handle, limit).await?;
        scan.advance(page, |key, _| key.decode())
    }

    /// Adds the key in a transaction. The set need not be hosted.
    pub fn insert_in<Q: Serialize + ?Sized>(
        &self,
        transaction: &mut Transaction,
        key: &Q,
    ) -> Result<(), Error>
    where
        K: Like<Q>,
    {
        let key = Key::checked::<K>(key).map_err(|error| transaction.abort(error))?;
        transaction.write(&self.handle, SetUpdate(key, true))
    }

    /// Removes the key in a transaction. The set need not be hosted.
    pub fn remove_in<Q: Serialize + ?Sized>(
        &self,
        transaction: &mut Transaction,
        key: &Q,
    ) -> Result<(), Error>
    where
        K: Like<Q>,
    {
        let key = Key::encode(key).map_err(|error| transaction.abort(error))?;
        transaction.write(&self.handle, SetUpdate(key, false))
    }
}
