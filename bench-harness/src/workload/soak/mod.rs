//! A long run of appends and transactions, in rounds. In each, one server is killed, stopped or
//! paused, and afterwards all that the log still keeps is read back.

mod bank;

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use bytesize::{ByteSize, GIB};
use fastrand::Rng;
use milonga_client::Offset;
use milonga_local::{LocalCluster, ServerRole};
use milonga_protocol::wire::Address;
use serde::Serialize;
use serde_json::json;
use tokio::time::sleep;

use self::bank::Bank;
use super::EntrySpec;
use super::appender::{CheckedAppender, WhenSpent};
use crate::arithmetic::ratio;
use crate::command::{BenchContext, LoadFlags, StandaloneWorkload, TemporaryFlags};
use crate::meter::own_resident_bytes;
use crate::report::Interval;
use crate::words::grouped;
use crate::{BenchReport, Error, Load, Result, Summary, Testbed, parse};

const ROUND: Duration = Duration::from_secs(4);
/// An entry is read back after the fault of its own round, and after those of the next two.
const KEPT_ROUNDS: usize = 3;
/// The longest that a server stays away. It is enough for suspicion, and for a rebuild to start.
const LONGEST_ABSENCE_MS: u64 = 2500;

#[derive(clap::Args)]
pub(crate) struct SoakWorkload {
    /// How long to go on
    #[arg(long, default_value = "30min", value_parser = parse::positive_duration)]
    duration: Duration,
    /// Appends a second
    #[arg(long, value_name = "N", default_value_t = 2000.0)]
    rate: f64,
    /// The size of an entry
    #[arg(long, default_value = "1KiB", value_parser = parse::length)]
    size: usize,
    /// It chooses the faults
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
}

/// The servers that got SIGKILL, SIGTERM and SIGSTOP.
#[derive(Default)]
struct FaultCounts {
    kills: u64,
    stops: u64,
    pauses: u64,
}

/// The memory of one process.
#[derive(Debug, Serialize)]
struct ProcessMemory {
    /// What it is.
    process: String,
    /// Its peak in each quarter of the run.
    peak_bytes: [u64; 4],
    /// The last of those over the second. In the first, caches are still filling.
    growth: Option<f64>,
}

