//! Reads, uniformly at random or in order, of a working set that is stored first.

use std::sync::Arc;
use std::time::Instant;

use bytesize::MIB;
use milonga_client::{Client, Entry, Offset, Slot, StreamId};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::appender::{CheckedAppender, WhenSpent, wrong_entry};
use super::entries::{EntrySpec, room_for};
use super::payload::Payloads;
use crate::command::{SteadyFlags, SteadyWorkload};
use crate::distributed::{Agent, Driver, GeneratorJob, JobKind};
use crate::load::{Caller, LoadWorker, Operation, Outcome};
use crate::report::text::bandwidth;
use crate::words::grouped;
use crate::{BenchReport, Error, Load, Result, Timing, parse};

/// The most of the free space that the working set may take.
const ROOM: f64 = 0.8;
/// Bytes of appends that are in flight while it is stored, whatever the load of reads will be.
const STORING_BYTES: u64 = 2 << 20;

#[derive(clap::Args)]
pub(crate) struct ReadWorkload {
    /// The size of the working set [default: 256MiB, divided by the scale]
    #[arg(long, value_name = "SIZE", value_parser = parse::size)]
    data: Option<u64>,
    /// Have each client read the log, or one of the streams, from start to end again and again,
    /// many entries at a call. The report then counts entries
    #[arg(long, conflicts_with_all = ["rate", "sweep", "slo"])]
    in_order: bool,
    #[command(flatten)]
    entries: EntrySpec,
}

impl ReadWorkload {
    /// The bytes in the working set, on drives that are `scale` times slower than real ones.
    fn data(&self, scale: f64) -> u64 {
        self.data.unwrap_or(((256 * MIB) as f64 / scale) as u64)
    }
}

impl SteadyWorkload for ReadWorkload {
    const JOBS: &[JobKind] = &[JobKind::of::<Reads>()];

    fn resolve(&self, flags: &SteadyFlags) -> Result<(Load, u64)> {
        let load = self.entries.full_load(flags, self.entries.in_flight())?;
        let load = if self.in_order { Load { in_flight: 1, ..load } } else { load };
        Ok((load, room_for(self.data(flags.cluster.temporary.platform.open()?.scale()))))
    }

    async fn run(&self, driver: &Driver, load: Load, timing: Timing) -> Result<BenchReport> {
        let (testbed, entries @ EntrySpec { size, .. }) = (&driver.testbed, self.entries);
        let appender = CheckedAppender::new(testbed, entries, WhenSpent::Stop).await?;
        let count =
            entries.holding(self.data(testbed.scale()), testbed.free_bytes().await?, ROOM)?;
        let measured = async {
            let in_flight = entries.fitting(STORING_BYTES).max(4);
            appender.store(testbed, &Load::closed(1, in_flight), count).await?;
            let mut landed = Vec::from_iter(appender.history().landed());
            landed.sort_unstable();
            let (seed, streams) = (appender.payloads.seed(), appender.streams.clone());
            let job = Reads { size, seed, landed, streams, in_order: self.in_order };
            driver.measure(load, timing, &job).await
        };
        let interval = appender.leave(measured.await).await?.interval;

        let mut report =
            BenchReport::new("read", testbed, interval, Some(size), appender.streams.len());
        let bytes_per_s = report.summary.ops_per_s * size as f64;
        report.add_fields(json!({ "payload_bytes_per_s": bytes_per_s, "entries": count, "in_order": self.in_order }));
        report.add_throughput("reads", Some(bandwidth(bytes_per_s)));
        report.add_line("verified", format!("every read, of {} entries", grouped(count as u64)));
        Ok(report)
    }
}

/// One generator's reads.
#[derive(Serialize, Deserialize)]
pub(crate) struct Reads {
    size: usize,
    seed: u64,
    /// Each entry's offset, rising, and the number of its payload.
    landed: Vec<(Offset, u64)>,
    /// The numbers were dealt to these in turn.
    streams: Vec<StreamId>,
    in_order: bool,
}

impl GeneratorJob for Reads {
    const NAME: &str = "read";
    type Output = ();

    async fn work(self, agent: &mut Agent) -> Result<()> {
        let (payloads, endpoint) = (Payloads::seeded(self.size, self.seed), agent.endpoint.clone());
        let set = Arc::new(WorkingSet { payloads, landed: self.landed, streams: self.streams });
        let drive = |worker: LoadWorker| {
            let (endpoint, set) = (endpoint.clone(), set.clone());
            async move {
                if !self.in_order {
                    return worker.repeat(endpoint, set).await;
                }
                let (client, index) = (endpoint.client().await?, worker.index());
                let scan = set.share_of(index)?;
                worker
                    .run_callers(1, move |caller| {
                        Box::pin(scan.clone().read_in_order(client.clone(), caller))
                    })
                    .await
            }
        };
        agent.serve(drive).await
    }
}

struct WorkingSet {
    payloads: Payloads,
    landed: Vec<(Offset, u64)>,
    streams: Vec<StreamId>,
}

impl WorkingSet {
    /// What a client reads in order: one of the streams, if there are any.
    fn share_of(self: &Arc<Self>, client: usize) -> Result<Arc<Self>> {
        let count = self.streams.len();
        let Some(index) = client.checked_rem(count) else { return Ok(self.clone()) };
        let is_its = |(_, number): &(Offset, u64)| *number as usize % count == index;
        let landed = Vec::from_iter(self.landed.iter().copied().filter(is_its));
        if landed.is_empty() {
            return Err(Error::Settings("a stream has no entries; ask for more --data".into()));
        }
        Ok(Arc::new(Self { payloads: self.payloads, landed, streams: vec![self.streams[index]] }))
    }

    async fn read_in_order(self: Arc<Self>, client: Client, mut caller: Caller) -> Result<()> {
        let from = Some(self.landed[0].0);
        loop {
            let mut reader = match self.streams.first() {
                Some(stream) => client.read_stream(*stream, from),
                None => client.read_log(from),
            };
            let mut unread = &self.landed[..];
            while let Some((first, _)) = unread.first() {
                let Some(call) = caller.next().await else { return Ok(()) };
                let entries = reader.next_many().await?;
                let is_right = |(entry, &(offset, number)): (&Entry, _)| {
                    entry.offset == offset
                        && self.payloads.matches_at_a_glance(number, &entry.payload)
                };
                let count = entries.len();
                if !(1..=unread.len()).contains(&count) || !entries.iter().zip(unread).all(is_right)
                {
                    let why = format!("a reader gave the wrong entries from offset {first} on");
                    return Err(Error::Violation(why));
                }
                caller.acknowledged(call, Instant::now(), count as u64, None);
                unread = &unread[count..];
            }
        }
    }
}

impl Operation for WorkingSet {
    async fn perform(&self, client: &Client) -> Result<Outcome> {
        let (offset, number) = self.landed[fastrand::usize(..self.landed.len())];
        match client.read(offset).await {
            Ok(Slot::Data(payload)) if self.payloads.matches_at_a_glance(number, &payload) => {
                Ok(Outcome::Acknowledged)
            }
            Ok(other) => Err(wrong_entry(offset, &other)),
            Err(error) => Ok(Outcome::failure(error)),
        }
    }
}
