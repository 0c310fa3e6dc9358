//! The tasks that make a client's calls: one for each call in flight, as an application has.
//!
//! A log takes millions of calls a second, so a call in a closed loop costs its caller one reading
//! of the clock, one lock that no other thread wants, and no allocation.

use std::sync::Arc;
use std::time::{Duration, Instant};

use milonga_client::AppendTimes;
use milonga_local::Endpoint;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::sleep;

use super::pacer::CallPacer;
use super::worker::{RunPhase, run_tasks};
use super::{CallStep, LoadWorker, Operation, Outcome, Task};
use crate::Result;

/// A call that fails at once must not be repeated at once.
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(10);

/// Where an idle caller of an open loop is told when its next call was due.
type Turn = oneshot::Sender<Instant>;

impl LoadWorker {
    /// Connects a client of the log, and repeats `operation` through it.
    pub(crate) async fn repeat(self, to: Endpoint, operation: Arc<impl Operation>) -> Result<()> {
        self.repeat_through(Arc::new(to.client().await?), operation).await
    }

    /// Repeats `operation`, on one lasting task for each call in flight.
    pub(crate) fn repeat_through<C: Send + Sync + 'static>(
        self,
        client: Arc<C>,
        operation: Arc<impl Operation<C>>,
    ) -> Task {
        let count = self.in_flight();
        self.run_callers(count, move |mut caller| {
            let (client, operation) = (client.clone(), operation.clone());
            Box::pin(async move {
                while let Some(call) = caller.next().await {
                    match operation.perform(&client).await? {
                        Outcome::Exhausted => break,
                        outcome => caller.record(call, outcome).await,
                    }
                }
                Ok(())
            })
        })
    }

    /// Waits for the run to start, and then runs `count` tasks that each get a [`Caller`].
    pub(crate) fn run_callers(
        self,
        count: usize,
        task: impl Fn(Caller) -> Task + Send + 'static,
    ) -> Task {
        self.run_boxed_callers(count, Box::new(task))
    }

    fn run_boxed_callers(self, count: usize, task: Box<dyn Fn(Caller) -> Task + Send>) -> Task {
        Box::pin(async move {
            let pacer = self.begin().await?;
            let (worker, (idle, turns)) = (Arc::new(self), mpsc::unbounded_channel());
            let mut tasks = Vec::new();
            for _ in 0..count {
                let mut phase = worker.phase.clone();
                let seen = *phase.borrow_and_update();
                let (worker, idle) = (worker.clone(), pacer.is_some().then(|| idle.clone()));
                tasks.push(task(Caller { worker, phase, seen, idle, turn: None, ended: None }));
            }
            drop(idle);
            tasks.extend(pacer.map(|pacer| Box::pin(deal_turns(worker, pacer, turns)) as Task));
            run_tasks(tasks).await
        })
    }
}

/// Gives each turn of an open loop to an idle caller. Turns that fell due together go out together.
async fn deal_turns(
    worker: Arc<LoadWorker>,
    mut pacer: CallPacer,
    mut idle: mpsc::UnboundedReceiver<Turn>,
) -> Result<()> {
    'run: while let Some(caller) = idle.recv().await {
        let due = loop {
            match (worker.is_draining(), worker.take_turn(&mut pacer, Instant::now())) {
                (_, Some(due)) => break due,
                (true, None) => break 'run,
                (false, None) => worker.wait_for(&mut pacer).await?,
            }
        };
        // A caller stops listening only when the run has failed.
        let _ = caller.send(due);
    }
    worker.end(&pacer);
    Ok(())
}

/// Tells one task when to make its calls, and counts them.
pub(crate) struct Caller {
    worker: Arc<LoadWorker>,
    phase: watch::Receiver<RunPhase>,
    /// A copy of the phase, since borrowing that takes a lock which all threads share.
    seen: RunPhase,
    /// In an open loop, where it asks for a turn.
    idle: Option<mpsc::UnboundedSender<Turn>>,
    turn: Option<oneshot::Receiver<Instant>>,
    /// When its last call ended, which in a closed loop is when the next is due.
    ended: Option<Instant>,
}

/// A call that is being made.
#[derive(Clone, Copy)]
pub(crate) struct DueCall {
    due: Instant,
    /// In an open loop, how late it was made.
    queued: Option<Duration>,
}

impl Caller {
    /// Waits until a call is to be made. Gives none if the run is over. No turn is lost if the
    /// future is dropped.
    pub(crate) async fn next(&mut self) -> Option<DueCall> {
        let Some(idle) = &self.idle else {
            let due = self.ended.take().unwrap_or_else(Instant::now);
            return self.phase().draining_from.is_none().then_some(DueCall { due, queued: None });
        };
        let turn = self.turn.get_or_insert_with(|| {
            let (turn, given) = oneshot::channel();
            // Once the run is over the request is dropped, and that ends the wait.
            let _ = idle.send(turn);
            given
        });
        let due = turn.await.ok();
        self.turn = None;
        due.map(|due| DueCall { due, queued: Some(due.elapsed()) })
    }

    /// Counts a call that has just ended.
    pub(crate) async fn record(&mut self, call: DueCall, outcome: Outcome) {
        let (now, ops) = (Instant::now(), self.worker.load.ops_per_call);
        let timed_out = matches!(outcome, Outcome::TimedOut(_));
        self.ended = Some(now);
        match outcome {
            Outcome::Acknowledged => self.acknowledged(call, now, ops, None),
            Outcome::Appended(times) => self.acknowledged(call, now, ops, Some(times)),
            Outcome::Aborted => self.worker.recorder().count(|stats| stats.aborts += ops),
            Outcome::Failed(why) | Outcome::TimedOut(why) => {
                self.worker.recorder().count(|stats| stats.fail(ops, why, timed_out));
                self.ended = None;
                Box::pin(sleep(PAUSE_AFTER_ERROR)).await;
            }
            Outcome::Exhausted => {}
        }
    }

    /// Counts a call that did `ops` operations, and had ended `at` some time.
    pub(crate) fn acknowledged(
        &mut self,
        DueCall { due, queued }: DueCall,
        at: Instant,
        ops: u64,
        times: Option<AppendTimes>,
    ) {
        let measured_from = self.phase().measured_from;
        let mut recorder = self.worker.recorder_at(at, measured_from);
        recorder.acknowledged(due, ops);
        recorder.count(|stats| {
            if let Some(queued) = queued {
                stats.step(CallStep::Queue, queued);
            }
            if let Some(AppendTimes { token, head, tail, .. }) = times {
                stats.step(CallStep::Token, token);
                stats.step(CallStep::Head, head);
                stats.step(CallStep::Tail, tail);
            }
        });
    }

    fn phase(&mut self) -> &RunPhase {
        if self.phase.has_changed().unwrap_or(true) {
            self.seen = *self.phase.borrow_and_update();
        }
        &self.seen
    }
}
