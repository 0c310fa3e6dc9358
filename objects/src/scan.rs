//! Saying which keys to read, and in which direction.

use std::fmt;
use std::marker::PhantomData;
use std::ops::RangeBounds;

use milonga_runtime::Error;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Like;
use crate::range::Range;
use crate::value::Key;

/// Some keys of a map, a set or an index, in order or in reverse, and how far they have been read.
///
/// A call named `page` reads the next few, and moves the scan past them if it succeeds. A scan
/// holds nothing but its bounds, so it can be kept for any length of time. Each page is of its own
/// moment, unless they are all read in one transaction.
///
/// ```no_run
/// # use milonga_objects::{Error, Map, Scan};
/// # async fn example(files: Map<String, u64>) -> Result<(), Error> {
/// let mut scan = Scan::prefix("logs/").rev();
/// while let page @ [_, ..] = &files.page(&mut scan, 100).await?[..] {
///     println!("{page:?}");
/// }
/// # Ok(())
/// # }
/// ```
#[must_use]
pub struct Scan<K> {
    /// A key that cannot be encoded fails the call that is given the scan.
    range: Result<Range, Error>,
    keys: PhantomData<fn() -> K>,
}

impl<K: Serialize + DeserializeOwned + PartialOrd> Scan<K> {
    /// Every key.
    pub fn all() -> Self {
        Self::range(..)
    }

    /// The keys in a range.
    pub fn range(range: impl RangeBounds<K>) -> Self {
        Self { range: Range::encode(range), keys: PhantomData }
    }

    /// The strings, bytes or sequences that start with `prefix`, or the tuples whose leading
    /// fields equal those of `prefix`, as in `&("ana",)`.
    pub fn prefix<P: Serialize + ?Sized>(prefix: &P) -> Self
    where
        K: HasPrefix<P>,
    {
        Self { range: Key::encode(prefix).map(|it| Range::prefixed::<K>(&it)), keys: PhantomData }
    }

    /// The same keys in the opposite order.
    pub fn rev(self) -> Self {
        Self { range: self.range.map(Range::reversed), ..self }
    }

    /// Resumes as if a page had ended with this key, which need not exist. In reverse, that leaves
    /// the lower keys.
    pub fn after<Q: Serialize + ?Sized>(self, key: &Q) -> Self
    where
        K: Like<Q>,
    {
        self.resumed(Key::encode(key))
    }

    /// [`Scan::after`] for an [`Index`](crate::Index), whose page can end among entries that have
    /// one index key. `key` is that of the last entry in its map.
    pub fn after_entry<Q>(self, index_key: &Q, key: &(impl Serialize + ?Sized)) -> Self
    where
        K: Like<Q>,
        Q: Serialize + ?Sized,
    {
        self.resumed(Key::encode(index_key).and_then(|mut row| {
            row.0.extend_from_slice(Key::encode(key)?.as_ref());
            Ok(row)
        }))
    }

    fn resumed(mut self, last: Result<Key, Error>) -> Self {
        self.range = self.range.and_then(|mut range| {
            range.resume_after(last?);
            Ok(range)
        });
        self
    }
}

impl<K> Scan<K> {
    pub(crate) fn into_range(self) -> Result<Range, Error> {
        self.range
    }

    pub(crate) fn as_range(&self) -> Result<&Range, Error> {
        self.range.as_ref().map_err(Error::clone)
    }

    /// Decodes a page, and only then moves past it, so that an error skips nothing.
    pub(crate) fn advance<V, T>(
        &mut self,
        mut page: Vec<(Key, V)>,
        decode: impl Fn(&Key, &V) -> Result<T, Error>,
    ) -> Result<Vec<T>, Error> {
        let items = page.iter().map(|(key, value)| decode(key, value)).collect::<Result<_, _>>()?;
        if let (Ok(range), Some((last, _))) = (&mut self.range, page.pop()) {
            range.resume_after(last);
        }
        Ok(items)
    }
}

impl<K> Clone for Scan<K> {
    fn clone(&self) -> Self {
        Self { range: self.range.clone(), keys: PhantomData }
    }
}

impl<K> fmt::Debug for Scan<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Scan").field(&self.range).finish()
    }
}

/// Says that a type of key can start with a `P`, for [`Scan::prefix`].
///
/// A struct is stored as a tuple is, so you can implement it for a tuple of your key's first fields.
pub trait HasPrefix<P: ?Sized> {}

impl<T> HasPrefix<T> for T {}
impl HasPrefix<str> for String {}
impl HasPrefix<str> for Box<str> {}
impl HasPrefix<str> for std::sync::Arc<str> {}
impl HasPrefix<serde_bytes::Bytes> for serde_bytes::ByteBuf {}
impl<T> HasPrefix<[T]> for Vec<T> {}
impl<T, const N: usize> HasPrefix<[T; N]> for Vec<T> {}
impl<T, const N: usize> HasPrefix<[T]> for [T; N] {}

/// Each tuple is given as its leading fields, with the types that stand for them, and the rest.
macro_rules! tuple_prefixes {
    ($([$($field:ident: $given:ident),+; $($rest:ident),+])+) => {
        $(impl<$($field: Like<$given>, $given,)+ $($rest),+> HasPrefix<($($given,)+)>
            for ($($field,)+ $($rest),+) {})+
    };
}

tuple_prefixes! {
    [A: P; B]
    [A: P; B, C] [A: P, B: Q; C]
    [A: P; B, C, D] [A: P, B: Q; C, D] [A: P, B: Q, C: R; D]
    [A: P; B, C, D, E] [A: P, B: Q; C, D, E] [A: P, B: Q, C: R; D, E] [A: P, B: Q, C: R, D: S; E]
}
