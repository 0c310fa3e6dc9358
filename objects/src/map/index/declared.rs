//! An index whose function this process has, without its types: building it, and reading its rows.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::future::BoxFuture;
use milonga_runtime::{Error, Handle, Keys, Place};

use super::conflict;
use super::view::{Definition, Filling, IndexOp, IndexView};
use crate::key_type;
use crate::map::view::{MapOp, MapUpdate, MapView};
use crate::run::{Run, Source};
use crate::tree::Tree;
use crate::value::{Key, Value};

const MAX_NAME: usize = 255;
/// How many entries a build reads at a time.
const BUILD_PAGE: usize = 256;
/// A fill takes no more entries once their keys have this many bytes.
const FILL_BYTES: usize = 256 << 10;
/// About what an entry adds to a fill besides its keys.
const FILLING_BYTES: usize = 32;

/// Gives the index keys of an entry, from its key and value.
type Function = dyn Fn(&[u8], &[u8]) -> Result<Vec<Key>, Error> + Send + Sync;

/// What a program says of an index.
pub(super) struct Declaration {
    pub(super) name: String,
    pub(super) is_unique: bool,
    pub(super) shape: Option<Value>,
    pub(super) function: Box<Function>,
    /// An index key, for an error.
    pub(super) describe: fn(&Key) -> String,
}

pub(super) struct DeclaredIndex {
    map: Handle<MapView>,
    declaration: Declaration,
    /// Which [`Definition`] it is of.
    pub(super) id: u64,
    /// Fills have been sent for the unindexed writes that are numbered below this.
    filled: AtomicU64,
}

pub(super) async fn definitions(
    map: &Handle<MapView>,
) -> Result<BTreeMap<String, Definition>, Error> {
    map.read_keys(&Keys::none().with(conflict::DEFINITIONS), |view| view.indexes.definitions())
        .await
}

pub(super) fn update(index: &str, change: IndexOp) -> MapUpdate {
    MapUpdate(MapOp::Index(index.into(), Box::new(change)))
}

pub(super) fn refusal(map: &Handle<MapView>, index: &str, why: &str) -> Error {
    Error::Index { name: map.name().into(), index: index.into(), why: why.into() }
}

