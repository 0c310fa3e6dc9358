//! Pipelined writes to a map that keep their order.

use std::marker::PhantomData;

use milonga_runtime::{Error, Handle, OrderedWriter};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::view::{MapUpdate, MapView};
use crate::Like;

/// An [`OrderedWriter`] for a [`Map`](crate::Map). Each call queues its write before it returns.
#[derive(Debug)]
pub struct MapWriter<K, V> {
    map: Handle<MapView>,
    writer: OrderedWriter<MapView>,
    types: PhantomData<fn() -> (K, V)>,
}

impl<K, V> MapWriter<K, V> {
    pub(super) fn new(map: Handle<MapView>, writer: OrderedWriter<MapView>) -> Self {
        Self { map, writer, types: PhantomData }
    }

    /// Sets the key's value. The future ends when that has been applied.
    pub fn put<Q, W>(
        &mut self,
        key: &Q,
        value: &W,
    ) -> impl Future<Output = Result<(), Error>> + use<K, V, Q, W>
    where
        K: Like<Q> + Serialize + DeserializeOwned,
        V: Like<W> + Serialize + DeserializeOwned,
        Q: Serialize + ?Sized,
        W: Serialize + ?Sized,
    {
        self.send(super::put::<K, V>(&self.map, key, value))
    }

    /// Removes the key. The future ends when that has been applied.
    pub fn delete<Q: Serialize + ?Sized>(
        &mut self,
        key: &Q,
    ) -> impl Future<Output = Result<(), Error>> + use<K, V, Q>
    where
        K: Like<Q>,
    {
        self.send(super::delete(&self.map, key))
    }

    fn send(
        &mut self,
        update: Result<MapUpdate, Error>,
    ) -> impl Future<Output = Result<(), Error>> + use<K, V> {
        let sent = update
            .map(|update| self.writer.send(update))
            .inspect_err(|_| self.writer.refuse_more());
        async { sent?.await.map(drop) }
    }
}
