//! Keeping a view for a while after its last handle has gone, in case it is opened again.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use super::ReplicaHandle;
use crate::lock;

/// A program that opens every object in turn must not come to host them all.
const MAX_VIEWS: usize = 1024;
/// Of their last checkpoints and their updates since. The latest view is kept whatever its size.
const MAX_BYTES: u64 = 256 << 20;

struct KeptView {
    replica: Arc<ReplicaHandle>,
    until: Instant,
    bytes: u64,
}

pub(crate) struct KeptViews {
    time: Duration,
    /// The first to go is first. None once the runtime is closing.
    views: Mutex<Option<VecDeque<KeptView>>>,
    added: Notify,
}

impl KeptViews {
    pub(crate) fn new(time: Duration) -> Self {
        Self { time, views: Mutex::new(Some(VecDeque::new())), added: Notify::new() }
    }

    /// Keeps a replica running, one of whose handles is being dropped.
    pub(crate) fn keep(&self, replica: &Arc<ReplicaHandle>) {
        let bytes = replica.size.load(std::sync::atomic::Ordering::Relaxed);
        let mut views = lock(&self.views);
        let Some(views) = views.as_mut().filter(|_| !self.time.is_zero()) else { return };
        views.retain(|view| !Arc::ptr_eq(&view.replica, replica));
        let mut all = views.iter().fold(bytes, |all, view| all + view.bytes);
        while (views.len() >= MAX_VIEWS || all > MAX_BYTES)
            && let Some(oldest) = views.pop_front()
        {
            all -= oldest.bytes;
        }
        views.push_back(KeptView {
            replica: replica.clone(),
            until: Instant::now() + self.time,
            bytes,
        });
        self.added.notify_one();
    }

    /// Lets go of each view when its time is up, and of all once the runtime is `closing`.
    pub(crate) async fn expire(&self, closing: &CancellationToken) {
        let expire = async {
            loop {
                let next = lock(&self.views).as_mut().and_then(|views| {
                    while views.pop_front_if(|view| view.until <= Instant::now()).is_some() {}
                    views.front().map(|view| view.until)
                });
                match next {
                    Some(until) => sleep_until(until).await,
                    None => self.added.notified().await,
                }
            }
        };
        // A view refers to its runtime, so this must be done even if the executor drops the task.
        let _release = Release(self);
        closing.run_until_cancelled(expire).await;
    }
}

struct Release<'a>(&'a KeptViews);

impl Drop for Release<'_> {
    fn drop(&mut self) {
        lock(&self.0.views).take();
    }
}
