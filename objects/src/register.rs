//! One value.

use std::marker::PhantomData;

use milonga_runtime::{Error, Handle, Keys, Object, Offset, Place, Transaction};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::value::Value;
use crate::{Like, swap};

/// The view of a [`Register`].
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct RegisterView(Option<Value>);

/// An update of a [`Register`].
#[derive(Clone, Serialize, Deserialize)]
pub struct RegisterUpdate(RegisterOp);

#[derive(Clone, Serialize, Deserialize)]
enum RegisterOp {
    Set(Value),
    /// The value that is expected, and the next.
    Swap(Option<Value>, Value),
}

impl Object for RegisterView {
    const KIND: &str = "register";
    const READS_BACK: bool = true;
    type Update = RegisterUpdate;
    /// The value before.
    type Output = Option<Value>;

    fn apply(&mut self, RegisterUpdate(change): RegisterUpdate, _: Place) -> Option<Value> {
        match change {
            RegisterOp::Swap(expected, _) if expected != self.0 => self.0.clone(),
            RegisterOp::Set(value) | RegisterOp::Swap(_, value) => self.0.replace(value),
        }
    }

    fn weight(&self) -> Option<u64> {
        Some(self.0.as_ref().map_or(0, |value| value.as_ref().len() as u64))
    }
}

/// A value, or none until it is first set.
///
/// ```no_run
/// # use milonga_objects::{Error, Register, Runtime};
/// # async fn example(runtime: Runtime) -> Result<(), Error> {
/// let limit: Register<u32> = runtime.open("limit").await?;
/// limit.set(&10).await?;
/// println!("{:?}", limit.get().await?);
/// # Ok(())
/// # }
/// ```
pub struct Register<V> {
    handle: Handle<RegisterView>,
    types: PhantomData<fn() -> V>,
}

crate::wrapper!(Register<V>, RegisterView);
crate::versioned!(Register<V>);

impl<V: Serialize + DeserializeOwned> Register<V> {
    /// The value.
    pub async fn get(&self) -> Result<Option<V>, Error> {
        self.handle.read(|view| Value::decode_some(view.0.as_ref())).await?
    }

    /// The value that this process has seen so far.
    pub fn get_stale(&self) -> Result<Option<V>, Error> {
        self.handle.read_stale(|view| Value::decode_some(view.0.as_ref()))?
    }

    /// Waits, without polling, for a value that `accept` takes.
    pub async fn wait_for(&self, mut accept: impl FnMut(&V) -> bool) -> Result<V, Error> {
        let check = |view: &RegisterView| {
            let value = view.0.as_ref()?.decode();
            value.as_ref().map_or(true, &mut accept).then_some(value)
        };
        self.handle.wait_for(check).await?
    }

    /// Sets the value, and returns the offset of the update.
    pub async fn set<W: Serialize + ?Sized>(&self, value: &W) -> Result<Offset, Error>
    where
        V: Like<W>,
    {
        let value = Value::encode::<V>(value)?;
        self.handle.write(RegisterUpdate(RegisterOp::Set(value))).await
    }

    /// Sets the value if it is `expected`, and says whether it was. Values are compared as
    /// [`encoding::holds`](crate::encoding::holds) says.
    pub async fn compare_and_swap(&self, expected: Option<&V>, value: &V) -> Result<bool, Error> {
        let value = Value::encode::<V>(value)?;
        let find = |view: &RegisterView| view.0.clone();
        let update = |found| Ok(RegisterUpdate(RegisterOp::Swap(found, value.clone())));
        let succeeded = |before, found: &Option<Value>| before == *found;
        swap::compare_and_swap(&self.handle, expected, find, update, succeeded).await
    }

    /// The value, in a transaction.
    pub async fn get_in(&self, transaction: &mut Transaction) -> Result<Option<V>, Error> {
        let last = transaction.pending(&self.handle, &Keys::all())?.next_back().transpose()?;
        if let Some(RegisterUpdate(RegisterOp::Set(value))) = last {
            return value.decode().map(Some);
        }
        let read = |view: &RegisterView| Value::decode_some(view.0.as_ref());
        transaction.read(&self.handle, &Keys::all(), read).await?
    }

    /// Sets the value in a transaction.
    pub fn set_in<W: Serialize + ?Sized>(
        &self,
        transaction: &mut Transaction,
        value: &W,
    ) -> Result<(), Error>
    where
        V: Like<W>,
    {
        let value = Value::encode::<V>(value).map_err(|error| transaction.abort(error))?;
        transaction.write(&self.handle, RegisterUpdate(RegisterOp::Set(value)))
    }
}
