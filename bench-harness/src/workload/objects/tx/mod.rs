//! Transactions that read three keys of a map and write three others.

mod address;
mod check;
mod choice;
mod locking;
mod mix;
mod optimistic;
mod overlaps;

use std::time::Duration;

use clap::Arg;
use futures_util::future::{LocalBoxFuture, try_join_all};
use serde::Serialize;
use serde_json::json;

use self::check::TxCheck;
pub(crate) use self::choice::Distribution;
use self::locking::Locking;
pub(crate) use self::mix::TxMix;
use self::optimistic::Optimistic;
use super::flags::{IN_FLIGHT, IN_FLIGHT_HELP, PackingFlags, room_for};
use super::items::Table;
use super::puts::Puts;
use super::scope::ObjectScope;
use crate::arithmetic::ratio;
use crate::command::{SteadyFlags, SteadyWorkload};
use crate::distributed::{Driver, JobKind, LoadSlice};
use crate::report::Interval;
use crate::words::{counted, rounded};
use crate::workload::EntrySpec;
use crate::{BenchReport, Error, Load, Result, Summary, Timing};

/// The most of the free space that the maps may take. Checkpoints and history need the rest.
const ROOM: f64 = 0.3;

/// How transactions are kept apart. Only the baseline retries an abort.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, clap::ValueEnum)]
pub(crate) enum Protocol {
    /// Milonga's commit records
    #[serde(rename = "tango")]
    Tango,
    /// The Tango paper's baseline: two-phase locking at the clients, which own a partition each
    #[value(name = "2pl")]
    #[serde(rename = "2pl")]
    TwoPhaseLocking,
}

#[derive(clap::Args)]
pub(crate) struct TxWorkload {
    #[command(flatten)]
    pub(crate) mix: TxMix,
    /// Start with empty maps
    #[arg(long)]
    pub(crate) empty: bool,
    /// How transactions are kept apart
    #[arg(long, default_value = "tango")]
    pub(crate) protocol: Protocol,
    #[command(flatten)]
    pub(crate) packing: PackingFlags,
}

/// The report's calls and latencies are of the attempts that committed.
impl SteadyWorkload for TxWorkload {
    const JOBS: &[JobKind] = &[JobKind::of::<Optimistic>(), JobKind::of::<Locking>()];

    fn describe_clients(flag: Arg) -> Arg {
        let help = "Runtimes, each with a view of one map [default: one for each partition]";
        flag.visible_alias("views").help(help)
    }

    fn describe_in_flight(flag: Arg) -> Arg {
        flag.help(IN_FLIGHT_HELP)
    }

    fn resolve(&self, flags: &SteadyFlags) -> Result<(Load, u64)> {
        let (mix, load) = (self.mix, flags.load(self.mix.partitions.max(1), IN_FLIGHT)?);
        mix.validate(load.clients)?;
        let is_owned = mix.partitions == load.clients && !mix.remote_reads && mix.common == 0.0;
        if self.protocol == Protocol::TwoPhaseLocking && !is_owned {
            let why = "with 2pl each client owns one partition, and reads no other map";
            return Err(Error::Settings(why.into()));
        }
        Ok((load, room_for(mix.data())))
    }

    async fn run(&self, driver: &Driver, load: Load, timing: Timing) -> Result<BenchReport> {
        let (interval, check) = self.measure(driver, load, timing, None).await?;
        let Self { mix, protocol, packing, .. } = *self;
        let mut report =
            BenchReport::new("tx", &driver.testbed, interval, Some(mix.values.size), 0);
        let Summary { ops, aborts, errors, duration_s, .. } = report.summary;
        let (attempts, goodput) = (ops + aborts + errors, report.summary.goodput());
        let attempts_per_s = ratio(attempts as f64, duration_s);
        report.add_fields(json!({
            "protocol": protocol,
            "keys": mix.keys,
            "distribution": mix.distribution,
            "partitions": mix.partitions,
            "cross": mix.cross,
            "remote_reads": mix.remote_reads,
            "common": mix.common,
            "attempts": attempts,
            "attempts_per_s": attempts_per_s,
            "goodput": goodput,
        }));
        report.add_fields(json!(packing.resolve()));
        report.add_fields(json!(check));

        let (by, noun, how) = match protocol {
            Protocol::Tango => ("", "view", "compared with the log"),
            Protocol::TwoPhaseLocking => {
                ("; by the 2PL baseline", "owner", "applied each write once")
            }
        };
        report.add_line("transactions", format!("{mix}{by}"));
        report.add_throughput(
            "commits",
            attempts_per_s.map(|rate| format!("{} attempts/s", rounded(rate))),
        );
        if let Some(goodput) = goodput {
            let mut aborts = counted(aborts, "abort");
            aborts.extend(check.needless_aborts.map(|count| format!(", {count} with no rival")));
            report.add_line("goodput", format!("{:.2}%; {aborts}", goodput * 100.0));
        }
        report
            .add_line("verified", format!("{} {how}", counted(check.verified_views as u64, noun)));
        Ok(report)
    }
}

