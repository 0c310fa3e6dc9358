//! Linearizable reads and writes of one register, each read checked for staleness.

use std::collections::BTreeSet;
use std::future::Pending;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bytes::Bytes;
use milonga_objects::Register;
use serde::Serialize;

use super::items;
use super::tenancy::Tenancy;
use crate::load::{Generator, Lane, Operation, Outcome};
use crate::workload::payload::Payloads;
use crate::{Error, Load, Report, Result, Testbed, Timing};

/// The number of a write, and bytes that make up the size.
type Value = (u64, Bytes);

/// What to run.
#[derive(Clone, Copy, Debug)]
pub struct Plan {
    /// How hard. Each client is a view.
    pub load: Load,
    /// How long.
    pub timing: Timing,
    /// Bytes in a value, of which 8 number it.
    pub size: usize,
    /// The share of calls that are reads, from 0 to 1.
    pub read_share: f64,
    /// The most writes that share an entry, if not the runtime's default.
    pub records_per_entry: Option<usize>,
}

/// What it found.
#[derive(Debug, Serialize)]
pub struct Details {
    /// The chance that each call had of being a read.
    pub read_share: f64,
    /// The cap on the writes that share an entry, if one was set.
    pub records_per_entry: Option<usize>,
}

/// Which writes a read may still return.
#[derive(Default)]
struct Writes {
    /// The number of the next, and those that have not been acknowledged.
    open: Mutex<(u64, BTreeSet<u64>)>,
    /// Every write below this ended before another began, which has ended too.
    overwritten: AtomicU64,
}

impl Writes {
    fn open(&self) -> MutexGuard<'_, (u64, BTreeSet<u64>)> {
        self.open.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The number of a new write, and a number below which all have ended.
    fn begin(&self) -> (u64, u64) {
        let (next, open) = &mut *self.open();
        let number = std::mem::replace(next, *next + 1);
        open.insert(number);
        (number, open.first().copied().unwrap_or(number))
    }

    fn acknowledge(&self, (number, ended_below): (u64, u64)) {
        self.open().1.remove(&number);
        self.overwritten.fetch_max(ended_below, SeqCst);
    }
}

struct Calls {
    read_share: f64,
    fillers: Payloads,
    writes: Writes,
}

impl Operation<Register<Value>> for Calls {
    async fn perform(&self, register: &Register<Value>) -> Result<Outcome> {
        if fastrand::f64() >= self.read_share {
            return Ok(Outcome::of(self.write(register).await));
        }
        let oldest = self.writes.overwritten.load(SeqCst);
        match register.get().await {
            Ok(Some((number, filler)))
                if number >= oldest && self.fillers.matches_at_a_glance(number, &filler) =>
            {
                Ok(Outcome::Acknowledged)
            }
            Ok(found) => Err(Error::Violation(format!(
                "a read gave {:?} in place of the value of write {oldest} or a later one",
                found.map(|(number, _)| number)
            ))),
            Err(error) => Ok(Outcome::Failed(error.to_string())),
        }
    }
}

impl Calls {
    async fn write(&self, register: &Register<Value>) -> Result<(), milonga_runtime::Error> {
        let write @ (number, _) = self.writes.begin();
        register.set(&(number, self.fillers.get(number))).await?;
        self.writes.acknowledge(write);
        Ok(())
    }

    async fn drive(self: Arc<Self>, tenancy: Tenancy, lane: Lane) -> Result<()> {
        let (runtime, aftermath) = (tenancy.runtime().await?, lane.aftermath());
        let register = runtime.open(&tenancy.name(0)).await?;
        self.write(&register).await?;
        lane.repeat_through(Arc::new(register), self).await?;
        aftermath.await;
        runtime.close().await;
        Ok(())
    }
}

/// Runs the plan.
pub async fn run(testbed: &Testbed, plan: &Plan) -> Result<Report<Details>> {
    let Plan { load, size, read_share, records_per_entry, .. } = *plan;
    let fillers = items::values(size.saturating_sub(size_of::<u64>()))?;
    let calls = Arc::new(Calls { read_share, fillers, writes: Writes::default() });
    let tenancy = Tenancy::new(testbed, records_per_entry);
    let measured = async {
        let drive = |lane| calls.clone().drive(tenancy.clone(), lane);
        let generator = Generator::connect(&load, &testbed.stop, drive).await?;
        testbed.measure(generator, &plan.timing, None::<Pending<()>>).await
    };
    let interval = tenancy.leave(measured.await).await?;
    Ok(Report {
        workload: "register",
        setup: testbed.setup(&load, Some(size), 0, interval.warmup),
        summary: interval.summary,
        details: Details { read_share, records_per_entry },
        cost: Some(interval.cost),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_write_is_overwritten_only_by_one_that_began_after_it_ended() {
        let writes = Writes::default();
        let (first, concurrent) = (writes.begin(), writes.begin());
        writes.acknowledge(first);
        writes.acknowledge(concurrent);
        let later = writes.begin();
        assert_eq!(writes.overwritten.load(SeqCst), 0);
        writes.acknowledge(later);
        assert_eq!(writes.overwritten.load(SeqCst), 2);
    }
}
