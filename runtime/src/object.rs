//! What a replicated object is made of.

use milonga_client::{Class, Offset};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::ids::Position;
use crate::{Error, Keys, encoding};

/// The view of a replicated object, and the `apply` that alone changes it.
///
/// The view starts as its [`Default`]. A checkpoint is a [`Clone`] of it, serialized while updates
/// go on, so a large view should be cheap to clone. Views and updates are stored as MessagePack
/// with field names, and only once they have been read back and found equal.
pub trait Object: Default + Clone + Serialize + DeserializeOwned + Send + Sync + 'static {
    /// The name of the type, which is stored with each object and never changes.
    const KIND: &'static str;

    /// Raise this when the view or its updates gain a field. A build that has played anything from
    /// a higher version writes no checkpoints, which would drop what it does not know.
    const VERSION: u32 = 0;

    /// Set only if every view and every update reads back equal, as those that hold nothing but
    /// bytes do. None is then decoded to check that, so a checkpoint builds no second view.
    const READS_BACK: bool = false;

    /// [`Class::Frees`] lets an object of this type be created on a full log. It is for a type of
    /// which there are few, and which helps to empty the log.
    const CREATION: Class = Class::Adds;

    /// A change.
    type Update: Clone + Serialize + DeserializeOwned + Send + Sync + 'static;

    /// What an update tells its caller.
    type Output: Clone + Send + Sync + 'static;

    /// Applies an update. Every view does this for itself, so it must depend on nothing but its
    /// arguments: no clock, no randomness, no order of a hash map. It must not panic, and it can
    /// be called on any thread.
    fn apply(&mut self, update: Self::Update, place: Place) -> Self::Output;

    /// The keys that an update may change, or that its effect depends on. A transaction aborts if
    /// they overlap what it read. The default is the whole object.
    fn keys(update: &Self::Update) -> Keys {
        let _ = update;
        Keys::all()
    }

    /// [`Class::Frees`] for an update that a full log must still take: one that removes something,
    /// or that cannot make the view grow for good. A transaction frees only if all its writes do.
    fn class(update: &Self::Update) -> Class {
        let _ = update;
        Class::Adds
    }

    /// About how many bytes the view would take in a checkpoint, with its
    /// [places](Object::places), if that is quick to tell. A host writes a checkpoint when it has
    /// fallen by a quarter, so that the space comes back.
    fn weight(&self) -> Option<u64> {
        None
    }

    /// A view that agrees with this one on `keys`. A remote read fetches it, and a transaction
    /// applies its own updates to it in order to read them. The default is a clone.
    fn slice(&self, keys: &Keys) -> Self {
        let _ = keys;
        self.clone()
    }

    /// A [slice](Object::slice) that need have only a page of each range in `keys`, for
    /// [`Handle::read_page`](crate::Handle::read_page). The default is the whole slice.
    fn page(&self, keys: &Keys, page: Page) -> Self {
        let _ = page;
        self.slice(keys)
    }

    /// Is told some of the [keys](Object::keys) that the next updates write. A large view can read
    /// what it has for them all, so that it then waits for memory once. The default does nothing.
    fn prefetch(&self, keys: &[&[u8]]) {
        let _ = keys;
    }

    /// Adds an update to `bytes`, as it is stored. This and the next two are for the built-in types,
    /// which may write the same bytes by a quicker way.
    #[doc(hidden)]
    fn encode(update: &Self::Update, bytes: &mut Vec<u8>) -> Result<(), Error> {
        match Self::READS_BACK {
            true => encoding::append(update, bytes),
            // No view may skip an update, so one that does not read back would stop them all.
            false => encoding::append_checked::<Self::Update>(update, bytes),
        }
    }

    /// [`Object::apply`], for a stored update. A type may apply it from where it lies.
    #[doc(hidden)]
    fn apply_encoded(&mut self, update: &[u8], place: Place) -> Result<Self::Output, Error> {
        Ok(self.apply(encoding::decode(update)?, place))
    }

    /// One fact of the view, of the type's own choice, that its writers [learn](crate::Handle::flag)
    /// without its lock.
    #[doc(hidden)]
    fn flag(&self) -> bool {
        false
    }

    /// The updates that the view will [`recall`](crate::Handle::recall). They are not forgotten.
    fn places(&self) -> impl Iterator<Item = Place> {
        std::iter::empty()
    }

    /// An update that makes the view refer to it in place of the old `update` at `from`, if the
    /// view still refers to that. The runtime appends it so that old history can be forgotten.
    fn renew(update: Self::Update, from: Place) -> Option<Self::Update> {
        let _ = (update, from);
        None
    }
}

/// The first or the last few keys of a range.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Page {
    /// How many.
    pub limit: usize,
    /// Whether they are the last.
    pub reverse: bool,
}

impl Page {
    /// Every key.
    pub const WHOLE: Self = Self { limit: usize::MAX, reverse: false };
}

/// Where an update is in its object's history. Places are ordered as their updates were applied.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(from = "StoredPlace", into = "StoredPlace")]
pub struct Place {
    pub(crate) position: Position,
    /// Which of the record's writes it is.
    pub(crate) write: u32,
    pub(crate) size: u32,
    /// The bytes of history before its record.
    pub(crate) played: u64,
}

impl Place {
    /// Where a transaction's own updates are, when it reads them before it commits.
    pub const PENDING: Self = Self { position: Position::END, write: 0, size: 0, played: 1 << 62 };

    /// The offset of the entry that holds the update. Other updates may share it.
    pub fn offset(self) -> Offset {
        self.position.offset
    }

    /// A number that rises, with gaps, from each update of the object to the next.
    pub fn number(self) -> u64 {
        self.played + u64::from(self.write)
    }

    /// The bytes of the update.
    pub fn size(self) -> u64 {
        self.size.into()
    }

    /// A compact form, for a view that holds only bytes.
    pub fn to_bytes(self) -> Vec<u8> {
        postcard::to_stdvec(&self).expect("a vector takes every write")
    }

    /// The place that has these bytes, if one does.
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        postcard::from_bytes(bytes).ok()
    }
}

/// A tuple, so that a view with millions of places does not store field names for each.
type StoredPlace = (u64, u32, u32, u32, u64);

impl From<StoredPlace> for Place {
    fn from((offset, index, write, size, played): StoredPlace) -> Self {
        Self { position: Position { offset: Offset(offset), index }, write, size, played }
    }
}

impl From<Place> for StoredPlace {
    fn from(Place { position, write, size, played }: Place) -> Self {
        (position.offset.0, position.index, write, size, played)
    }
}