impl TxWorkload {
    /// Makes one run, and has its last generator killed once `death` of it has been measured.
    pub(crate) fn measure<'a>(
        &'a self,
        driver: &'a Driver,
        load: Load,
        timing: Timing,
        death: Option<Duration>,
    ) -> LocalBoxFuture<'a, Result<(Interval, TxCheck)>> {
        Box::pin(async move {
            let (scope, mut slices) =
                (ObjectScope::new(&driver.testbed, self.packing.resolve()), driver.slices(&load));
            slices.last_mut().expect("a load has a client").dies_after = death;
            let measured = match self.protocol {
                Protocol::Tango => self.with_commit_records(driver, timing, &scope, slices).await,
                Protocol::TwoPhaseLocking => self.with_locks(driver, timing, &scope, slices).await,
            };
            scope.leave(measured).await
        })
    }

    async fn with_commit_records(
        &self,
        driver: &Driver,
        timing: Timing,
        scope: &ObjectScope,
        slices: Vec<LoadSlice>,
    ) -> Result<(Interval, TxCheck)> {
        let (&Self { mix, empty: starts_empty, .. }, testbed) = (self, &driver.testbed);
        let size = mix.values.size;
        if starts_empty {
            create::<Table>(scope, mix.maps()).await?;
        } else {
            EntrySpec { size, streams: 0 }.holding(
                mix.data(),
                testbed.free_bytes().await?,
                ROOM,
            )?;
            for map in 0..mix.maps() {
                Puts::new(mix.keys, size, 0..mix.keys)?.fill(testbed, (scope, map)).await?;
            }
        }
        let job = Optimistic { scope: scope.clone(), mix, starts_empty };
        let measured = driver
            .measure_each(slices.into_iter().map(|slice| (slice, &job)).collect(), timing)
            .await?;
        // A transaction whose outcome is unknown may land between two views' last looks.
        let check = job.check(&measured.outputs, measured.interval.summary.errors == 0).await?;
        Ok((measured.interval, check))
    }

    async fn with_locks(
        &self,
        driver: &Driver,
        timing: Timing,
        scope: &ObjectScope,
        slices: Vec<LoadSlice>,
    ) -> Result<(Interval, TxCheck)> {
        if driver.testbed.is_shared() {
            let why =
                "2pl's timestamps leave holes in the log, so it runs only on a temporary cluster";
            return Err(Error::Settings(why.into()));
        }
        create::<locking::RedoLog>(scope, self.mix.partitions).await?;
        let dying = slices.iter().filter(|slice| slice.dies_after.is_some());
        let doomed = dying.flat_map(|slice| slice.clients.clone()).collect();
        let job = Locking { scope: scope.clone(), mix: self.mix, doomed };
        let all_lived = job.doomed.is_empty();
        let measured = driver
            .measure_each(slices.into_iter().map(|slice| (slice, &job)).collect(), timing)
            .await?;
        let check =
            locking::check(&measured.outputs, all_lived && measured.interval.summary.errors == 0)?;
        Ok((measured.interval, check))
    }
}

/// Makes a scope's first objects, so that the clients do not race to.
async fn create<T: milonga_runtime::Open>(scope: &ObjectScope, count: usize) -> Result<()> {
    let runtime = scope.runtime().await?;
    try_join_all(
        (0..count).map(async |number| runtime.open_remote::<T>(&scope.name(number)).await),
    )
    .await?;
    runtime.close().await;
    Ok(())
}
