//! Many streams, each of which is named, used and trimmed away, or else kept and listed.

use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use bytesize::{ByteSize, GIB, KIB};
use milonga_client::{Client, Error as LogError};
use milonga_local::{Doing, Machine, ServerRole};
use serde_json::json;

use super::payload::Payloads;
use crate::arithmetic::millis;
use crate::command::{BenchContext, LoadFlags, StandaloneWorkload, TemporaryFlags};
use crate::load::{Generator, LoadWorker, Operation, Outcome};
use crate::meter::{ClusterCounters, largest_server_bytes};
use crate::report::Interval;
use crate::report::text::milliseconds;
use crate::words::{counted, grouped};
use crate::{BenchReport, Error, Result, Testbed};

const ENTRY: usize = 100;
const IN_FLIGHT: usize = 256;
/// A drive of this size for each stream has room for twice as many.
const ROOM_PER_STREAM: u64 = 64 * KIB;

#[derive(clap::Args)]
pub(crate) struct StreamsWorkload {
    /// How many streams there are in all
    #[arg(long, value_name = "N", default_value_t = 100_000)]
    #[arg(value_parser = clap::value_parser!(u64).range(1..))]
    count: u64,
    /// Trim none of them, and time `log streams`
    #[arg(long)]
    keep: bool,
}

/// The life of each stream in turn.
struct Lives {
    count: u64,
    keeps: bool,
    next: AtomicU64,
    payloads: Payloads,
}

impl Operation for Lives {
    async fn perform(&self, client: &Client) -> Result<Outcome> {
        let number = self.next.fetch_add(1, Relaxed);
        if number >= self.count {
            return Ok(Outcome::Exhausted);
        }
        let life = async {
            let stream = client.name_stream(&format!("order-{number}")).await?;
            let offset = client.multiappend(&[stream], self.payloads.get(number)).await?;
            if !self.keeps {
                client.trim_stream(stream, offset.next()).await?;
            }
            Ok::<_, LogError>(Outcome::Acknowledged)
        };
        Ok(life.await.unwrap_or_else(Outcome::failure))
    }
}

/// A call is the life of one stream, and one that was refused is among the report's errors.
impl StandaloneWorkload for StreamsWorkload {
    async fn run(&self, context: &BenchContext, temporary: &TemporaryFlags) -> Result<BenchReport> {
        let Self { count, keep } = *self;
        if !temporary.is_local()? {
            return Err(Error::Settings("this workload runs only on the local testbed".into()));
        }
        let load = LoadFlags::default().resolve(1, IN_FLIGHT)?;
        let room = if keep { count.saturating_mul(ROOM_PER_STREAM) } else { GIB };
        let mut testbed = temporary.start(context, room).await?;
        context.note(&format!("using {}", counted(count, "stream")));

        let (next, payloads) = (AtomicU64::new(0), Payloads::new(ENTRY));
        let lives = Arc::new(Lives { count, keeps: keep, next, payloads });
        let drive = |worker: LoadWorker| worker.repeat(testbed.endpoint.clone(), lives.clone());
        let before = ClusterCounters::take(&testbed).await?;
        let mut generator = Generator::connect(&load, &testbed.stop, drive).await?;
        generator.measure();
        let summary = generator.complete().await?;
        let after = ClusterCounters::take(&testbed).await?;
        let memory = [ServerRole::Node, ServerRole::Sequencer];
        let [node, sequencer] = memory.map(|role| largest_server_bytes(&testbed, role));
        let (node, sequencer) = (ByteSize(node?), ByteSize(sequencer?));

        let (listed, took) = list(context, &mut testbed).await?;
        let entries_read = ClusterCounters::take(&testbed).await?.reads_since(&after);
        let least = if keep { summary.ops } else { 0 };
        if !(least..=least + summary.errors).contains(&listed) {
            return Err(Error::Violation(format!("{listed} streams are listed, and not {least}")));
        }

        let interval = Interval::between(load, summary, &before, &after);
        let mut report = BenchReport::new("streams", &testbed, interval, Some(ENTRY), 0);
        report.add_fields(json!({
            "listed": listed,
            "list_ms": millis(took),
            "entries_read": entries_read,
            "node_rss_bytes": node.0,
            "sequencer_rss_bytes": sequencer.0,
        }));
        let life = if keep { "named and written" } else { "named, written and trimmed away" };
        report.add_throughput("streams", Some(format!("each {life}")));
        report.add_line("memory", format!("a node has {node}, and a sequencer {sequencer}"));
        let [listed, read] = [listed, entries_read].map(grouped);
        let took = milliseconds(millis(took));
        report.add_line("listed", format!("{listed} in {took}; entries read: {read}"));
        Ok(report)
    }
}

/// Runs `log streams`, and gives how many it printed and how long it took.
async fn list(context: &BenchContext, testbed: &mut Testbed) -> Result<(u64, Duration)> {
    let cluster_file = testbed.own()?.cluster_file_path();
    let words = ["log", "streams", "--json", "--cluster"].map(AsRef::as_ref);
    let mut command =
        Machine::this(&context.binary).command(words.into_iter().chain([cluster_file.as_os_str()]));
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let start = Instant::now();
    let child = command.spawn().doing_to("run", &context.binary)?;
    let ended = child.wait_with_output().await.doing_to("run", &context.binary)?;
    let took = start.elapsed();
    if !ended.status.success() {
        let why = String::from_utf8_lossy(&ended.stderr);
        return Err(Error::Spoiled(format!("`log streams` failed: {}", why.trim())));
    }
    Ok((String::from_utf8_lossy(&ended.stdout).matches("\"order-").count() as u64, took))
}
