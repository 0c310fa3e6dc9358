//! What a view of one map fetches, while that map and many others are written equally fast.

mod tap;

use std::future::Pending;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use milonga_client::{Client, Offset, StreamId};
use milonga_protocol::transport::{Found, Peers, View};
use milonga_protocol::wire::Wait;
use milonga_runtime::{Config, History, Runtime};
use serde::Serialize;

use self::tap::Tap;
use super::items::{Contents, KEY_SIZE, Key, Table};
use super::puts::{Puts, require_all};
use super::tenancy::{Packing, Tenancy};
use crate::load::{Generator, Lane};
use crate::report::ratio;
use crate::{Error, Load, Report, Result, Testbed, Timing};

/// Keys in each map.
const KEYS: u64 = 1000;
/// The map that is read.
const CHOSEN: usize = 0;

/// What to run.
#[derive(Clone, Copy, Debug)]
pub struct Plan {
    /// How hard. Each client writes a map of its own.
    pub load: Load,
    /// How long.
    pub duration: Duration,
    /// Bytes in a value.
    pub size: usize,
}

/// What it found. The report's summary is of the writes to all the maps.
#[derive(Debug, Serialize)]
pub struct Details {
    /// The maps.
    pub objects: usize,
    /// The entries of the map that was read. Checkpoints are not among them.
    pub object_entries: u64,
    /// The payload of those entries.
    pub object_bytes: u64,
    /// The keys and values in that payload.
    pub key_value_bytes: u64,
    /// What a view that followed the writes read from its sockets.
    pub following: Fetched,
    /// What a new runtime read from its sockets to open the map afterwards, from a checkpoint if
    /// there was one.
    pub opening: Fetched,
}

/// What a reader received, from before it connected until it had every write.
#[derive(Debug, Serialize)]
pub struct Fetched {
    /// All of it, with framing, layouts and the directory of objects.
    pub bytes: u64,
    /// That, over `object_bytes`.
    pub ratio: Option<f64>,
}

/// A view of the chosen map, on sockets that are counted.
struct Reader {
    tap: Tap,
    map: Table,
}

impl Reader {
    async fn open(tenancy: &Tenancy) -> Result<Self> {
        let tap = Tap::default();
        let config = tenancy.endpoint.config().network(Arc::new(tap.clone()));
        let runtime = Runtime::new(Client::connect_with(config).await?, Config::default());
        Ok(Self { tap, map: runtime.open_existing(&tenancy.name(CHOSEN)).await? })
    }

    /// The bytes that it has received, once it is seen to agree with the writer.
    async fn finish(self, written: &Contents) -> Result<u64> {
        written.confirm(&Contents::of(&self.map).await?, "the writer and a reader")?;
        Ok(self.tap.received())
    }
}

/// Runs the plan.
pub async fn run(testbed: &mut Testbed, plan: &Plan) -> Result<Report<Details>> {
    testbed.own()?;
    let Plan { load, duration, size } = *plan;
    let tenancy = Tenancy::new(testbed, Packing::default());
    let (stream, start) = create_chosen(testbed, &tenancy).await?;

    let all = Puts::new(KEYS, size, 0..u64::MAX)?;
    let puts = Vec::from_iter((0..load.clients).map(|_| all.fork()));
    let written = Arc::new(OnceLock::new());
    let drive =
        |lane: Lane| write(tenancy.clone(), puts[lane.index()].clone(), written.clone(), lane);
    let generator = Generator::connect(&load, &testbed.stop, drive).await?;
    let follower = Reader::open(&tenancy).await?;
    let timing = Timing { warmup: Duration::ZERO, duration };
    let interval = testbed.measure(generator, &timing, None::<Pending<()>>).await?;
    require_all(&interval.summary)?;
    let written = written.get().expect("every client has ended");
    let following = follower.finish(written).await?;
    let opening = Reader::open(&tenancy).await?.finish(written).await?;

    let (mut object_entries, mut object_bytes) = (0, 0);
    let mut entries = testbed.endpoint.client().await?.read_stream(stream, Some(start));
    while let Some(entry) = entries.next().await? {
        object_entries += 1;
        object_bytes += entry.payload.len() as u64;
    }
    let fetched = |bytes| Fetched { bytes, ratio: ratio(bytes as f64, object_bytes as f64) };
    let details = Details {
        objects: load.clients,
        object_entries,
        object_bytes,
        key_value_bytes: puts[CHOSEN].reached() * (KEY_SIZE + size) as u64,
        following: fetched(following),
        opening: fetched(opening),
    };
    Ok(interval.report("select", details, testbed.setup(&load, Some(size), 0)))
}

/// Gives the stream of the chosen map's updates, and where they start. The map keeps them all, so
/// that they can be counted.
async fn create_chosen(testbed: &Testbed, tenancy: &Tenancy) -> Result<(StreamId, Offset)> {
    let runtime = tenancy.runtime().await?;
    let map: Table = runtime.open(&tenancy.name(CHOSEN)).await?;
    map.handle().keep_history(History::All).await?;
    let mut transaction = runtime.begin();
    map.put_in(&mut transaction, &Key::numbered(0), &Bytes::new())?;
    let first = transaction.commit().await?.expect("it has a write");
    runtime.close().await;

    let view = View::new(testbed.layout().await?, &mut Peers::new(testbed.endpoint.dialer()));
    let chain = view.chain(first).expect("nothing has been trimmed");
    let stream = match chain.read(first, Wait::NONE).await? {
        Found::Entry(entry) => entry.streams().next(),
        _ => None,
    };
    let lost = || Error::Violation(format!("the commit at offset {first} is on no stream"));
    Ok((stream.ok_or_else(lost)?, first))
}

async fn write(
    tenancy: Tenancy,
    puts: Arc<Puts>,
    chosen: Arc<OnceLock<Contents>>,
    lane: Lane,
) -> Result<()> {
    let (runtime, index, aftermath) = (tenancy.runtime().await?, lane.index(), lane.aftermath());
    let map: Arc<Table> = Arc::new(runtime.open(&tenancy.name(index)).await?);
    lane.repeat_through(map.clone(), puts).await?;
    aftermath.await;
    if index == CHOSEN {
        let held = Contents::of(&map).await?;
        chosen.get_or_init(|| held);
    }
    runtime.close().await;
    Ok(())
}
