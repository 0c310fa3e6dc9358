//! How calls fail.

use milonga_client::Offset;

use crate::CommitId;
use crate::limits::{MAX_NAME, MAX_OBJECTS_IN_COMMIT, MAX_QUEUED, MAX_RECORD};

/// What the directory is called in errors.
pub(crate) const DIRECTORY_NAME: &str = "the directory of objects";

/// Comes between the cause of an unknown outcome and its id.
const SETTLE: &str = "; the id that settles it is ";

/// Why a call failed. Every error but [`Error::OutcomeUnknown`] means that it was not done.
///
/// A `String` field is the object's name unless it says otherwise.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Something that the transaction read has changed. Run it again. The calls that give a
    /// [`Conflict`](crate::Conflict) also say what.
    #[error("the transaction was aborted, because something that it read has changed")]
    Conflict,
    /// An object has [aborted](crate::Transaction::abort) the transaction, for this cause.
    #[error("the transaction was aborted: {0}")]
    Aborted(String),
    /// The call may have been done, or may yet be. The field is the cause, and has any
    /// [id to settle it by](Error::commit_id).
    #[error("the outcome is unknown: {0}")]
    OutcomeUnknown(String),
    /// The log could not be read, or refused an entry.
    #[error(transparent)]
    Log(milonga_client::Error),
    /// The name is empty, too long, or has a control character.
    #[error("{0:?} cannot name an object: use 1 to {MAX_NAME} bytes, and no control characters")]
    InvalidName(String),
    /// No object has the name.
    #[error("there is no object named {0:?}")]
    NotFound(String),
    /// The object that the handle opened is gone. One that has its name now is another object.
    #[error("the object {0:?} has been deleted")]
    Deleted(String),
    /// The object was created with another [`Object::KIND`](crate::Object::KIND).
    #[error("the object {name:?} is a {kind}, and was opened as a {wanted}")]
    #[non_exhaustive]
    WrongKind {
        /// The object.
        name: String,
        /// What it is.
        kind: String,
        /// What the caller took it for.
        wanted: String,
    },
    /// The object has another type of key than it was opened with.
    #[error("the keys of {name:?} have {stored}, and it was opened with keys of the type {wanted}")]
    #[non_exhaustive]
    WrongKeyType {
        /// The object.
        name: String,
        /// What is known of its keys.
        stored: String,
        /// What the caller took them for.
        wanted: String,
    },
    /// A write or a lookup needs a key of an index to be that of one entry alone.
    #[error("{key} is not unique in the index {index:?} of {name:?}")]
    Duplicate {
        /// The object.
        name: String,
        /// The index.
        index: String,
        /// The index key, as [`Debug`] shows it.
        key: String,
    },
    /// A call does not suit an index, as that is now.
    #[error("the index {index:?} of {name:?} {why}")]
    Index {
        /// The object.
        name: String,
        /// The index.
        index: String,
        /// What is in the way.
        why: String,
    },
    /// A build has [stated](crate::Handle::with_version) a later version of the object's values.
    #[error(
        "the values of {0:?} have a later version than this program's, so it can only read them"
    )]
    Outdated(String),
    /// The update or transaction has at least this many bytes.
    #[error("{0} bytes are over the limit of {MAX_RECORD} for one update or transaction; split it")]
    TooLarge(usize),
    /// The transaction touches too many objects.
    #[error("a transaction can touch {MAX_OBJECTS_IN_COMMIT} objects; split it")]
    TooManyObjects,
    /// A key, value or update cannot be stored. The field is the cause.
    #[error("cannot encode: {0}")]
    Encode(String),
    /// The log holds something that is not of the type asked for. The field is the cause.
    #[error("cannot decode: {0}")]
    Decode(String),
    /// The object's history does not reach back that far.
    #[error("{0:?} has forgotten that part of its history; ask for a later offset, or keep more")]
    Forgotten(String),
    /// The log was trimmed past what the object needs.
    #[error("a trim of the log has dropped the state of {0:?}; {remedy} to start anew", remedy = remedy(.0))]
    Lost(String),
    /// A trim of the log would drop what objects need.
    #[error(
        "a trim to {below} would destroy {}; a checkpoint raises what an object needs, and \
         `trim_destroying_objects` trims anyway",
        in_the_way(.objects)
    )]
    #[non_exhaustive]
    Endangered {
        /// The offset that the trim named.
        below: Offset,
        /// The one that needs the lowest offset is first, and a trim to that offset is safe.
        objects: Vec<Endangered>,
    },
    /// A trim of the log cannot find out what objects need, and waiting will not help.
    #[error(
        "a trim to {below} may destroy every object ({cause}); repair that first, or call \
         `trim_destroying_objects`"
    )]
    #[non_exhaustive]
    TrimUnchecked {
        /// The offset that the trim named.
        below: Offset,
        /// What could not be read or written.
        cause: String,
    },
    /// The call needs a live view, and the handle is remote or shows the past.
    #[error("this call needs a handle that hosts {0:?} as it is now")]
    NotHosted(String),
    /// The handle is of another [`Runtime`](crate::Runtime).
    #[error("the handle of {0:?} was opened by another runtime")]
    OtherRuntime(String),
    /// No process answered a remote read.
    #[error("no process that offers {name:?} answered: {cause}")]
    #[non_exhaustive]
    NotOffered {
        /// The object.
        name: String,
        /// What each of them said.
        cause: String,
    },
    /// The runtime could not listen for remote reads. The field is the cause.
    #[error("cannot listen for remote reads: {0}")]
    Listen(String),
    /// The subscription has ended, because it fell too far behind.
    #[error("the subscription to {0:?} fell behind; read the object and subscribe again")]
    Lagged(String),
    /// An earlier update of the ordered writer failed, so this one was not applied.
    #[error("an earlier update of this ordered writer failed; start a new writer")]
    OrderBroken,
    /// The object's own code panicked, and left its view unusable.
    #[error("the code of {0:?} panicked")]
    Panicked(String),
    /// The runtime has been closed.
    #[error("the runtime is closed")]
    Closed,
}

