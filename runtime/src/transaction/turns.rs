//! Queues in which one runtime's transactions take turns at a hot key, the oldest first.
//!
//! They decide only when an attempt is made. The log alone decides whether it commits.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use crate::ids::ObjectId;
use crate::keys::KeyBytes;
use crate::{Span, lock};

/// After this long, the next goes too. The holder may be waiting for something that waits for it.
const LONGEST_TURN: Duration = Duration::from_secs(1);

/// When a transaction was first tried, and a number that breaks a tie.
pub(super) type Age = (Instant, u64);

/// A range has the queue of its first key.
type HotKey = (ObjectId, KeyBytes);

#[derive(Default)]
struct Queue {
    /// With when its turn began.
    holder: Option<(Age, Instant)>,
    waiting: BTreeMap<Age, Arc<Notify>>,
}

impl Queue {
    fn wake_first(&self) {
        self.waiting.values().take(1).for_each(|first| first.notify_one());
    }
}

#[derive(Default)]
pub(crate) struct Turns {
    queues: Mutex<BTreeMap<HotKey, Queue>>,
    has_queues: AtomicBool,
}

impl Turns {
    /// The first of some keys at which a transaction older than `age` has or awaits a turn.
    pub(super) fn first_taken<'a>(
        &self,
        object: ObjectId,
        mut keys: impl Iterator<Item = Span<'a>>,
        age: Age,
        counts: impl Fn(Span<'_>) -> bool,
    ) -> Option<Span<'a>> {
        let queues = self.has_queues.load(Relaxed).then(|| lock(&self.queues))?;
        let has_older = |Queue { holder, waiting }: &Queue| match holder {
            Some((holder, _)) if *holder == age => false,
            Some((holder, began)) if *holder < age && began.elapsed() < LONGEST_TURN => true,
            _ => waiting.keys().next().is_some_and(|first| *first < age),
        };
        keys.find(|span| {
            queues.get(&(object, span.first().into())).is_some_and(has_older) && counts(*span)
        })
    }

    /// Waits for a turn at a key.
    pub(super) async fn take(&self, object: ObjectId, span: Span<'_>, age: Age) -> Turn<'_> {
        let (turn, woken) =
            (Turn { turns: self, key: (object, span.first().into()), age }, Arc::default());
        {
            let mut queues = lock(&self.queues);
            queues.entry(turn.key.clone()).or_default().waiting.insert(age, Arc::clone(&woken));
            self.has_queues.store(true, Relaxed);
        }
        loop {
            match turn.try_begin() {
                Ok(()) => return turn,
                Err(Some(lapse)) => _ = timeout_at(lapse, woken.notified()).await,
                Err(None) => woken.notified().await,
            }
        }
    }
}

/// A place in a queue, which is given up when this is dropped.
pub(super) struct Turn<'a> {
    turns: &'a Turns,
    key: HotKey,
    age: Age,
}

impl Turn<'_> {
    /// If it fails for the first in the queue, it says when the holder's turn will lapse.
    fn try_begin(&self) -> Result<(), Option<Instant>> {
        let mut queues = lock(&self.turns.queues);
        let queue = queues.get_mut(&self.key).expect("it is in the queue");
        let first =
            queue.waiting.first_entry().filter(|first| *first.key() == self.age).ok_or(None)?;
        let lapse = queue.holder.map(|(_, began)| began + LONGEST_TURN);
        if lapse.is_some_and(|lapse| Instant::now() < lapse) {
            return Err(lapse);
        }
        first.remove();
        queue.holder = Some((self.age, Instant::now()));
        queue.wake_first();
        Ok(())
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        let mut queues = lock(&self.turns.queues);
        let Some(queue) = queues.get_mut(&self.key) else { return };
        queue.holder.take_if(|(holder, _)| *holder == self.age);
        queue.waiting.remove(&self.age);
        queue.wake_first();
        if queue.holder.is_none() && queue.waiting.is_empty() {
            queues.remove(&self.key);
            self.turns.has_queues.store(!queues.is_empty(), Relaxed);
        }
    }
}
