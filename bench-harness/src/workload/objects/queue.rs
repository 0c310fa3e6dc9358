//! Messages through a queue. A call pushes one, and then claims, handles and acknowledges the oldest
//! that is ready, so the backlog stays as it began.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::Duration;

use bytes::Bytes;
use clap::Arg;
use futures_util::{StreamExt, TryStreamExt, stream};
use milonga_objects::{Envelope, Queue, QueueError, Runtime, Worker};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::time::sleep;

use super::flags::{LOADING_IN_FLIGHT, room_for};
use super::items;
use super::scope::{ObjectScope, Packing};
use crate::command::{SteadyFlags, SteadyWorkload};
use crate::distributed::{Agent, Driver, GeneratorJob, JobKind};
use crate::load::{LoadWorker, Operation, Outcome};
use crate::words::{counted, grouped};
use crate::workload::payload::Payloads;
use crate::{BenchReport, Error, Load, Result, Timing, parse};

const TTL: Duration = Duration::from_secs(10);
/// What a message takes in a checkpoint, besides its body.
const MESSAGE_OVERHEAD: u64 = 64;
/// In place of a group's last id, while one of its messages runs.
const RUNNING: u64 = u64::MAX;

#[derive(Clone, Copy, Serialize, Deserialize, clap::Args)]
pub(crate) struct QueueWorkload {
    /// The size of a message
    #[arg(long, default_value = "100", value_parser = parse::length)]
    size: usize,
    /// Groups, which messages are dealt to
    #[arg(long, value_name = "N", default_value_t = 1000)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=10_000_000))]
    groups: u32,
    /// Messages to push beforehand, which the queue then keeps waiting
    #[arg(long, value_name = "N", default_value_t = 0)]
    backlog: u32,
    /// How long a worker holds each message
    #[arg(long, value_name = "DURATION", default_value = "0s", value_parser = parse::duration)]
    handler: Duration,
}

impl SteadyWorkload for QueueWorkload {
    const JOBS: &[JobKind] = &[JobKind::of::<Messages>()];

    fn describe_in_flight(flag: Arg) -> Arg {
        flag.visible_alias("workers").help("Workers in each client [default: 512 in all]")
    }

    fn resolve(&self, flags: &SteadyFlags) -> Result<(Load, u64)> {
        let each = (self.size as u64).saturating_add(MESSAGE_OVERHEAD);
        Ok((flags.load(1, 512)?, room_for(each.saturating_mul(self.backlog.into()))))
    }

    async fn run(&self, driver: &Driver, load: Load, timing: Timing) -> Result<BenchReport> {
        let Self { size, groups, backlog, handler } = *self;
        items::check_size(size)?;
        let job = Messages {
            scope: ObjectScope::new(&driver.testbed, Packing::default()),
            workload: *self,
        };
        let measured = async {
            let loader = QueueCalls::new(job.clone());
            driver
                .testbed
                .stop
                .run_until_cancelled(loader.load())
                .await
                .ok_or(Error::Interrupted)??;
            driver.measure(load, timing, &job).await
        };
        let interval = job.scope.leave(measured.await).await?.interval;

        let mut report = BenchReport::new("queue", &driver.testbed, interval, Some(size), 0);
        report.add_fields(json!({
            "groups": groups,
            "queue_backlog": backlog,
            "handler": humantime::format_duration(handler).to_string(),
        }));
        let (groups, backlog) = (counted(groups.into(), "group"), grouped(backlog.into()));
        report.add_line(
            "queue",
            format!("{groups}, a backlog of {backlog}, handlers of {handler:?}"),
        );
        report.add_throughput("messages", None);
        report.add_line("verified", "each message's turn in its group");
        Ok(report)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Messages {
    scope: ObjectScope,
    workload: QueueWorkload,
}

impl GeneratorJob for Messages {
    const NAME: &str = "queue";
    type Output = ();

    async fn work(self, agent: &mut Agent) -> Result<()> {
        let calls = Arc::new(QueueCalls::new(self));
        agent.serve(|worker| calls.clone().drive(worker)).await
    }
}

struct QueueCalls {
    job: Messages,
    payloads: Payloads,
    pushes: AtomicUsize,
    /// The last id that this generator has run in each group.
    groups: Vec<AtomicU64>,
}

type QueueClient = (Queue<Bytes>, Worker<Bytes>);

impl Operation<QueueClient> for QueueCalls {
    async fn perform(&self, client: &QueueClient) -> Result<Outcome> {
        match self.pass_one(client).await {
            Ok(true) => Ok(Outcome::Acknowledged),
            Ok(false) => Err(Error::Violation("a message came cut, or out of its turn".into())),
            Err(QueueError::Runtime(error)) => Ok(Outcome::failure(error)),
            Err(error) => Ok(Outcome::Failed(error.to_string())),
        }
    }
}

impl QueueCalls {
    fn new(job: Messages) -> Self {
        let groups = (0..job.workload.groups).map(|_| AtomicU64::new(0)).collect();
        Self {
            payloads: Payloads::new(job.workload.size),
            pushes: AtomicUsize::new(0),
            groups,
            job,
        }
    }

    async fn push(&self, queue: &Queue<Bytes>) -> Result<(), QueueError> {
        let number = self.pushes.fetch_add(1, SeqCst);
        let (group, body) =
            ((number % self.groups.len()).to_string(), self.payloads.get(number as u64));
        queue.push(Envelope::group(&group), &body).await.map(drop)
    }

    /// Says whether the message was whole, alone in its group and in order.
    async fn pass_one(&self, (queue, worker): &QueueClient) -> Result<bool, QueueError> {
        self.push(queue).await?;
        let delivery = worker.claim().await?;
        let group = delivery.group().and_then(|name| self.groups.get(name.parse::<usize>().ok()?));
        let Some(group) = group else { return Ok(false) };
        let is_in_turn = group.swap(RUNNING, SeqCst) < delivery.id() || delivery.attempt() > 1;
        let is_whole = delivery.body()?.len() == self.job.workload.size;
        if !self.job.workload.handler.is_zero() {
            sleep(self.job.workload.handler).await;
        }
        group.store(delivery.id(), SeqCst);
        delivery.ack().await.map(|()| is_in_turn && is_whole)
    }

    async fn drive(self: Arc<Self>, worker: LoadWorker) -> Result<()> {
        let (scope, name) = (self.job.scope.clone(), self.job.scope.name(0));
        let open = |runtime: Runtime| async move {
            let queue: Queue<Bytes> = runtime.open(&name).await?;
            Ok((queue.clone(), queue.worker(TTL)?))
        };
        scope.repeat(worker, self, open).await
    }

    async fn load(&self) -> Result<()> {
        let runtime = self.job.scope.runtime().await?;
        let queue = runtime.open(&self.job.scope.name(0)).await?;
        let pushes = stream::iter(0..self.job.workload.backlog).map(|_| self.push(&queue));
        pushes.buffer_unordered(LOADING_IN_FLIGHT).try_collect::<()>().await?;
        runtime.close().await;
        Ok(())
    }
}
