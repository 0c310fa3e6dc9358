//! What a view of one map fetches, while that map and many others are written equally fast.

mod counting;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use bytesize::{ByteSize, GIB};
use milonga_client::{Client, Offset, StreamId};
use milonga_protocol::transport::{Found, Peers, Routes};
use milonga_protocol::wire::Wait;
use milonga_runtime::{Config, History, Runtime};
use serde_json::json;

use self::counting::CountingNetwork;
use super::flags::{IN_FLIGHT, IN_FLIGHT_HELP, ValueFlags};
use super::items::{FixedKey, KEY_SIZE, MapContents, Table};
use super::puts::{Ending, Puts, UNWRITTEN};
use super::scope::{ObjectScope, Packing};
use crate::arithmetic::ratio;
use crate::command::{BenchContext, LoadFlags, StandaloneWorkload, TemporaryFlags};
use crate::load::{Generator, LoadWorker};
use crate::meter::ClusterCounters;
use crate::report::Interval;
use crate::report::text::factor;
use crate::words::{counted, grouped};
use crate::{BenchReport, Error, Result, Testbed, parse};

/// Keys in each map.
const KEYS: u64 = 1000;
/// The map that is read.
const CHOSEN: usize = 0;

#[derive(clap::Args)]
#[command(mut_arg("in_flight", |arg| arg.help(IN_FLIGHT_HELP)))]
#[command(mut_arg("clients", |arg| arg.visible_alias("objects")
    .help("Writers, each with a map of its own [default: 100]")))]
pub(crate) struct SelectWorkload {
    /// How long the maps are written
    #[arg(long, default_value = "5s", value_parser = parse::positive_duration)]
    duration: Duration,
    #[command(flatten)]
    values: ValueFlags,
    #[command(flatten)]
    load: LoadFlags,
}

/// A view of the chosen map, on sockets that are counted.
struct CountedView {
    network: CountingNetwork,
    map: Table,
}

impl CountedView {
    async fn open(scope: &ObjectScope) -> Result<Self> {
        let network = CountingNetwork::default();
        let config = scope.endpoint.config().network(Arc::new(network.clone()));
        let runtime = Runtime::new(Client::connect_with(config).await?, Config::default());
        Ok(Self { network, map: runtime.open_existing(&scope.name(CHOSEN)).await? })
    }

    /// The bytes that it has received, with framing, layouts and the directory of objects, once it
    /// is seen to agree with the writer.
    async fn finish(self, written: &MapContents) -> Result<u64> {
        written.confirm(&MapContents::of(&self.map).await?, "the writer and a reader")?;
        Ok(self.network.received())
    }
}

/// The report's summary is of the writes to all the maps.
impl StandaloneWorkload for SelectWorkload {
    async fn run(&self, context: &BenchContext, temporary: &TemporaryFlags) -> Result<BenchReport> {
        let (load, size) = (self.load.resolve(100, IN_FLIGHT)?, self.values.size);
        let testbed = &temporary.start(context, 4 * GIB).await?;
        context.note(&format!("writing for {:?}, and following one map", self.duration));
        let scope = ObjectScope::new(testbed, Packing::default());
        let (stream, start) = create_chosen(testbed, &scope).await?;

        let all = Puts::new(KEYS, size, 0..u64::MAX)?;
        let puts = Vec::from_iter((0..load.clients).map(|_| all.fork()));
        let written = Arc::new(OnceLock::new());
        let drive = |worker: LoadWorker| {
            let map = worker.index();
            let contents = (map == CHOSEN).then(|| written.clone());
            puts[map].clone().drive(worker, (scope.clone(), map), Ending::Closed, contents)
        };
        let mut generator = Generator::connect(&load, &testbed.stop, drive).await?;
        let follower = CountedView::open(&scope).await?;
        let before = ClusterCounters::take(testbed).await?;
        generator.measure_for(self.duration).await?;
        let after = ClusterCounters::take(testbed).await?;
        let summary = generator.complete().await?.unless_any_failed(UNWRITTEN)?;
        let written = written.get().expect("every client has ended");
        let following = follower.finish(written).await?;
        // It opens the map from a checkpoint, if there is one.
        let opening = CountedView::open(&scope).await?.finish(written).await?;

        // Checkpoints are not on this stream.
        let (mut object_entries, mut object_bytes) = (0, 0);
        let mut entries = testbed.endpoint.client().await?.read_stream(stream, Some(start));
        while let Some(entry) = entries.next().await? {
            object_entries += 1;
            object_bytes += entry.payload.len() as u64;
        }

        let interval = Interval::between(load, summary, &before, &after);
        let mut report = BenchReport::new("select", testbed, interval, Some(size), 0);
        let key_value_bytes = puts[CHOSEN].reached() * (KEY_SIZE + size) as u64;
        let share = |bytes: u64| ratio(bytes as f64, object_bytes as f64);
        let fetched = |bytes: u64| json!({ "bytes": bytes, "ratio": share(bytes) });
        report.add_fields(json!({
            "objects": load.clients,
            "object_entries": object_entries,
            "object_bytes": object_bytes,
            "key_value_bytes": key_value_bytes,
            "following": fetched(following),
            "opening": fetched(opening),
        }));
        report.add_throughput(
            "writes",
            Some(format!("over {}", counted(load.clients as u64, "map"))),
        );
        let ([all, useful], entries) =
            ([object_bytes, key_value_bytes].map(ByteSize), grouped(object_entries));
        report.add_line(
            "one map",
            format!("{all} in {entries} entries, {useful} of keys and values"),
        );
        for (how, bytes) in [("following it", following), ("opening it", opening)] {
            let (bytes, ratio) = (ByteSize(bytes), factor(share(bytes)));
            report.add_line(how, format!("fetched {bytes}, or {ratio} times its entries"));
        }
        report.add_line("verified", "both readers' views, against the writer's");
        Ok(report)
    }
}

/// Gives the stream of the chosen map's updates, and where they start. The map keeps them all, so
/// that they can be counted.
async fn create_chosen(testbed: &Testbed, scope: &ObjectScope) -> Result<(StreamId, Offset)> {
    let runtime = scope.runtime().await?;
    let map: Table = runtime.open(&scope.name(CHOSEN)).await?;
    map.handle().keep_history(History::All).await?;
    let mut transaction = runtime.begin();
    map.put_in(&mut transaction, &FixedKey::numbered(0), &Bytes::new())?;
    let first = transaction.commit().await?.expect("it has a write");
    runtime.close().await;

    let view = Routes::new(testbed.layout().await?, &mut Peers::new(testbed.endpoint.dialer()));
    let chain = view.chain(first).expect("nothing has been trimmed");
    let stream = match chain.read(first, Wait::NONE).await? {
        Found::Entry(entry) => entry.streams().next(),
        _ => None,
    };
    let lost = || Error::Violation(format!("the commit at offset {first} is on no stream"));
    Ok((stream.ok_or_else(lost)?, first))
}
