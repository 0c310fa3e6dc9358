//! Several keys that are read at once.

use milonga_runtime::{Error, Keys, Span};
use serde::Serialize;
use serde::de::DeserializeOwned;
use smallvec::SmallVec;

use super::view::MapView;
use crate::value::{Key, Value};

#[derive(Default)]
pub(super) struct ManyKeys {
    pub(super) each: SmallVec<[Key; 4]>,
    pub(super) all: Keys,
}

impl ManyKeys {
    pub(super) fn encode<'a, Q: Serialize + ?Sized + 'a>(
        keys: impl IntoIterator<Item = &'a Q>,
    ) -> Result<Self, Error> {
        let mut many = Self::default();
        for key in keys {
            let key = Key::encode(key)?;
            many.all = many.all.with(Span::Key(key.as_ref()));
            many.each.push(key);
        }
        Ok(many)
    }

    pub(super) fn values<V: DeserializeOwned>(
        &self,
        view: &MapView,
    ) -> Result<Vec<Option<V>>, Error> {
        let mut values = Vec::with_capacity(self.each.len());
        view.entries
            .get_each(&self.each, |value| Value::decode_some(value).map(|it| values.push(it)))?;
        Ok(values)
    }
}
