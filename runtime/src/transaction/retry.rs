//! Running a transaction until it commits.
//!
//! | After a conflict in an attempt that | The next |
//! |---|---|
//! | had written nothing | reads from a snapshot, so a reader never starves |
//! | wrote the key too, or was the third | waits for its turn at that key |
//! | did neither | goes at once, or after a random pause |
//!
//! Runtimes share no queue. But each sees the others' aborts in the log, and a winner then stands
//! aside for a moment.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::turns::{Age, Turn};
use super::{Conflict, Participant, Transaction};
use crate::ids::Position;
use crate::raw_handle::RawHandle;
use crate::replica::ReplicaHandle;
use crate::{Error, Keys, Offset, Runtime};

const LONGEST_PAUSE: Duration = Duration::from_millis(250);
/// A transaction that has met this many conflicts queues at the key, even if it only reads it.
const PATIENCE: u32 = 3;

impl Runtime {
    /// Runs `body` in a transaction and commits it, again after each conflict. It gives up with
    /// [`Error::Conflict`] after [`Config::retry_for`].
    ///
    /// A body that only reads hosted objects is retried from a [snapshot](Runtime::snapshot), so it
    /// ends however busy they are. Those that read and write one key take turns, the oldest first.
    ///
    /// If `body` fails for any other reason, nothing is written. An unknown outcome is not retried.
    ///
    /// Each attempt runs a clone of `body`, so it can borrow anything but not mutably. With an
    /// `AsyncFnMut`, the compiler could not show that the caller's future is `Send`.
    ///
    /// [`Config::retry_for`]: crate::Config::retry_for
    pub async fn transact<T, E: From<Error>>(
        &self,
        body: impl AsyncFnOnce(&mut Transaction) -> Result<T, E> + Clone,
    ) -> Result<T, E> {
        Ok(self.transact_with_offset(body).await?.1)
    }

    /// [`Runtime::transact`], which also gives the offset of the commit, if there were writes.
    pub async fn transact_with_offset<T, E: From<Error>>(
        &self,
        body: impl AsyncFnOnce(&mut Transaction) -> Result<T, E> + Clone,
    ) -> Result<(Option<Offset>, T), E> {
        Retries::new(self).run(body).await?.map_err(|conflict| {
            tracing::warn!("a transaction has given up: {conflict}");
            Error::Conflict.into()
        })
    }

    /// [`Runtime::transact`], which says what the last conflict was over if it gives up.
    pub async fn try_transact<T, E: From<Error>>(
        &self,
        body: impl AsyncFnOnce(&mut Transaction) -> Result<T, E> + Clone,
    ) -> Result<Result<T, Conflict>, E> {
        Ok(Retries::new(self).run(body).await?.map(|(_, value)| value))
    }
}

/// What the attempts at one transaction have learned.
struct Retries<'a> {
    runtime: &'a Runtime,
    age: Age,
    /// When the latest began.
    began: Instant,
    conflicts: u32,
    /// The hosted objects that they have read. None once one has written, or read another.
    only_read: Option<Vec<Arc<RawHandle>>>,
    turn: Option<Box<Turn<'a>>>,
}

impl<'a> Retries<'a> {
    fn new(runtime: &'a Runtime) -> Self {
        let began = Instant::now();
        let (age, only_read) = ((began, u64::MAX), Some(Vec::new()));
        Self { runtime, age, began, conflicts: 0, only_read, turn: None }
    }

    async fn run<T, E: From<Error>>(
        mut self,
        body: impl AsyncFnOnce(&mut Transaction) -> Result<T, E> + Clone,
    ) -> Result<Result<(Option<Offset>, T), Conflict>, E> {
        let mut transaction = self.runtime.begin();
        loop {
            let result = body.clone()(&mut transaction).await;
            // The body may have wrapped a conflict in an error of its own, or dropped it.
            let conflict = match transaction.conflict() {
                Some(conflict) => conflict,
                None => {
                    let value = result?;
                    match self.commit(&mut transaction).await? {
                        Ok(offset) => return Ok(Ok((offset, value))),
                        Err(conflict) => conflict,
                    }
                }
            };
            if !self.prepare_next(&mut transaction, &conflict).await {
                return Ok(Err(conflict));
            }
        }
    }

