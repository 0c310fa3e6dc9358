//! What the peers' clients share: their data, and the timing of their calls.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::arithmetic::ratio;
use crate::load::{Generator, LoadWorker};
use crate::meter::{HostTime, cpu_time};
use crate::peers::report::RunFigures;
use crate::peers::rows::PeerCall;
use crate::report::MAX_STEAL;
use crate::{CpuUse, Error, Limit, Load, Operation, Outcome, Result, Timing};

/// The keys that transactions choose from, and the size of their values, as in `bench tx`.
pub(super) const KEYS: u32 = 100_000;
pub(super) const VALUE_SIZE: usize = 100;
/// Has a server that is written in Go spend memory to save CPU.
pub(super) const RARE_COLLECTIONS: &str = "GOGC=400";

/// One connection to a peer.
pub(super) trait PeerClient: Sized + Send + Sync + 'static {
    /// To this port of loopback.
    fn connect(port: u16) -> impl Future<Output = Result<Self>> + Send + 'static;

    /// An error ends the run, since a peer that refuses calls has no figure.
    fn call(&self, call: PeerCall) -> impl Future<Output = Result<Outcome>> + Send;
}

impl<C: PeerClient> Operation<C> for PeerCall {
    fn perform(&self, client: &C) -> impl Future<Output = Result<Outcome>> + Send {
        client.call(*self)
    }
}

/// Repeats `call` on connections that are dealt to `ports`, whose servers are `pids`.
pub(super) async fn drive<C: PeerClient>(
    ports: &[u16],
    pids: &[u32],
    call: PeerCall,
    load: Load,
    timing: Timing,
) -> Result<RunFigures> {
    let connect = |worker: LoadWorker| {
        let client = C::connect(ports[worker.index() % ports.len()]);
        async move { worker.repeat_through(Arc::new(client.await?), Arc::new(call)).await }
    };
    let cpu_of = |pids: &[u32]| pids.iter().copied().filter_map(cpu_time).sum::<Duration>();
    let cpu = || [cpu_of(pids), cpu_of(&[std::process::id()])];

    let mut generator = Generator::connect(&load, &CancellationToken::new(), connect).await?;
    generator.warm_up();
    generator.during(sleep(timing.warmup)).await?;
    let (start, before) = (HostTime::now(), cpu());
    generator.measure_for(timing.duration).await?;
    let stolen = start.has_lost_over(MAX_STEAL);
    let after = cpu();
    let [servers_us, load_us] =
        [0, 1].map(|nth| after[nth].saturating_sub(before[nth]).as_secs_f64() * 1e6);
    let stats = generator.stats().await?;
    let idle_share = stats.cpu_uses.first().and_then(CpuUse::idle_share);
    let summary = stats.summary();
    let micros = |share| Some(summary.latency_us.quantile(share).as_secs_f64() * 1e6);
    Ok(RunFigures {
        ops_per_s: Some(summary.ops_per_s),
        goodput: summary.goodput().filter(|_| matches!(call, PeerCall::Transact)),
        p50_us: micros(0.5),
        p99_us: micros(0.99),
        cpu_us_per_op: ratio(servers_us + load_us, summary.ops as f64),
        server_cpu_us_per_op: ratio(servers_us, summary.ops as f64),
        idle_share,
        generator_bound: summary.limit == Some(Limit::Generator),
        stolen,
        ..RunFigures::default()
    })
}

/// Of 16 bytes.
pub(super) fn key(number: u32) -> Vec<u8> {
    format!("{number:016}").into()
}

/// Three keys to read, and three others to write.
pub(super) fn transaction_keys() -> [[Vec<u8>; 3]; 2] {
    loop {
        let all: [u32; 6] = std::array::from_fn(|_| fastrand::u32(..KEYS));
        if (1..6).all(|nth| !all[..nth].contains(&all[nth])) {
            return [0, 3].map(|first| std::array::from_fn(|nth| key(all[first + nth])));
        }
    }
}

/// Bytes that nothing can compress.
pub(super) fn value(size: usize) -> Vec<u8> {
    let mut value = vec![0; size];
    fastrand::fill(&mut value);
    value
}

pub(super) fn committed(did_commit: bool) -> Outcome {
    if did_commit { Outcome::Acknowledged } else { Outcome::Aborted }
}

pub(super) fn refused(why: impl Display) -> Error {
    Error::Spoiled(format!("a call failed: {why}"))
}

pub(super) fn unsupported(call: PeerCall) -> Error {
    Error::Settings(format!("this peer has no call {call:?}"))
}
