//! A limit on the connections of each host, so that one cannot take them all.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// Counts connections by the address that they come from. Its lock is taken only when one opens or
/// closes.
#[derive(Clone, Debug)]
pub struct Quota {
    limit: usize,
    open: Arc<Mutex<HashMap<IpAddr, usize>>>,
}

/// One connection's part of a [`Quota`], until it is dropped.
#[derive(Debug)]
pub struct Permit(Quota, IpAddr);

impl Quota {
    /// The limit of a server that is told of no other.
    pub const USUAL: usize = 2048;

    /// Allows each host this many.
    pub fn new(limit: usize) -> Self {
        Self { limit, open: Arc::default() }
    }

    fn open(&self) -> MutexGuard<'_, HashMap<IpAddr, usize>> {
        self.open.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A permit for another connection, unless the host has all of its share.
    pub fn admit(&self, host: IpAddr) -> Option<Permit> {
        let mut open = self.open();
        let count = open.get(&host).map_or(1, |count| count + 1);
        if count > self.limit {
            return None;
        }
        open.insert(host, count);
        drop(open);
        if count == self.limit {
            tracing::warn!("{host} has {count} connections, and any more are refused");
        }
        Some(Permit(self.clone(), host))
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let mut open = self.0.open();
        if let Some(count @ 2..) = open.remove(&self.1) {
            open.insert(self.1, count - 1);
        }
    }
}