    async fn commit(
        &mut self,
        transaction: &mut Transaction,
    ) -> Result<Result<Option<Offset>, Conflict>, Error> {
        let out_of_turn = |part: &Participant| {
            let (turns, reads) = (&self.runtime.core().turns, part.reads.as_ref()?.spans());
            let is_written = |span: crate::Span<'_>| part.pending.keys.packed().overlaps(span);
            let span = turns.first_taken(part.raw.id, reads, self.age, is_written)?;
            Some(part.conflict(Keys::none().with(span)))
        };
        if transaction.failure.is_none()
            && let Some(conflict) = transaction.parts.iter().find_map(out_of_turn)
        {
            return Ok(Err(conflict));
        }
        let outcome = transaction.finish_or_explain().await?;
        if let Ok(Some(offset)) = outcome
            && let Some((replica, keys)) = transaction.parts.iter().find_map(Participant::rival)
        {
            stand_aside(replica, keys, offset, self.began.elapsed()).await;
        }
        Ok(outcome)
    }

    /// Waits until another attempt is due, and begins it. Says false if the time is up.
    fn prepare_next<'b>(
        &'b mut self,
        transaction: &'b mut Transaction,
        conflict: &'b Conflict,
    ) -> BoxFuture<'b, bool> {
        async move {
            let (runtime, core) = (self.runtime, self.runtime.core());
            self.note_objects(&std::mem::replace(transaction, runtime.begin()));
            (self.age.1, self.conflicts) = (self.age.1.min(core.serial()), self.conflicts + 1);
            let deadline = self.age.0 + core.config.retry_for;
            if Instant::now() >= deadline {
                return false;
            }
            self.turn = None;
            let forked = self.only_read.as_deref().unwrap_or_default();
            let is_forked = forked.iter().any(|raw| raw.id == conflict.object);
            let must_queue = conflict.is_written || self.conflicts >= PATIENCE;
            if let Some(span) = conflict.keys.spans().next().filter(|_| must_queue && !is_forked) {
                let turn = core.turns.take(conflict.object, span, self.age);
                let Ok(turn) = timeout_at(deadline, turn).await else { return false };
                self.turn = Some(Box::new(turn));
            }
            // Plain updates wait for no turn, and trying without a pause would not beat them.
            let losses = self.conflicts.saturating_sub(if conflict.is_written { 8 } else { 1 });
            if losses > 0 && !is_forked {
                let most =
                    LONGEST_PAUSE.min(Duration::from_micros(500) * 2_u32.pow(losses.min(10)));
                sleep(Duration::from_micros(core.random() % most.as_micros() as u64)).await;
            }
            self.began = Instant::now();
            match runtime.snapshot_of(forked).await {
                Ok(snapshot) => *transaction = snapshot,
                // The body may no longer need the object at fault, and will find out if it does.
                Err(_) => self.only_read = Some(Vec::new()),
            }
            true
        }
        .boxed()
    }

    fn note_objects(&mut self, attempt: &Transaction) {
        // Beside forks, a snapshot could not move up to what a remote object has.
        let is_unfit = |part: &Participant| part.pending.count > 0 || part.raw.hosted().is_err();
        self.only_read.take_if(|_| attempt.parts.iter().any(is_unfit));
        let Some(objects) = &mut self.only_read else { return };
        objects.retain(|raw| attempt.parts.iter().all(|part| part.raw.id != raw.id));
        objects.extend(attempt.parts.iter().map(|part| part.raw.clone()));
    }
}

impl Participant {
    /// Keys that this has read and written, and that another runtime has lost a race for.
    fn rival(&self) -> Option<(&ReplicaHandle, Keys)> {
        let (replica, reads) = (self.raw.hosted().ok()?, self.reads.as_ref()?);
        let is_own = |keys: &Keys| {
            keys.spans()
                .any(|it| reads.packed().overlaps(it) && self.pending.keys.packed().overlaps(it))
        };
        Some((replica, replica.inspect(|playback| playback.contention.take_rival(is_own)).ok()??))
    }
}

/// Waits until somebody else has written the keys since this runtime's commit at `offset`, or has
/// had the time to. A winner hears first, so it would otherwise win again and again.
fn stand_aside(
    replica: &ReplicaHandle,
    keys: Keys,
    offset: Offset,
    attempt: Duration,
) -> BoxFuture<'_, ()> {
    let written = async move {
        let (mut progress, since) = (replica.progress(), Position::first_at(offset.next()));
        while replica.inspect(|it| it.state.versions.changed(keys.packed(), since)) == Ok(false) {
            progress.changed().await;
        }
    };
    timeout(LONGEST_PAUSE.min(2 * attempt), written).map(drop).boxed()
}
