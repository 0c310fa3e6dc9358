//! Python's keys, as those of the type that a map or a set has recorded.

use std::ops::Bound;
use std::sync::OnceLock;

use milonga_objects::key::{AnyKey, KeySchema};
use milonga_objects::{Error, Handle, Object, Scan};
use pyo3::prelude::FromPyObject;

use crate::failure::Failure;
use crate::value::{Key, Value};

pub(crate) struct Keys {
    known: OnceLock<KeySchema>,
    find: Box<dyn Fn() -> Result<Option<KeySchema>, Error> + Send + Sync>,
}

/// Which keys to read: `(start, stop, prefix, reverse)`.
#[derive(FromPyObject)]
pub(crate) struct Selection(Option<Value>, Option<Value>, Option<Value>, bool);

impl Keys {
    pub(crate) fn of<O: Object>(object: &Handle<O>) -> Self {
        let object = object.clone();
        Self { known: OnceLock::new(), find: Box::new(move || KeySchema::of(&object)) }
    }

    /// An object has no type until Rust or a command opens it, which may be at any time.
    fn with_schema<T>(&self, act: impl FnOnce(&KeySchema) -> Result<T, Error>) -> Result<T, Error> {
        match self.known.get() {
            Some(schema) => act(schema),
            None => match (self.find)()? {
                Some(schema) => act(self.known.get_or_init(|| schema)),
                None => act(&KeySchema::default()),
            },
        }
    }

    pub(crate) fn key(&self, key: &Value) -> Result<AnyKey, Error> {
        self.with_schema(|schema| schema.key(key))
    }

    pub(crate) fn scan(&self, selection: Selection) -> Result<Scan<AnyKey>, Failure> {
        let Selection(start, stop, prefix, reverse) = selection;
        let bound =
            |end: Option<Value>| end.map(|it| self.with_schema(|s| s.bound(&it))).transpose();
        let scan = match (bound(start)?, bound(stop)?, bound(prefix)?) {
            (None, None, Some(prefix)) => Scan::prefix(&prefix),
            (start, stop, None) => Scan::range((
                start.map_or(Bound::Unbounded, Bound::Included),
                stop.map_or(Bound::Unbounded, Bound::Excluded),
            )),
            _ => return Err(Failure::invalid("give a prefix or a range, not both")),
        };
        Ok(if reverse { scan.rev() } else { scan })
    }
}

impl TryFrom<AnyKey> for Key {
    type Error = Error;

    fn try_from(key: AnyKey) -> Result<Self, Error> {
        key.decode().map(Self)
    }
}