/// The report's summary is of the appends.
impl StandaloneWorkload for SoakWorkload {
    async fn run(&self, context: &BenchContext, temporary: &TemporaryFlags) -> Result<BenchReport> {
        let load = Load { rate: Some(self.rate), ..LoadFlags::default().resolve(1, 512)? };
        load.validate()?;
        let mut options = temporary.options(context, GIB)?;
        (options.shape.spares, options.rebuild_delay) = (1, Some(Duration::from_secs(1)));
        let mut testbed = temporary.start_with(options).await?;
        let duration = humantime::format_duration(self.duration);
        context.note(&format!("disturbing a server every few seconds, for {duration}"));

        let count = (self.rate * ROUND.as_secs_f64()).ceil() as usize;
        let entries = EntrySpec { size: self.size, streams: 1 };
        let appender =
            CheckedAppender::on(&testbed.endpoint, true, entries, WhenSpent::Stop).await?;
        let mut bank = Bank::open(testbed.endpoint.clone()).await?;
        // A restart would hide a leak, so these are only ever paused.
        let servers = testbed.own()?.servers();
        let first = |role| servers.iter().find(|it| it.role == role).map(|it| it.address.clone());
        let long_lived =
            Vec::from_iter([ServerRole::Node, ServerRole::Sequencer].into_iter().filter_map(first));

        let (mut faults, mut verified, mut summary) =
            (FaultCounts::default(), 0, Summary::default());
        let (mut rng, mut ends, mut samples) =
            (Rng::with_seed(self.seed), VecDeque::new(), Vec::new());
        let start = Instant::now();
        while samples.is_empty() || start.elapsed() < self.duration {
            appender.allow(count);
            let mut generator = appender.connect(&testbed, &load).await?;
            generator.measure();
            let fault = disturb(testbed.own()?, &long_lived, &mut rng, &mut faults);
            let ((), (), appended) =
                tokio::try_join!(fault, bank.trade(ROUND), generator.complete())?;
            summary.extend(&appended);
            testbed.own()?.healthy().await?;

            ends.push_back(appender.client.check().await?);
            verified += audit(&testbed, &appender).await?;
            bank.audit().await?;
            if ends.len() == KEPT_ROUNDS {
                appender.history().forget((KEPT_ROUNDS - 1) * count, 1);
                appender.trim(ends.pop_front().unwrap_or(Offset(0))).await?;
            }
            let cluster = testbed.own()?;
            let servers =
                long_lived.iter().map(|it| cluster.server(it).resident_bytes().unwrap_or(0));
            samples.push(Vec::from_iter(servers.chain([own_resident_bytes()?])));
        }
        let (commits, failed) = bank.close().await;

        let names = ["node", "sequencer", "client"].into_iter().enumerate();
        let memory = Vec::from_iter(names.map(|(index, name)| memory(name, &samples, index)));
        let (FaultCounts { kills, stops, pauses }, seed) = (faults, self.seed);
        let mut report =
            BenchReport::new("soak", &testbed, Interval::new(load, summary), Some(self.size), 1);
        report.add_fields(json!({
            "seed": seed,
            "kills": kills,
            "stops": stops,
            "pauses": pauses,
            "verified": verified,
            "commits": commits,
            "failed_commits": failed,
            "memory": memory,
        }));
        let [verified, commits] = [verified, commits].map(grouped);
        report.add_throughput("appends", None);
        report.add_line(
            "faults",
            format!("{kills} kills, {stops} stops and {pauses} pauses, by seed {seed}"),
        );
        report.add_line(
            "verified",
            format!("{verified} reads of acknowledged entries; none lost or doubled"),
        );
        report.add_line("transactions", format!("{commits} in every new view; {failed} failed"));
        for ProcessMemory { process, peak_bytes, .. } in memory {
            let peaks = peak_bytes.map(|bytes| ByteSize(bytes).to_string()).join(", ");
            report.add_line("memory", format!("{process}, at most, in each quarter: {peaks}"));
        }
        Ok(report)
    }
}

async fn disturb(
    cluster: &mut LocalCluster,
    long_lived: &[Address],
    rng: &mut Rng,
    faults: &mut FaultCounts,
) -> Result<()> {
    let victim = cluster.servers()[rng.usize(..cluster.servers().len())].address.clone();
    let absence = Duration::from_millis(rng.u64(..LONGEST_ABSENCE_MS));
    let server = cluster.server(&victim);
    sleep((ROUND - absence).mul_f64(rng.f64())).await;
    if long_lived.contains(&victim) {
        faults.pauses += 1;
        server.pause()?;
        sleep(absence).await;
        return Ok(server.resume()?);
    }
    if rng.u8(..5) == 0 {
        faults.stops += 1;
        server.stop().await?;
    } else {
        faults.kills += 1;
        server.kill();
    }
    sleep(absence).await;
    Ok(server.restart().await?)
}

/// Reads the stream with a new client, and gives how many entries are as they were acknowledged.
async fn audit(testbed: &Testbed, appender: &CheckedAppender) -> Result<u64> {
    let reader = testbed.endpoint.client().await?.read_stream(appender.streams[0], None);
    match appender.audit(reader).await? {
        verdict if verdict.is_sound() => Ok(verdict.verified),
        verdict => Err(Error::Violation(format!(
            "{} appends are lost, and {} doubled",
            verdict.lost, verdict.doubled
        ))),
    }
}

fn memory(process: &str, samples: &[Vec<u64>], index: usize) -> ProcessMemory {
    let mut peak_bytes = [0; 4];
    for (round, sample) in samples.iter().enumerate() {
        let peak = &mut peak_bytes[round * 4 / samples.len()];
        *peak = sample[index].max(*peak);
    }
    let growth = ratio(peak_bytes[3] as f64, peak_bytes[1] as f64).filter(|_| samples.len() >= 4);
    ProcessMemory { process: process.into(), peak_bytes, growth }
}