impl DeclaredIndex {
    /// Ends once the map has the index, and all its entries are in it.
    pub(super) fn declare(
        map: Handle<MapView>,
        declaration: Declaration,
    ) -> BoxFuture<'static, Result<Self, Error>> {
        let mut index = Self { map, declaration, id: 0, filled: AtomicU64::default() };
        Box::pin(async move {
            let name = index.name();
            if !(1..=MAX_NAME).contains(&name.len()) || name.contains(char::is_control) {
                let why =
                    format!("needs a name of 1 to {MAX_NAME} bytes, and no control characters");
                return Err(index.refusal(&why));
            }
            loop {
                let definition = index.define().await?;
                index.id = definition.id;
                if definition.is_built {
                    return Ok(index);
                }
                let built = match &definition.duplicate {
                    Some(key) => Err(index.duplicate(key)),
                    None => index.build().await,
                };
                // Any other failure leaves what was done to the next declaration.
                use Error::{Decode, Duplicate, Encode, TooLarge};
                if let Err(Duplicate { .. } | Decode(_) | Encode(_) | TooLarge(_)) = built {
                    index.write(IndexOp::Abandon(index.id)).await?;
                }
                built?;
            }
        })
    }

    /// The map's index of this name, which is begun if there is none.
    async fn define(&self) -> Result<Definition, Error> {
        let Declaration { name, is_unique, shape, .. } = &self.declaration;
        let stored = loop {
            match definitions(&self.map).await?.remove(name) {
                Some(stored) => break stored,
                None => {
                    self.write(IndexOp::Define { is_unique: *is_unique, shape: shape.clone() })
                        .await?;
                }
            }
        };
        let difference = match (&stored.shape, shape) {
            _ if stored.is_unique && !is_unique => "is unique",
            _ if !stored.is_unique && *is_unique => "is not unique",
            (Some(its), Some(own)) if !key_type::accepts(its.as_ref(), own.as_ref()) => {
                "has another type of key"
            }
            _ => return Ok(stored),
        };
        Err(self.refusal(&format!("{difference}; declare it as it is, or use another name")))
    }

    /// It takes no part in any conflict, so writers can neither starve it nor be held up.
    async fn build(&self) -> Result<(), Error> {
        let mut rest = Run::all();
        while let page @ [.., (last, _)] = &rest.read(&self.map, BUILD_PAGE).await?[..] {
            let fillings = page.iter().map(|(key, value)| self.filling(key, value.as_ref(), None));
            self.fill(fillings.collect::<Result<_, _>>()?).await?;
            rest.skip_past(last.as_ref());
        }
        let view = Run::all().view(self, 0).await?;
        let index = view.indexes.0.get(self.name()).filter(|it| it.definition.id == self.id);
        if let Some(index) = index {
            self.fill(self.unindexed(index, &view.entries)?).await?;
        }
        self.write(IndexOp::Finish(self.id)).await
    }

    async fn write(&self, change: IndexOp) -> Result<(), Error> {
        self.map.write(update(self.name(), change)).await.map(drop)
    }

    async fn fill(&self, fillings: Vec<Filling>) -> Result<(), Error> {
        for fill in self.fills(fillings) {
            self.write(fill).await?;
        }
        Ok(())
    }

    fn fills(&self, fillings: Vec<Filling>) -> Vec<IndexOp> {
        let (mut fills, mut bytes) = (Vec::new(), 0);
        for filling in fillings {
            let keys = filling.keys.iter().chain([&filling.key]);
            let size = FILLING_BYTES + keys.map(|key| key.0.len()).sum::<usize>();
            bytes += size;
            match fills.last_mut() {
                Some(IndexOp::Fill(_, last)) if bytes <= FILL_BYTES => last.push(filling),
                _ => {
                    fills.push(IndexOp::Fill(self.id, vec![filling]));
                    bytes = size;
                }
            }
        }
        fills
    }

    fn filling(&self, key: &Key, value: &[u8], write: Option<u64>) -> Result<Filling, Error> {
        Ok(Filling { keys: self.keys_of(key, value)?, key: key.clone(), write })
    }

    fn unindexed(&self, index: &IndexView, entries: &Tree) -> Result<Vec<Filling>, Error> {
        let fillings = index.unindexed().map(|(key, write)| {
            let key = Key::from(key);
            self.filling(&key, entries.get(&key).unwrap_or_default(), write)
        });
        fillings.collect()
    }

    /// Stores what a lookup has worked out, to spare the next. No result depends on this, so a
    /// handle that cannot write does without.
    fn fill_in_background(&self, mut fillings: Vec<Filling>) {
        fillings.retain(|filling| filling.write != Some(Place::PENDING.number()));
        let Some(newest) = fillings.iter().filter_map(|it| it.write).max() else { return };
        let filled = self.filled.fetch_max(newest + 1, Relaxed);
        fillings.retain(|filling| filling.write >= Some(filled));
        for fill in self.fills(fillings) {
            drop(self.map.post(update(self.name(), fill)));
        }
    }

    pub(super) fn name(&self) -> &str {
        &self.declaration.name
    }

    /// An entry's index keys, each once.
    pub(super) fn keys_of(&self, key: &Key, value: &[u8]) -> Result<Vec<Key>, Error> {
        let mut keys = (self.declaration.function)(key.as_ref(), value)?;
        keys.sort_unstable();
        keys.dedup();
        Ok(keys)
    }

    pub(super) fn refusal(&self, why: &str) -> Error {
        refusal(&self.map, self.name(), why)
    }

    pub(super) fn duplicate(&self, index_key: &Key) -> Error {
        let key = (self.declaration.describe)(index_key);
        Error::Duplicate { name: self.map.name().into(), index: self.name().into(), key }
    }
}

/// Its entries are rows, each with the value that it leads to.
impl Source for DeclaredIndex {
    type View = MapView;

    fn object(&self) -> &Handle<MapView> {
        &self.map
    }

    fn keys(&self, run: &Run) -> Keys {
        conflict::read_by(self.name(), run)
    }

    fn first(&self, view: MapView, run: &Run, limit: usize) -> Result<Vec<(Key, Value)>, Error> {
        let MapView { entries, mut indexes } = view;
        let index = indexes.0.remove(self.name()).filter(|index| index.definition.id == self.id);
        let mut index = index.ok_or_else(|| self.refusal("has been dropped; declare it again"))?;
        let unindexed = self.unindexed(&index, &entries)?;
        unindexed.iter().for_each(|filling| index.insert(&filling.key, &filling.keys));
        self.fill_in_background(unindexed);
        let value = |key: &[u8]| entries.get(&key.into()).unwrap_or_default().into();
        Ok(index.rows(run).take(limit).map(|(row, key)| (row.into(), value(key))).collect())
    }
}