/// An object that a trim of the whole log would destroy.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Endangered {
    /// Its name.
    pub name: String,
    /// The highest offset that the log can be trimmed to without that.
    pub needs: Offset,
}

fn remedy(lost: &str) -> &'static str {
    if lost == DIRECTORY_NAME { "trim the log to its tail by force" } else { "delete the object" }
}

fn in_the_way(objects: &[Endangered]) -> String {
    let Some((Endangered { name, needs }, others)) = objects.split_first() else {
        return "nothing".into();
    };
    match others.len() {
        0 => format!("{name:?}, which needs offset {needs}"),
        more => format!("{name:?}, which needs offset {needs}, and {more} more"),
    }
}

impl Error {
    /// If the outcome is unknown, what [`Runtime::settle`](crate::Runtime::settle) finds it out by.
    ///
    /// There is none if the runtime or the view ended while the call's append was in flight.
    pub fn commit_id(&self) -> Option<CommitId> {
        let Self::OutcomeUnknown(text) = self else { return None };
        text.rsplit_once(SETTLE)?.1.parse().ok()
    }

    /// This error, for a call whose record is or may be in the log.
    pub(crate) fn unknown(&self, id: Option<CommitId>) -> Self {
        let cause = self.clone().cause();
        Self::OutcomeUnknown(id.map_or(cause.clone(), |id| format!("{cause}{SETTLE}{id}")))
    }

    /// Its text, without the id of any record.
    fn cause(self) -> String {
        match self {
            Self::OutcomeUnknown(text) => text.split(SETTLE).next().unwrap_or_default().into(),
            _ => self.to_string(),
        }
    }

    /// The refusal of a call that cannot wait for room.
    pub(crate) fn overrun() -> Self {
        let why =
            format!("{MAX_QUEUED} bytes of updates wait to be sent; await some of them first");
        Self::Log(milonga_client::Error::Unavailable(why))
    }

    /// The error of a call that changes nothing that its caller can see, done or not.
    pub(crate) fn harmless(self) -> Self {
        match self {
            Self::OutcomeUnknown(_) => Self::Log(milonga_client::Error::Unavailable(self.cause())),
            _ => self,
        }
    }
}

impl From<milonga_client::Error> for Error {
    fn from(error: milonga_client::Error) -> Self {
        match error {
            milonga_client::Error::OutcomeUnknown { offset, cause, .. } => {
                Self::OutcomeUnknown(format!("{cause}, at offset {offset}"))
            }
            _ => Self::Log(error),
        }
    }
}
