//! Pipelined adds, each client to a ledger of its own.
//!
//! As a write-ahead log does, a client moves on to a new ledger now and then, and deletes the last.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bytesize::GIB;
use milonga_objects::{Ledger, LedgerError, LedgerWriter, Runtime};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::items;
use super::scope::{ObjectScope, Packing};
use crate::command::{SteadyFlags, SteadyWorkload};
use crate::distributed::{Agent, Driver, GeneratorJob, JobKind};
use crate::load::{LoadWorker, Operation, Outcome};
use crate::report::text::bandwidth;
use crate::workload::payload::Payloads;
use crate::{BenchReport, Error, Load, Result, Timing, parse};

/// The clients' ledgers together take this share of the log's free space before they move on.
const SHARE_OF_ROOM: u64 = 4;
/// The most entries that each client reads back.
const SAMPLE: u64 = 1000;

#[derive(clap::Args)]
pub(crate) struct LedgerWorkload {
    /// The size of an entry
    #[arg(long, default_value = "4KiB", value_parser = parse::length)]
    pub(crate) size: usize,
    #[arg(skip)]
    pub(crate) packing: Packing,
}

impl SteadyWorkload for LedgerWorkload {
    const JOBS: &[JobKind] = &[JobKind::of::<Adds>()];

    fn resolve(&self, flags: &SteadyFlags) -> Result<(Load, u64)> {
        Ok((flags.load(1, 512)?, GIB))
    }

    async fn run(&self, driver: &Driver, load: Load, timing: Timing) -> Result<BenchReport> {
        let Self { size, packing } = *self;
        items::check_size(size)?;
        let room = driver.testbed.free_bytes().await? / SHARE_OF_ROOM / load.clients as u64;
        let length = room / (size + packing.pad_to.unwrap_or(0) + 64) as u64;
        let job = Adds { scope: ObjectScope::new(&driver.testbed, packing), size, length };
        let measured = job.scope.measure(driver, load, timing, &job).await?;

        let verified: u64 = measured.outputs.iter().sum();
        let mut report =
            BenchReport::new("ledger", &driver.testbed, measured.interval, Some(size), 0);
        let bytes_per_s = report.summary.ops_per_s * size as f64;
        report.add_fields(json!({ "payload_bytes_per_s": bytes_per_s, "verified": verified }));
        report.add_throughput("adds", Some(bandwidth(bytes_per_s)));
        report.add_read_back(verified);
        Ok(report)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Adds {
    scope: ObjectScope,
    size: usize,
    /// The entries after which a client moves on.
    length: u64,
}

impl GeneratorJob for Adds {
    const NAME: &str = "ledger";
    type Output = u64;

    async fn work(self, agent: &mut Agent) -> Result<u64> {
        let (payloads, verified) = (Payloads::new(self.size), AtomicU64::new(0));
        let calls = Arc::new(Adder { job: self, payloads, verified });
        agent.serve(|worker| calls.clone().drive(worker)).await?;
        Ok(calls.verified.load(Relaxed))
    }
}

struct Adder {
    job: Adds,
    payloads: Payloads,
    verified: AtomicU64,
}

struct LedgerClient {
    runtime: Runtime,
    current: Mutex<(Ledger, LedgerWriter)>,
}

impl LedgerClient {
    fn current(&self) -> MutexGuard<'_, (Ledger, LedgerWriter)> {
        self.current.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Operation<LedgerClient> for Adder {
    async fn perform(&self, client: &LedgerClient) -> Result<Outcome> {
        let (number, added) = {
            let writer = &mut client.current().1;
            let number = writer.next_entry();
            (number, writer.add(self.payloads.get(number).to_vec()))
        };
        // A writer takes nothing after a failure, so there is no going on.
        if added.await? != number {
            return Err(Error::Violation(format!("entry {number} was given another number")));
        }
        if number == self.job.length {
            let next = self.begin(&client.runtime).await?;
            let (ledger, writer) = std::mem::replace(&mut *client.current(), next);
            writer.close().await?;
            client.runtime.delete(ledger.handle().name()).await?;
        }
        Ok(Outcome::Acknowledged)
    }
}

impl Adder {
    async fn begin(&self, runtime: &Runtime) -> Result<(Ledger, LedgerWriter), LedgerError> {
        let ledger = Ledger::create(runtime, &self.job.scope.name(fastrand::usize(..))).await?;
        let writer = ledger.writer().await?;
        Ok((ledger, writer))
    }

    async fn drive(self: Arc<Self>, worker: LoadWorker) -> Result<()> {
        let (runtime, all_measured) = (self.job.scope.runtime().await?, worker.all_measured());
        let current = Mutex::new(self.begin(&runtime).await?);
        let client = Arc::new(LedgerClient { runtime, current });
        worker.repeat_through(client.clone(), self.clone()).await?;
        all_measured.await;

        let (ledger, added) = {
            let (ledger, writer) = &*client.current();
            (ledger.clone(), writer.next_entry())
        };
        let first = added.saturating_sub(SAMPLE);
        let mut reader = ledger.read(first..).await?;
        for number in first..added {
            let is_right =
                |(at, entry): (u64, Vec<u8>)| at == number && self.payloads.matches(at, &entry);
            if !reader.next().await?.is_some_and(is_right) {
                return Err(Error::Violation(format!("entry {number} is not what was added")));
            }
        }
        self.verified.fetch_add(added - first, Relaxed);
        client.runtime.close().await;
        Ok(())
    }
}
