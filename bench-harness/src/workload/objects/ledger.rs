//! Pipelined adds, each client to a ledger of its own.
//!
//! As a write-ahead log does, a client moves on to a new ledger now and then, and deletes the last.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use milonga_objects::{Ledger, LedgerError, LedgerWriter, Runtime};
use serde::{Deserialize, Serialize};

use super::items;
use super::tenancy::{Packing, Tenancy};
use crate::crew::{Job, Post};
use crate::load::{Lane, Operation, Outcome};
use crate::workload::payload::Payloads;
use crate::{Error, Load, Report, Result, Rig, Timing};

/// The clients' ledgers together take this share of the log's free space before they move on.
const SHARE_OF_ROOM: u64 = 4;
/// The most entries that each client reads back.
const SAMPLE: u64 = 1000;

/// What to run.
#[derive(Clone, Copy, Debug)]
pub struct Plan {
    /// How hard. Each client has a ledger.
    pub load: Load,
    /// How long.
    pub timing: Timing,
    /// Bytes in an entry.
    pub size: usize,
    /// How adds share the log's entries.
    pub packing: Packing,
}

/// What it found.
#[derive(Debug, Serialize)]
pub struct Details {
    /// Bytes of entries a second, in one copy.
    pub payload_bytes_per_s: f64,
    /// Entries that were read back, and found to be what was added.
    pub verified: u64,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Adds {
    tenancy: Tenancy,
    size: usize,
    /// The entries after which a client moves on.
    length: u64,
}

impl Job for Adds {
    const NAME: &str = "ledger";
    type Evidence = u64;

    async fn work(self, post: &mut Post) -> Result<u64> {
        let (payloads, verified) = (Payloads::new(self.size), AtomicU64::new(0));
        let calls = Arc::new(Calls { job: self, payloads, verified });
        post.serve(|lane| calls.clone().drive(lane)).await?;
        Ok(calls.verified.load(Relaxed))
    }
}

struct Calls {
    job: Adds,
    payloads: Payloads,
    verified: AtomicU64,
}

struct Journal {
    runtime: Runtime,
    current: Mutex<(Ledger, LedgerWriter)>,
}

impl Journal {
    fn current(&self) -> MutexGuard<'_, (Ledger, LedgerWriter)> {
        self.current.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Operation<Journal> for Calls {
    async fn perform(&self, journal: &Journal) -> Result<Outcome> {
        let (number, added) = {
            let writer = &mut journal.current().1;
            let number = writer.next_entry();
            (number, writer.add(self.payloads.get(number).to_vec()))
        };
        // A writer takes nothing after a failure, so there is no going on.
        if added.await? != number {
            return Err(Error::Violation(format!("entry {number} was given another number")));
        }
        if number == self.job.length {
            let next = self.begin(&journal.runtime).await?;
            let (ledger, writer) = std::mem::replace(&mut *journal.current(), next);
            writer.close().await?;
            journal.runtime.delete(ledger.handle().name()).await?;
        }
        Ok(Outcome::Acknowledged)
    }
}

impl Calls {
    async fn begin(&self, runtime: &Runtime) -> Result<(Ledger, LedgerWriter), LedgerError> {
        let ledger = Ledger::create(runtime, &self.job.tenancy.name(fastrand::usize(..))).await?;
        let writer = ledger.writer().await?;
        Ok((ledger, writer))
    }

    async fn drive(self: Arc<Self>, lane: Lane) -> Result<()> {
        let (runtime, aftermath) = (self.job.tenancy.runtime().await?, lane.aftermath());
        let current = Mutex::new(self.begin(&runtime).await?);
        let journal = Arc::new(Journal { runtime, current });
        lane.repeat_through(journal.clone(), self.clone()).await?;
        aftermath.await;

        let (ledger, added) = {
            let (ledger, writer) = &*journal.current();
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
        journal.runtime.close().await;
        Ok(())
    }
}

/// Runs the plan.
pub async fn run(rig: &Rig, plan: &Plan) -> Result<Report<Details>> {
    let Plan { load, size, packing, .. } = *plan;
    items::check_size(size)?;
    let room = rig.testbed.free_bytes().await? / SHARE_OF_ROOM / load.clients as u64;
    let length = room / (size + packing.pad_to.unwrap_or(0) + 64) as u64;
    let job = Adds { tenancy: Tenancy::new(&rig.testbed, packing), size, length };
    let measured = job.tenancy.leave(rig.measure(&load, &plan.timing, &job).await).await?;
    let payload_bytes_per_s = measured.interval.summary.ops_per_s * size as f64;
    let details = Details { payload_bytes_per_s, verified: measured.evidence.iter().sum() };
    Ok(measured.interval.report("ledger", details, rig.testbed.setup(&load, Some(size), 0)))
}
