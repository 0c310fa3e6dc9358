//! An object's view, without its type.

mod observers;
mod output;
mod subscribers;

use std::any::{Any, TypeId};

use milonga_client::{Class, Offset};
use serde::de::IgnoredAny;

use self::observers::Observers;
pub(crate) use self::output::Output;
pub use self::subscribers::Change;
pub(crate) use self::subscribers::ChangeReceiver;
use self::subscribers::Subscribers;
use crate::encoding::{ChunkReader, ChunkWriter, Encoding};
use crate::record::Encoded;
use crate::{Error, Keys, Object, Page, Place, encoding};

/// [`Object`], in a form that the runtime can hold without being generic.
pub(crate) trait DynView: Any + Send + Sync {
    fn version(&self) -> u32;
    /// Returns the output if it is `wanted`.
    fn apply(&mut self, update: &[u8], place: Place, wanted: bool)
    -> Result<Option<Output>, Error>;
    fn prefetch(&self, keys: &[&[u8]]);
    fn weight(&self) -> Option<u64>;
    fn flag(&self) -> bool;
    /// A copy that has no subscribers.
    fn fork(&self) -> Box<dyn DynView>;
    fn page(&self, keys: &Keys, page: Page) -> Box<dyn DynView>;
    fn save(&self, encoding: Encoding, output: &mut ChunkWriter) -> Result<(), Error>;
    /// Fails unless loading `saved` would give an equal view.
    fn verify(&self, saved: &mut ChunkReader) -> Result<(), Error>;
    /// [`Object::READS_BACK`].
    fn reads_back(&self) -> bool;
    fn load(&mut self, input: &mut ChunkReader) -> Result<(), Error>;
    fn places(&self, visit: &mut dyn FnMut(Place));
    fn renewer(&self) -> Renewer;
}

/// [`Object::renew`], on bytes.
pub(crate) type Renewer = fn(&[u8], Place) -> Result<Option<Encoded>, Error>;

/// All that the runtime needs to host objects of one Rust type.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ViewType {
    pub(crate) kind: &'static str,
    pub(crate) creation: Class,
    pub(crate) id: TypeId,
    /// Makes an empty view.
    pub(crate) blank: fn() -> Box<dyn DynView>,
}

impl ViewType {
    pub(crate) const fn of<O: Object>() -> Self {
        Self {
            kind: O::KIND,
            creation: O::CREATION,
            id: TypeId::of::<O>(),
            blank: TypedView::<O>::blank,
        }
    }
}

impl dyn DynView {
    /// None if it is of another type.
    pub(crate) fn downcast<O: Object>(&self) -> Option<&TypedView<O>> {
        (self as &dyn Any).downcast_ref()
    }

    /// For the holder of a handle.
    pub(crate) fn typed<O: Object>(&self) -> &TypedView<O> {
        self.downcast().expect("a view has the type that its handle was opened with")
    }

    /// The lowest offset that the view refers to.
    pub(crate) fn oldest_place(&self) -> Option<Offset> {
        let mut oldest = None;
        self.places(&mut |place| {
            oldest =
                Some(oldest.map_or(place.offset(), |oldest: Offset| oldest.min(place.offset())));
        });
        oldest
    }
}

pub(crate) struct TypedView<O: Object> {
    pub(crate) object: O,
    pub(crate) subscribers: Subscribers<O>,
    pub(crate) observers: Observers<O>,
}

impl<O: Object> TypedView<O> {
    // Never inlined, so that a crate which has compiled this for a type shares it with its users.
    #[inline(never)]
    pub(crate) fn blank() -> Box<dyn DynView> {
        Self::boxed(O::default())
    }

    fn boxed(object: O) -> Box<dyn DynView> {
        Box::new(Self {
            object,
            subscribers: Subscribers::default(),
            observers: Observers::default(),
        })
    }
}

impl<O: Object> DynView for TypedView<O> {
    fn version(&self) -> u32 {
        O::VERSION
    }

    fn apply(
        &mut self,
        update: &[u8],
        place: Place,
        wanted: bool,
    ) -> Result<Option<Output>, Error> {
        let published = self.subscribers.any().then(|| encoding::decode(update)).transpose()?;
        let output = self.object.apply_encoded(update, place)?;
        self.observers.notify(&self.object, &output);
        if let Some(update) = published {
            self.subscribers.publish(place, &update, &output);
        }
        Ok(wanted.then(|| Output::new(output)))
    }

    fn prefetch(&self, keys: &[&[u8]]) {
        self.object.prefetch(keys);
    }

    fn weight(&self) -> Option<u64> {
        self.object.weight()
    }

    fn flag(&self) -> bool {
        self.object.flag()
    }

    fn fork(&self) -> Box<dyn DynView> {
        Self::boxed(self.object.clone())
    }

    fn page(&self, keys: &Keys, page: Page) -> Box<dyn DynView> {
        Self::boxed(self.object.page(keys, page))
    }

    fn save(&self, encoding: Encoding, output: &mut ChunkWriter) -> Result<(), Error> {
        encoding.write(&self.object, output)
    }

    fn verify(&self, saved: &mut ChunkReader) -> Result<(), Error> {
        match O::READS_BACK {
            true => encoding::read::<IgnoredAny>(saved).map(drop),
            false => encoding::check_copy(&self.object, encoding::read::<O>(saved)),
        }
    }

    fn reads_back(&self) -> bool {
        O::READS_BACK
    }

    fn load(&mut self, input: &mut ChunkReader) -> Result<(), Error> {
        self.object = encoding::read(input)?;
        Ok(())
    }

    fn places(&self, visit: &mut dyn FnMut(Place)) {
        self.object.places().for_each(visit);
    }

    fn renewer(&self) -> Renewer {
        |update, from| {
            let renewed = O::renew(encoding::decode(update)?, from);
            renewed.map(|renewed| Encoded::new::<O>(&renewed)).transpose()
        }
    }
}
