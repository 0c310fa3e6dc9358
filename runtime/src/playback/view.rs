//! An object's view, without its type.

use std::any::Any;

use milonga_client::{Client, Offset};
use serde::de::IgnoredAny;

use crate::checkpoint::{ChunkReader, ChunkWriter};
use crate::encoding::Encoding;
use crate::record::Encoded;
use crate::subscription::Subscribers;
use crate::witness::Witnesses;
use crate::{Error, Keys, Object, Place, encoding};

/// What [`Object::apply`] returned.
pub(crate) type Output = Box<dyn Any + Send + Sync>;

/// [`Object`], in a form that the runtime can hold without being generic.
pub(crate) trait View: Any + Send + Sync {
    fn version(&self) -> u32;
    /// Returns the output if it is `wanted`.
    fn apply(&mut self, update: &[u8], place: Place, wanted: bool)
    -> Result<Option<Output>, Error>;
    /// A copy that has no subscribers.
    fn fork(&self) -> Box<dyn View>;
    fn slice(&self, keys: &Keys) -> Box<dyn View>;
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
pub(crate) type Renewer = fn(&[u8], Place, &Client) -> Result<Option<Encoded>, Error>;

/// Makes an empty view.
pub(crate) type Blank = fn() -> Box<dyn View>;

impl dyn View {
    pub(crate) fn typed<O: Object>(&self) -> Option<&Typed<O>> {
        (self as &dyn Any).downcast_ref()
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

pub(crate) struct Typed<O: Object> {
    pub(crate) object: O,
    pub(crate) subscribers: Subscribers<O>,
    pub(crate) witnesses: Witnesses<O>,
}

impl<O: Object> Typed<O> {
    pub(crate) fn blank() -> Box<dyn View> {
        Self::boxed(O::default())
    }

    fn boxed(object: O) -> Box<dyn View> {
        Box::new(Self {
            object,
            subscribers: Subscribers::default(),
            witnesses: Witnesses::default(),
        })
    }
}

impl<O: Object> View for Typed<O> {
    fn version(&self) -> u32 {
        O::VERSION
    }

    fn apply(
        &mut self,
        update: &[u8],
        place: Place,
        wanted: bool,
    ) -> Result<Option<Output>, Error> {
        let update: O::Update = encoding::decode(update)?;
        let published = self.subscribers.any().then(|| update.clone());
        let output = self.object.apply(update, place);
        self.witnesses.show(&self.object, &output);
        if let Some(update) = published {
            self.subscribers.publish(place, &update, &output);
        }
        Ok(wanted.then(|| Box::new(output) as Output))
    }

    fn fork(&self) -> Box<dyn View> {
        Self::boxed(self.object.clone())
    }

    fn slice(&self, keys: &Keys) -> Box<dyn View> {
        Self::boxed(self.object.slice(keys))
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
        |update, from, client| {
            let renewed = O::renew(encoding::decode(update)?, from);
            renewed.map(|renewed| Encoded::new::<O>(&renewed, client)).transpose()
        }
    }
}
