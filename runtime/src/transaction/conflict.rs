//! Saying what a transaction read that has changed.

use std::fmt;

use super::{Participant, Transaction};
use crate::ids::ObjectId;
use crate::raw_handle::HandleMode;
use crate::{Error, Keys, Span};

/// An [`Error::Conflict`], with what the transaction read that has changed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Conflict {
    name: String,
    pub(super) object: ObjectId,
    pub(super) keys: Keys,
    /// Whether the transaction also writes them.
    pub(super) is_written: bool,
}

impl Conflict {
    /// The object's name.
    pub fn object(&self) -> &str {
        &self.name
    }

    /// The key or the range. If the object is not hosted here, all that was read of it.
    pub fn keys(&self) -> &Keys {
        &self.keys
    }

    /// The key's bytes, if it is one key.
    pub fn key(&self) -> Option<&[u8]> {
        let mut spans = self.keys.spans();
        if let (Some(Span::Key(key)), None) = (spans.next(), spans.next()) {
            Some(key)
        } else {
            None
        }
    }
}

impl fmt::Display for Conflict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the transaction was aborted, because ")?;
        match self.key() {
            Some(key) => write!(f, "the key \"{}\"", key[..key.len().min(200)].escape_ascii())?,
            None => f.write_str("what it read")?,
        }
        write!(f, " of {:?} has changed", self.name)
    }
}

impl std::error::Error for Conflict {}

impl From<Conflict> for Error {
    fn from(_: Conflict) -> Self {
        Self::Conflict
    }
}

impl Transaction {
    /// What has changed, if a read has failed with [`Error::Conflict`].
    pub fn conflict(&self) -> Option<Conflict> {
        (self.failure.as_deref() == Some(&Error::Conflict)).then(|| self.find_conflict())?
    }

    /// The first read that a view here shows to have changed, or else the likeliest.
    pub(super) fn find_conflict(&self) -> Option<Conflict> {
        let since = self.snapshot.unwrap_or_default();
        let changed = |part: &Participant| {
            let (shared, reads) = (part.raw.hosted().ok()?.shared().ok()?, part.reads.as_ref()?);
            let span = shared.playback.state.versions.first_changed(reads.packed(), since)?;
            Some(part.conflict(Keys::none().with(span)))
        };
        let is_hosted = |part: &&Participant| matches!(part.raw.mode, HandleMode::Hosted(_));
        // A fork fails no read, so it can be the cause only at the commit.
        let suspects =
            || self.parts.iter().filter(|part| part.fork.is_none() || self.failure.is_none());
        let changed = suspects().find_map(changed);
        changed.or_else(|| {
            let part = suspects()
                .chain(&self.parts)
                .min_by_key(|part| (part.reads.is_none(), is_hosted(part)))?;
            Some(part.conflict(part.reads.clone().unwrap_or_default()))
        })
    }
}

impl Participant {
    pub(super) fn conflict(&self, keys: Keys) -> Conflict {
        let is_written =
            keys.spans().next().is_some_and(|it| self.pending.keys.packed().overlaps(it));
        Conflict { name: self.raw.name.clone(), object: self.raw.id, keys, is_written }
    }
}
