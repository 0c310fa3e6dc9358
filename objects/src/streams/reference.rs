//! Saying which stream is meant.

use std::fmt;

use milonga_protocol::wire::object_streams;
use milonga_runtime::client::{Error as LogError, StreamId};

use super::{StreamError, Streams};

/// A stream, made from its name or from its id. [`StreamId::NONE`] gives the entries on no stream.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StreamRef {
    pub(super) id: StreamId,
    name: Option<String>,
}

impl From<&str> for StreamRef {
    fn from(name: &str) -> Self {
        Self { id: StreamId::named(name), name: Some(name.into()) }
    }
}

impl From<&String> for StreamRef {
    fn from(name: &String) -> Self {
        name.as_str().into()
    }
}

impl From<StreamId> for StreamRef {
    fn from(id: StreamId) -> Self {
        Self { id, name: None }
    }
}

impl fmt::Display for StreamRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.name {
            Some(name) => write!(f, "the stream {name:?}"),
            None if self.id == StreamId::NONE => f.write_str("the entries on no stream"),
            None => write!(f, "the stream {}", self.id),
        }
    }
}

impl StreamRef {
    /// Its name, if that is worth remembering.
    pub(super) fn short_name(&self) -> Option<&str> {
        self.name.as_deref().filter(|name| (1..=Streams::MAX_NAME).contains(&name.len()))
    }

    pub(super) fn check_is_not_of_objects(&self) -> Result<(), StreamError> {
        match object_streams::contains(self.id) {
            true => Err(LogError::StreamOfObjects(self.id).into()),
            false => Ok(()),
        }
    }
}
