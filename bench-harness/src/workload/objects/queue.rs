//! Messages through a queue. A call pushes one, and then claims, handles and acknowledges the oldest
//! that is ready, so the backlog stays as it began.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use milonga_objects::{Envelope, Queue, QueueError, Runtime, Worker};
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use super::items;
use super::tenancy::{Packing, Tenancy};
use crate::crew::{Job, Post};
use crate::load::{Lane, Operation, Outcome};
use crate::workload::payload::Payloads;
use crate::{Error, Load, Report, Result, Rig, Timing};

const TTL: Duration = Duration::from_secs(10);
const LOADING_IN_FLIGHT: usize = 2048;
/// In place of a group's last id, while one of its messages runs.
const RUNNING: u64 = u64::MAX;

/// What to run.
#[derive(Clone, Copy, Debug)]
pub struct Plan {
    /// How hard. Each call in flight is a worker.
    pub load: Load,
    /// How long.
    pub timing: Timing,
    /// Bytes in a message.
    pub size: usize,
    /// What the queue holds, and what is done with it.
    pub work: Work,
}

/// What a queue holds, and what is done with it.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Work {
    /// The groups that messages are dealt to. At least one.
    pub groups: usize,
    /// The messages that are pushed beforehand.
    pub queue_backlog: usize,
    /// How long each is held before it is acknowledged.
    #[serde(with = "humantime_serde")]
    pub handler: Duration,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Messages {
    tenancy: Tenancy,
    size: usize,
    work: Work,
}

impl Job for Messages {
    const NAME: &str = "queue";
    type Evidence = ();

    async fn work(self, post: &mut Post) -> Result<()> {
        let calls = Arc::new(Calls::new(self));
        post.serve(|lane| calls.clone().drive(lane)).await
    }
}

struct Calls {
    job: Messages,
    payloads: Payloads,
    pushes: AtomicUsize,
    /// The last id that this generator has run in each group.
    groups: Vec<AtomicU64>,
}

type Desk = (Queue<Bytes>, Worker<Bytes>);

impl Operation<Desk> for Calls {
    async fn perform(&self, desk: &Desk) -> Result<Outcome> {
        match self.pass_one(desk).await {
            Ok(true) => Ok(Outcome::Acknowledged),
            Ok(false) => Err(Error::Violation("a message came cut, or out of its turn".into())),
            Err(QueueError::Runtime(error)) => Ok(Outcome::failure(error)),
            Err(error) => Ok(Outcome::Failed(error.to_string())),
        }
    }
}

impl Calls {
    fn new(job: Messages) -> Self {
        let groups = (0..job.work.groups).map(|_| AtomicU64::new(0)).collect();
        Self { payloads: Payloads::new(job.size), pushes: AtomicUsize::new(0), groups, job }
    }

    async fn push(&self, queue: &Queue<Bytes>) -> Result<(), QueueError> {
        let number = self.pushes.fetch_add(1, SeqCst);
        let (group, body) =
            ((number % self.groups.len()).to_string(), self.payloads.get(number as u64));
        queue.push(Envelope::group(&group), &body).await.map(drop)
    }

    /// Says whether the message was whole, alone in its group and in order.
    async fn pass_one(&self, (queue, worker): &Desk) -> Result<bool, QueueError> {
        self.push(queue).await?;
        let delivery = worker.claim().await?;
        let group = delivery.group().and_then(|name| self.groups.get(name.parse::<usize>().ok()?));
        let Some(group) = group else { return Ok(false) };
        let is_in_turn = group.swap(RUNNING, SeqCst) < delivery.id() || delivery.attempt() > 1;
        let is_whole = delivery.body()?.len() == self.job.size;
        if !self.job.work.handler.is_zero() {
            sleep(self.job.work.handler).await;
        }
        group.store(delivery.id(), SeqCst);
        delivery.ack().await.map(|()| is_in_turn && is_whole)
    }

    async fn drive(self: Arc<Self>, lane: Lane) -> Result<()> {
        let (tenancy, name) = (self.job.tenancy.clone(), self.job.tenancy.name(0));
        let open = |runtime: Runtime| async move {
            let queue: Queue<Bytes> = runtime.open(&name).await?;
            Ok((queue.clone(), queue.worker(TTL)?))
        };
        tenancy.repeat(lane, self, open).await
    }

    async fn load(&self) -> Result<()> {
        let runtime = self.job.tenancy.runtime().await?;
        let queue = runtime.open(&self.job.tenancy.name(0)).await?;
        let pushes = stream::iter(0..self.job.work.queue_backlog).map(|_| self.push(&queue));
        pushes.buffer_unordered(LOADING_IN_FLIGHT).try_collect::<()>().await?;
        runtime.close().await;
        Ok(())
    }
}

/// Runs the plan.
pub async fn run(rig: &Rig, plan: &Plan) -> Result<Report<Work>> {
    let Plan { load, size, work, .. } = *plan;
    items::check_size(size)?;
    let job = Messages { tenancy: Tenancy::new(&rig.testbed, Packing::default()), size, work };
    let measured = async {
        let loader = Calls::new(job.clone());
        rig.testbed.stop.run_until_cancelled(loader.load()).await.ok_or(Error::Interrupted)??;
        rig.measure(&load, &plan.timing, &job).await
    };
    let measured = job.tenancy.leave(measured.await).await?;
    Ok(measured.interval.report("queue", work, rig.testbed.setup(&load, Some(size), 0)))
}
