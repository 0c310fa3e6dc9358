//! A long run of appends and transactions, in rounds. In each, one server is killed, stopped or
//! paused, and afterwards all that the log still keeps is read back.

mod bank;

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use fastrand::Rng;
use milonga_client::Offset;
use milonga_local::{LocalCluster, ServerRole};
use milonga_protocol::wire::Address;
use serde::Serialize;
use tokio::time::sleep;

use self::bank::Bank;
use super::Entries;
use super::appender::{Appender, WhenSpent};
use super::audit::Audit;
use crate::meter::own_resident_bytes;
use crate::report::ratio;
use crate::{Error, Load, Report, Result, Summary, Testbed};

const ROUND: Duration = Duration::from_secs(4);
/// An entry is read back after the fault of its own round, and after those of the next two.
const KEPT_ROUNDS: usize = 3;
/// The longest that a server stays away. It is enough for suspicion, and for a rebuild to start.
const LONGEST_ABSENCE_MS: u64 = 2500;

/// What to run.
#[derive(Clone, Copy, Debug)]
pub struct Plan {
    /// The appends, which must have a rate.
    pub load: Load,
    /// Bytes in each.
    pub size: usize,
    /// No round begins after this long.
    pub duration: Duration,
    /// It chooses the faults.
    pub seed: u64,
}

/// What it found. The report's summary is of the appends.
#[derive(Debug, Default, Serialize)]
pub struct Details {
    /// It chose the faults.
    pub seed: u64,
    /// Servers that got SIGKILL.
    pub kills: u64,
    /// Those that got SIGTERM.
    pub stops: u64,
    /// Those that got SIGSTOP.
    pub pauses: u64,
    /// Times that an acknowledged entry was read back, and was at its offset, once.
    pub verified: u64,
    /// Transactions that committed. Every round's new view had them all.
    pub commits: u64,
    /// Transactions that failed.
    pub failed_commits: u64,
    /// The processes that ran all through.
    pub memory: Vec<Memory>,
}

/// The memory of one process.
#[derive(Debug, Serialize)]
pub struct Memory {
    /// What it is.
    pub process: String,
    /// Its peak in each quarter of the run.
    pub peak_bytes: [u64; 4],
    /// The last of those over the second. In the first, caches are still filling.
    pub growth: Option<f64>,
}

/// Runs the plan.
pub async fn run(testbed: &mut Testbed, plan: &Plan) -> Result<Report<Details>> {
    let count = (plan.load.rate.unwrap_or(1.0) * ROUND.as_secs_f64()).ceil() as usize;
    let entries = Entries { size: plan.size, streams: 1 };
    let appender = Appender::on(&testbed.endpoint, true, entries, WhenSpent::Stop).await?;
    let mut bank = Bank::open(testbed.endpoint.clone()).await?;
    // A restart would hide a leak, so these are only ever paused.
    let servers = testbed.own()?.servers();
    let first = |role| servers.iter().find(|it| it.role == role).map(|it| it.address.clone());
    let elders =
        Vec::from_iter([ServerRole::Node, ServerRole::Sequencer].into_iter().filter_map(first));

    let (mut details, mut summary) =
        (Details { seed: plan.seed, ..Details::default() }, Summary::default());
    let (mut rng, mut ends, mut samples) = (Rng::with_seed(plan.seed), VecDeque::new(), Vec::new());
    let start = Instant::now();
    while samples.is_empty() || start.elapsed() < plan.duration {
        appender.allow(count);
        let mut generator = appender.connect(testbed, &plan.load).await?;
        generator.measure();
        let fault = disturb(testbed.own()?, &elders, &mut rng, &mut details);
        let ((), (), appended) = tokio::try_join!(fault, bank.trade(ROUND), generator.complete())?;
        summary.extend(&appended);
        testbed.own()?.healthy().await?;

        ends.push_back(appender.client.check().await?);
        details.verified += audit(testbed, &appender).await?;
        bank.audit().await?;
        if ends.len() == KEPT_ROUNDS {
            appender.journal().forget((KEPT_ROUNDS - 1) * count, 1);
            appender.trim(ends.pop_front().unwrap_or(Offset(0))).await?;
        }
        let cluster = testbed.own()?;
        let servers = elders.iter().map(|it| cluster.server(it).resident_bytes().unwrap_or(0));
        samples.push(Vec::from_iter(servers.chain([own_resident_bytes()?])));
    }
    (details.commits, details.failed_commits) = bank.close().await;
    let names = ["node", "sequencer", "client"].into_iter().enumerate();
    details.memory = names.map(|(index, name)| memory(name, &samples, index)).collect();
    let setup = testbed.setup(&plan.load, Some(plan.size), 1);
    Ok(Report { workload: "soak", summary, details, cost: None, setup })
}

async fn disturb(
    cluster: &mut LocalCluster,
    elders: &[Address],
    rng: &mut Rng,
    details: &mut Details,
) -> Result<()> {
    let victim = cluster.servers()[rng.usize(..cluster.servers().len())].address.clone();
    let absence = Duration::from_millis(rng.u64(..LONGEST_ABSENCE_MS));
    let server = cluster.server(&victim);
    sleep((ROUND - absence).mul_f64(rng.f64())).await;
    if elders.contains(&victim) {
        details.pauses += 1;
        server.pause()?;
        sleep(absence).await;
        return Ok(server.resume()?);
    }
    if rng.u8(..5) == 0 {
        details.stops += 1;
        server.stop().await?;
    } else {
        details.kills += 1;
        server.kill();
    }
    sleep(absence).await;
    Ok(server.restart().await?)
}

/// Reads the stream with a new client, and gives how many entries are as they were acknowledged.
async fn audit(testbed: &Testbed, appender: &Appender) -> Result<u64> {
    let mut audit = Audit::new(&appender.journal(), &appender.payloads);
    let mut reader = testbed.endpoint.client().await?.read_stream(appender.streams[0], None);
    while let Some(record) = reader.next().await? {
        audit.see(record.offset, &record.payload);
    }
    match audit.verdict() {
        verdict if verdict.is_sound() => Ok(verdict.verified),
        verdict => Err(Error::Violation(format!(
            "{} appends are lost, and {} doubled",
            verdict.lost, verdict.doubled
        ))),
    }
}

fn memory(process: &str, samples: &[Vec<u64>], index: usize) -> Memory {
    let mut peak_bytes = [0; 4];
    for (round, sample) in samples.iter().enumerate() {
        let peak = &mut peak_bytes[round * 4 / samples.len()];
        *peak = sample[index].max(*peak);
    }
    let growth = ratio(peak_bytes[3] as f64, peak_bytes[1] as f64).filter(|_| samples.len() >= 4);
    Memory { process: process.into(), peak_bytes, growth }
}
