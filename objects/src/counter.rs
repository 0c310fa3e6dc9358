//! A number that is added to.

use std::marker::PhantomData;

use milonga_runtime::{Error, Handle, Keys, Object, Offset, Place, Transaction};
use serde::{Deserialize, Serialize};

/// The view of a [`Counter`].
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct CounterView(i128);

impl Object for CounterView {
    const KIND: &str = "counter";
    const READS_BACK: bool = true;
    type Update = i64;
    type Output = i128;

    fn apply(&mut self, amount: i64, _: Place) -> i128 {
        self.0 = self.0.saturating_add(amount.into());
        self.0
    }

    fn weight(&self) -> Option<u64> {
        Some(size_of::<Self>() as u64)
    }
}

/// A sum that starts at zero. It is 128 bits wide, so that no log can hold enough to overflow it.
pub struct Counter {
    handle: Handle<CounterView>,
    types: PhantomData<()>,
}

crate::wrapper!(Counter, CounterView);

impl Counter {
    /// The sum.
    pub async fn get(&self) -> Result<i128, Error> {
        self.handle.read(|sum| sum.0).await
    }

    /// The sum that this process has seen so far.
    pub fn get_stale(&self) -> Result<i128, Error> {
        self.handle.read_stale(|sum| sum.0)
    }

    /// Adds, and returns the sum just afterwards. It never conflicts.
    pub async fn add(&self, amount: i64) -> Result<i128, Error> {
        self.handle.update(amount).await
    }

    /// Adds, and returns the offset of the update. This works without hosting the counter.
    pub async fn add_blind(&self, amount: i64) -> Result<Offset, Error> {
        self.handle.write(amount).await
    }

    /// The sum, in a transaction.
    pub async fn get_in(&self, transaction: &mut Transaction) -> Result<i128, Error> {
        transaction.read(&self.handle, &Keys::all(), |sum| sum.0).await
    }

    /// Adds in a transaction. Transactions that only add do not conflict.
    pub fn add_in(&self, transaction: &mut Transaction, amount: i64) -> Result<(), Error> {
        transaction.write(&self.handle, amount)
    }
}
