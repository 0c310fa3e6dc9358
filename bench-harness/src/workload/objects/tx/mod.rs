//! Transactions that read three keys of a map and write three others.

mod choice;
mod locking;
mod mix;
mod optimistic;
mod rivals;

use std::net::IpAddr;
use std::time::Duration;

use futures_util::future::try_join_all;
use milonga_local::{Doing, Endpoint};
use serde::Serialize;
use tokio::net::UdpSocket;

pub use self::choice::Distribution;
pub(crate) use self::locking::Locking;
pub use self::mix::Mix;
pub(crate) use self::optimistic::Optimistic;
use super::items::{self, KEY_SIZE, Table};
use super::puts::{Ending, FILLING, Puts, require_all};
use super::tenancy::{Packing, Tenancy};
use crate::crew::Seat;
use crate::load::Interval;
use crate::report::ratio;
use crate::workload::Entries;
use crate::{Error, Load, Report, Result, Rig, Timing};

/// The most of the free space that the maps may take. Checkpoints and history need the rest.
const ROOM: f64 = 0.3;

/// How transactions are kept apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Protocol {
    /// Milonga's commit records. An abort is not retried.
    #[serde(rename = "tango")]
    Tango,
    /// The paper's baseline: locks at the clients that own the keys. An abort is retried.
    #[serde(rename = "2pl")]
    TwoPhaseLocking,
}

/// What to run.
#[derive(Clone, Copy, Debug)]
pub struct Plan {
    /// How hard. Each client is a view.
    pub load: Load,
    /// How long.
    pub timing: Timing,
    /// Bytes in a value.
    pub size: usize,
    /// What the transactions touch.
    pub mix: Mix,
    /// Whether the maps start with no keys. Conflicts are the same either way.
    pub starts_empty: bool,
    /// How commits share entries.
    pub packing: Packing,
    /// How transactions are kept apart.
    pub protocol: Protocol,
}

/// What it found. The report's `ops` and latencies are of the attempts that committed.
#[derive(Debug, Serialize)]
pub struct Details {
    /// How transactions were kept apart.
    pub protocol: Protocol,
    /// What they touched.
    #[serde(flatten)]
    pub mix: Mix,
    /// How commits shared entries.
    #[serde(flatten)]
    pub packing: Packing,
    /// Attempts that committed, aborted or failed.
    pub attempts: u64,
    /// Those, over the interval.
    pub attempts_per_s: Option<f64>,
    /// The share of them that committed.
    pub goodput: Option<f64>,
    /// What was checked afterwards.
    #[serde(flatten)]
    pub check: Check,
}

/// What was checked after a run.
#[derive(Debug, Serialize)]
pub struct Check {
    /// Aborts, in the warm-up too, during which nobody tried to write a key that they read. It is
    /// known only if one generator had every client.
    pub needless_aborts: Option<u64>,
    /// Views that ended with the same contents as new views built from the log. With locking, the
    /// owners, if together they applied each committed write once.
    pub verified_views: usize,
    /// With locking, the keys that were still locked when every living client had ended.
    pub stranded_locks: Option<u64>,
}

impl Plan {
    /// Checks that it can be run.
    pub fn validate(&self) -> Result<()> {
        let Self { mix, load, .. } = self;
        mix.validate(load.clients).and(items::check_size(self.size))?;
        let is_owned = mix.partitions == load.clients && !mix.remote_reads && mix.common == 0.0;
        if self.protocol == Protocol::TwoPhaseLocking && !is_owned {
            let why = "with 2pl each client owns one partition, and reads no other map";
            return Err(Error::Settings(why.into()));
        }
        Ok(())
    }

    /// The bytes of all the maps' keys and values.
    pub fn data(&self) -> u64 {
        let keys = self.mix.keys.saturating_mul(self.mix.maps() as u64);
        keys.saturating_mul(self.size.saturating_add(KEY_SIZE) as u64)
    }
}

/// Runs the plan.
pub async fn run(rig: &Rig, plan: &Plan) -> Result<Report<Details>> {
    run_losing(rig, plan, None).await
}

