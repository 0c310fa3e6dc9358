//! What each stream keeps. The cluster's keeper does the trimming.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use milonga_runtime::client::StreamId;
use milonga_runtime::{Class, Error, Keys, Object, Place, encoding};
use serde::{Deserialize, Serialize};

use super::{StreamError, StreamRef, Streams};
use crate::tree::Tree;
use crate::value::{Key, Value};

/// What a stream keeps. An entry is dropped once it is past either limit, and never before.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Retention {
    /// An entry that is older than this goes. Only time that the cluster has counted adds to its age.
    pub age: Option<Duration>,
    /// An entry goes once the payloads of those after it have this many bytes.
    pub size: Option<u64>,
}

impl Retention {
    /// Keeps everything, which is the default.
    pub const FOREVER: Self = Self { age: None, size: None };

    /// This, with a limit on [`age`](Self::age).
    #[must_use]
    pub fn with_age(self, age: Duration) -> Self {
        Self { age: Some(age), ..self }
    }

    /// This, with a limit on [`size`](Self::size).
    #[must_use]
    pub fn with_size(self, bytes: u64) -> Self {
        Self { size: Some(bytes), ..self }
    }
}

/// What is stored of a stream that does not keep everything.
#[derive(Serialize, Deserialize)]
pub(super) struct Row {
    pub(super) name: Option<String>,
    age: Option<Duration>,
    size: Option<u64>,
}

impl Row {
    pub(super) fn retention(&self) -> Retention {
        Retention { age: self.age, size: self.size }
    }
}

/// A [`Row`] for each stream's id.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct RetentionView(Tree);

/// A stream's id, and its row from now on.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct RetentionUpdate(Key, Option<Value>);

/// The table has no room for another row.
#[derive(Clone)]
pub(crate) struct AtLimit;

impl Object for RetentionView {
    const KIND: &str = "retention table";
    const READS_BACK: bool = true;
    const CREATION: Class = Class::Frees;
    type Update = RetentionUpdate;
    /// The row before.
    type Output = Result<Option<Value>, AtLimit>;

    fn apply(&mut self, RetentionUpdate(key, row): RetentionUpdate, _: Place) -> Self::Output {
        let before = self.0.get(&key).map(Value::from);
        match row {
            Some(_) if before.is_none() && self.0.len() >= Streams::MAX_RETAINED => {
                return Err(AtLimit);
            }
            Some(row) => self.0.insert(key.as_ref(), row.as_ref()),
            None => self.0.remove(key.as_ref()),
        };
        Ok(before)
    }

    /// No transaction reads it.
    fn keys(_: &RetentionUpdate) -> Keys {
        Keys::none()
    }

    fn class(_: &RetentionUpdate) -> Class {
        Class::Frees
    }

    fn weight(&self) -> Option<u64> {
        Some(self.0.weight())
    }
}

impl RetentionView {
    pub(super) fn rows(&self) -> impl Iterator<Item = Result<(StreamId, Row), Error>> {
        self.0.iter_from(&[]).map(|(id, row)| {
            let id = id.try_into().map_err(|_| Error::Decode("a stream's id".into()))?;
            Ok((StreamId::from_bytes(id), encoding::decode(row)?))
        })
    }
}

fn key(stream: StreamId) -> Key {
    Key::from(&stream.to_bytes()[..])
}

fn retention_in(row: Option<impl AsRef<[u8]>>) -> Result<Retention, Error> {
    Ok(Value::decode_some(row)?.as_ref().map_or(Retention::FOREVER, Row::retention))
}

impl Streams {
    /// Replaces a stream's retention, and gives the one that it had. This works on a full log.
    ///
    /// The cluster then trims the stream by itself, whatever its consumers have read. A limit of zero
    /// is refused, since elsewhere that often means no limit.
    pub async fn retain(
        &self,
        stream: impl Into<StreamRef>,
        retention: Retention,
    ) -> Result<Retention, StreamError> {
        self.set_retention(stream.into(), retention).await
    }

    /// What a stream keeps.
    pub async fn retention(&self, stream: impl Into<StreamRef>) -> Result<Retention, Error> {
        self.retention_of(stream.into().id).await
    }

    /// The streams that do not keep everything.
    pub async fn retentions(&self) -> Result<BTreeMap<StreamId, Retention>, Error> {
        self.all_retentions().await
    }

    fn set_retention(
        &self,
        stream: StreamRef,
        retention: Retention,
    ) -> BoxFuture<'_, Result<Retention, StreamError>> {
        async move {
            stream.check_is_not_of_objects()?;
            let Retention { age, size } = retention;
            if age == Some(Duration::ZERO) || size == Some(0) {
                return Err(StreamError::Invalid("a retention's limits must be above zero".into()));
            }
            let (table, row) = if retention == Retention::FOREVER {
                (self.retention.existing(&self.runtime).await?, None)
            } else {
                let row = Row { name: stream.short_name().map(Into::into), age, size };
                let row = Value::encode::<Row>(&row)?;
                (Some(self.retention.created(&self.runtime).await?), Some(row))
            };
            let Some(table) = table else { return Ok(Retention::FOREVER) };
            let before = table.update(RetentionUpdate(key(stream.id), row)).await?;
            let before = before.map_err(|AtLimit| StreamError::TooManyRetained)?;
            self.tell_name(&stream).await;
            Ok(retention_in(before)?)
        }
        .boxed()
    }

    fn retention_of(&self, stream: StreamId) -> BoxFuture<'_, Result<Retention, Error>> {
        let read = move |view: &RetentionView| view.0.get(&key(stream)).map(Value::from);
        self.retention.read(&self.runtime, read).map(|row| retention_in(row?)).boxed()
    }

    fn all_retentions(&self) -> BoxFuture<'_, Result<BTreeMap<StreamId, Retention>, Error>> {
        async move {
            let view = self.retention.read(&self.runtime, RetentionView::clone).await?;
            view.rows().map(|row| row.map(|(id, row)| (id, row.retention()))).collect()
        }
        .boxed()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn at_its_limit_the_table_takes_only_changes_and_removals() {
        let mut view = RetentionView::default();
        let mut set = |stream: usize, row: Option<&[u8]>| {
            let update = RetentionUpdate(Key::from(&stream.to_be_bytes()[..]), row.map(Into::into));
            view.apply(update, Place::PENDING).is_ok()
        };
        let one_more = Streams::MAX_RETAINED;
        assert!((0..one_more).all(|stream| set(stream, Some(b""))));
        assert!(!set(one_more, Some(b"")));
        assert!(set(0, Some(b"changed")) && set(one_more, None) && set(0, None));
        assert!(set(one_more, Some(b"")));
    }
}
