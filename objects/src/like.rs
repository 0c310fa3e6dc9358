//! The borrowed forms of keys and values.

use std::path::{Path, PathBuf};
use std::sync::Arc;

/// Says that a type is encoded exactly as `Q` is, so that a call can take a `&Q` in its place.
///
/// [`Borrow`](std::borrow::Borrow) does not promise that: `bytes::Bytes` borrows as `[u8]`, which
/// serde takes for a sequence of numbers, and a lookup by it would find nothing.
pub trait Like<Q: ?Sized> {}

impl<T: ?Sized> Like<T> for T {}
impl Like<str> for String {}
impl Like<&str> for String {}
impl Like<Path> for PathBuf {}
impl<T> Like<[T]> for Vec<T> {}
impl<T: ?Sized> Like<T> for Box<T> {}
impl<T: ?Sized> Like<T> for Arc<T> {}