/// Runs the plan, and has its last generator killed once `death` of it has been measured.
pub(crate) async fn run_losing(
    rig: &Rig,
    plan: &Plan,
    death: Option<Duration>,
) -> Result<Report<Details>> {
    plan.validate()?;
    let Plan { load, size, mix, packing, protocol, .. } = *plan;
    let (tenancy, mut seats) = (Tenancy::new(&rig.testbed, packing), rig.seats(&load));
    seats.last_mut().expect("a load has a client").dies_after = death;
    let measured = match protocol {
        Protocol::Tango => with_commit_records(rig, plan, &tenancy, seats).await,
        Protocol::TwoPhaseLocking => with_locks(rig, plan, &tenancy, seats).await,
    };
    let (interval, check) = tenancy.leave(measured).await?;

    let summary = &interval.summary;
    let attempts = summary.ops + summary.aborts + summary.errors;
    let attempts_per_s = ratio(attempts as f64, summary.duration_s);
    let details = Details {
        protocol,
        mix,
        packing,
        attempts,
        attempts_per_s,
        goodput: summary.goodput(),
        check,
    };
    Ok(interval.report("tx", details, rig.testbed.setup(&load, Some(size), 0)))
}

async fn with_commit_records(
    rig: &Rig,
    plan: &Plan,
    tenancy: &Tenancy,
    seats: Vec<Seat>,
) -> Result<(Interval, Check)> {
    let (Plan { size, mix, starts_empty, .. }, testbed) = (*plan, &rig.testbed);
    if starts_empty {
        create::<Table>(tenancy, mix.maps()).await?;
    } else {
        Entries { size, streams: 0 }.holding(plan.data(), testbed.free_bytes().await?, ROOM)?;
        for map in 0..mix.maps() {
            let puts = Puts::new(mix.keys, size, 0..mix.keys)?;
            require_all(&puts.write(testbed, (tenancy, map), &FILLING, Ending::Closed).await?.0)?;
        }
    }
    let job = Optimistic { tenancy: tenancy.clone(), mix, size, starts_empty };
    let measured =
        rig.measure_each(seats.into_iter().map(|seat| (seat, &job)), &plan.timing).await?;
    // A transaction whose outcome is unknown may land between two views' last looks.
    let check = job.check(&measured.evidence, measured.interval.summary.errors == 0).await?;
    Ok((measured.interval, check))
}

async fn with_locks(
    rig: &Rig,
    plan: &Plan,
    tenancy: &Tenancy,
    seats: Vec<Seat>,
) -> Result<(Interval, Check)> {
    if rig.testbed.is_shared() {
        let why = "2pl's timestamps leave holes in the log, so it runs only on a temporary cluster";
        return Err(Error::Settings(why.into()));
    }
    create::<locking::RedoLog>(tenancy, plan.mix.partitions).await?;
    let dying = seats.iter().filter(|seat| seat.dies_after.is_some());
    let doomed = dying.flat_map(|seat| seat.clients.clone()).collect();
    let job = Locking { tenancy: tenancy.clone(), mix: plan.mix, size: plan.size, doomed };
    let all_lived = job.doomed.is_empty();
    let measured =
        rig.measure_each(seats.into_iter().map(|seat| (seat, &job)), &plan.timing).await?;
    let check =
        locking::check(&measured.evidence, all_lived && measured.interval.summary.errors == 0)?;
    Ok((measured.interval, check))
}

/// Makes a tenancy's first objects, so that the clients do not race to.
async fn create<T: milonga_runtime::Open>(tenancy: &Tenancy, count: usize) -> Result<()> {
    let runtime = tenancy.runtime().await?;
    try_join_all(
        (0..count).map(async |number| runtime.open_remote::<T>(&tenancy.name(number)).await),
    )
    .await?;
    runtime.close().await;
    Ok(())
}

/// This machine's address on the cluster's network. Choosing a route sends no packet.
async fn own_address(endpoint: &Endpoint) -> Result<IpAddr> {
    let route = async {
        let mut servers = tokio::net::lookup_host(endpoint.servers[0].as_str()).await?;
        let server = servers.next().ok_or(std::io::ErrorKind::NotFound)?;
        let socket = UdpSocket::bind(if server.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" }).await?;
        socket.connect(server).await?;
        socket.local_addr()
    };
    Ok(route.await.doing("find this machine's address")?.ip())
}
