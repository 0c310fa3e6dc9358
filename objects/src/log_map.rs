//! An ordered map whose values stay in the log.

use std::marker::PhantomData;
use std::ops::RangeBounds;

use milonga_runtime::limits::MAX_RECORD;
use milonga_runtime::{Class, Error, Handle, Keys, Object, Offset, Page, Place, Transaction};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::run::Ordered;
use crate::tree::Tree;
use crate::value::{Key, Value};
use crate::{Like, Scan};

/// More than a renewal's record adds to a key and a value. One that did not fit would fail every
/// checkpoint.
const RENEWAL: usize = 128;

/// The view of a [`LogMap`]: where each key's value was last appended.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(from = "Stored", into = "Stored")]
pub struct LogMapView {
    places: Tree,
    /// The bytes of the updates there.
    value_bytes: u64,
}

#[derive(Serialize, Deserialize)]
#[serde(rename = "LogMapView")]
struct Stored(Tree);

impl From<Stored> for LogMapView {
    fn from(Stored(places): Stored) -> Self {
        let mut view = Self { places, value_bytes: 0 };
        view.value_bytes = view.places().map(Place::size).sum();
        view
    }
}

impl From<LogMapView> for Stored {
    fn from(view: LogMapView) -> Self {
        Self(view.places)
    }
}

/// An update of a [`LogMap`].
#[derive(Clone, Serialize, Deserialize)]
pub struct LogMapUpdate(LogMapOp);

#[derive(Clone, Serialize, Deserialize)]
enum LogMapOp {
    /// None removes the key.
    Set(Key, Option<Value>),
    /// A copy of the value at that place, which counts only if the key still has it.
    Renew(Key, Value, Place),
}

impl Object for LogMapView {
    const KIND: &str = "log map";
    const READS_BACK: bool = true;
    type Update = LogMapUpdate;
    type Output = ();

    fn apply(&mut self, LogMapUpdate(change): LogMapUpdate, place: Place) {
        match change {
            LogMapOp::Renew(key, _, from) if self.place(&key) != Some(from) => {}
            LogMapOp::Set(key, Some(_)) | LogMapOp::Renew(key, ..) => self.set(&key, Some(place)),
            LogMapOp::Set(key, None) => self.set(&key, None),
        }
    }

    fn class(LogMapUpdate(change): &LogMapUpdate) -> Class {
        if matches!(change, LogMapOp::Set(_, None)) { Class::Frees } else { Class::Adds }
    }

    fn weight(&self) -> Option<u64> {
        Some(self.places.weight() + self.value_bytes)
    }

    fn keys(LogMapUpdate(change): &LogMapUpdate) -> Keys {
        match change {
            LogMapOp::Set(key, _) => Keys::one(key),
            // It changes no value, so it must abort no transaction.
            LogMapOp::Renew(..) => Keys::none(),
        }
    }

    fn slice(&self, keys: &Keys) -> Self {
        Stored(self.places.slice(keys)).into()
    }

    fn page(&self, keys: &Keys, page: Page) -> Self {
        Stored(self.places.page(keys, page)).into()
    }

    fn places(&self) -> impl Iterator<Item = Place> {
        self.places.iter_from(&[]).filter_map(|(_, place)| Place::from_bytes(place))
    }

    fn renew(LogMapUpdate(change): LogMapUpdate, from: Place) -> Option<LogMapUpdate> {
        let (key, value) = change.into_entry();
        Some(LogMapUpdate(LogMapOp::Renew(key, value?, from)))
    }
}

impl LogMapView {
    fn place(&self, key: &Key) -> Option<Place> {
        Place::from_bytes(self.places.get(key)?)
    }

    fn set(&mut self, key: &Key, place: Option<Place>) {
        self.value_bytes -= self.place(key).map_or(0, Place::size);
        self.value_bytes += place.map_or(0, Place::size);
        match place {
            Some(place) => self.places.insert(key.as_ref(), &place.to_bytes()),
            None => self.places.remove(key.as_ref()),
        };
    }
}

impl LogMapOp {
    fn into_entry(self) -> (Key, Option<Value>) {
        match self {
            Self::Set(key, value) => (key, value),
            Self::Renew(key, value, _) => (key, Some(value)),
        }
    }
}

impl Ordered for LogMapView {
    fn tree(&self) -> &Tree {
        &self.places
    }
}

/// A map for data larger than memory. Its view holds only keys, and each `get` reads the log.
///
/// It takes about twice the size of its values in the log.
///
/// ```no_run
/// # use milonga_objects::{Error, LogMap, Runtime};
/// # async fn example(runtime: Runtime) -> Result<(), Error> {
/// let pages: LogMap<u64, String> = runtime.open("pages").await?;
/// pages.put(&7, "a long text").await?;
/// let page = pages.get(&7).await?;
/// # Ok(())
/// # }
/// ```
pub struct LogMap<K, V> {
    handle: Handle<LogMapView>,
    types: PhantomData<fn() -> (K, V)>,
}

crate::wrapper!(LogMap<K, V>, LogMapView, keys: K);
crate::versioned!(LogMap<K, V>);

fn delete<Q: Serialize + ?Sized>(key: &Q) -> Result<LogMapUpdate, Error> {
    Ok(LogMapUpdate(LogMapOp::Set(Key::encode(key)?, None)))
}

impl<K: Serialize + DeserializeOwned, V: Serialize + DeserializeOwned> LogMap<K, V> {
    fn set(
        &self,
        key: &(impl Serialize + ?Sized),
        value: &(impl Serialize + ?Sized),
    ) -> Result<LogMapUpdate, Error> {
        let key = Key::checked::<K>(key)?;
        let value = Value::encode::<V>(value)?;
        let renewed = key.0.len() + value.0.len() + RENEWAL;
        if renewed > MAX_RECORD {
            return Err(Error::TooLarge(renewed));
        }
        Ok(LogMapUpdate(LogMapOp::Set(key, Some(value))))
    }

    /// The value at the key's place. If that was forgotten since the view was read, it reads again.
    async fn fetch(
        &self,
        mut transaction: Option<&mut Transaction>,
        key: &Key,
    ) -> Result<Option<V>, Error> {
        let (keys, mut forgotten) = (Keys::one(key), None);
        loop {
            let find = |index: &LogMapView| index.place(key);
            let place = match &mut transaction {
                Some(transaction) => {
                    transaction.read_without_pending(&self.handle, &keys, find).await?
                }
                None => self.handle.read_keys(&keys, find).await?,
            };
            let Some(place) = place else { return Ok(None) };
            match self.handle.recall(place).await {
                Err(Error::Forgotten(_)) if forgotten.replace(place) != Some(place) => {
                    self.handle.read_keys(&Keys::none(), |_| ()).await?;
                }
                update => return Value::decode_some(update?.0.into_entry().1.as_ref()),
            }
        }
    }

    /// The key's value.
    pub async fn get<Q: Serialize + ?Sized>(&self, key: &Q) -> Result<Option<V>, Error>
    where
        K: Like<Q>,
    {
        self.fetch(None, &Key::encode(key)?).await
    }

    /// How many keys there are.
    pub async fn len(&self) -> Result<usize, Error> {
        self.handle.read(|index| index.places.len()).await
    }

    /// Whether there are no keys.
    pub async fn is_empty(&self) -> Result<bool, Error> {
        Ok(self.len().await? == 0)
    }

    /// The first `limit` keys in a range, in order.
    pub async fn keys(&self, range: impl RangeBounds<K>, limit: usize) -> Result<Vec<K>, Error>
    where
        K: PartialOrd,
    {
        self.page(&mut Scan::range(range), limit).await
    }

    /// The next `limit` keys of a scan.
    pub async fn page(&self, scan: &mut Scan<K>, limit: usize) -> Result<Vec<K>, Error> {
        let page = scan.as_range()?.scan(&self.handle, limit).await?;
        scan.advance(page, |key, _| key.decode())
    }

    /// Sets the key's value, and returns the offset of the update.
    pub async fn put<Q, W>(&self, key: &Q, value: &W) -> Result<Offset, Error>
    where
        K: Like<Q>,
        V: Like<W>,
        Q: Serialize + ?Sized,
        W: Serialize + ?Sized,
    {
        self.handle.write(self.set(key, value)?).await
    }

    /// Removes the key if it is there, and returns the offset of the update.
    pub async fn delete<Q: Serialize + ?Sized>(&self, key: &Q) -> Result<Offset, Error>
    where
        K: Like<Q>,
    {
        self.handle.write(delete(key)?).await
    }

    /// The key's value, in a transaction.
    pub async fn get_in<Q: Serialize + ?Sized>(
        &self,
        transaction: &mut Transaction,
        key: &Q,
    ) -> Result<Option<V>, Error>
    where
        K: Like<Q>,
    {
        let key = Key::encode(key)?;
        let last = transaction.pending(&self.handle, &Keys::one(&key))?.next_back().transpose()?;
        match last {
            Some(LogMapUpdate(change)) => Value::decode_some(change.into_entry().1.as_ref()),
            None => self.fetch(Some(transaction), &key).await,
        }
    }

    /// The first `limit` keys in a range, in a transaction.
    pub async fn keys_in(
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

    /// The next `limit` keys of a scan, in a transaction. It does not conflict with writes beyond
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
        let update = self.set(key, value).map_err(|error| transaction.abort(error))?;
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
}
