//! The load that the comparison scripts put on ZooKeeper and on a gateway. It prints its report as
//! JSON.

use std::process::ExitCode;
use std::time::{Duration, Instant};

use clap::Parser;
use futures_util::future::{join, try_join_all};
use futures_util::{StreamExt, TryStreamExt, stream};
use milonga_bench_harness::{Error, HostInfo, Load, Operation, Outcome, Result};
use milonga_bench_harness::{Summary, Timing, measure_baseline};
use nix::time::{ClockId, clock_gettime};
use serde::Serialize;
use zookeeper_client::{Acls, Client, CreateMode, CreateOptions};

const LOAD: Load = Load::closed(8, 32);
const WARMUP: Duration = Duration::from_secs(1);
const ZNODES: usize = 1000;
const PERSISTENT: CreateOptions<'static> = CreateMode::Persistent.with_acls(Acls::anyone_all());

/// Writes or reads 1,000 znodes of its own at random
#[derive(Parser)]
struct Args {
    call: Call,
    /// The servers, which the connections are dealt to
    #[arg(required = true, value_name = "HOST:PORT")]
    servers: Vec<String>,
    /// How long to measure
    #[arg(long, default_value = "5s", value_parser = humantime::parse_duration)]
    duration: Duration,
    /// The bytes in each znode
    #[arg(long, default_value_t = 100)]
    size: usize,
    /// Connections
    #[arg(long, default_value_t = LOAD.clients)]
    clients: usize,
    /// Calls in flight on each
    #[arg(long, default_value_t = LOAD.in_flight)]
    in_flight: usize,
    /// How many znodes `fill` creates
    #[arg(long, default_value_t = 1_000_000)]
    znodes: usize,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Call {
    /// setData, with no version
    Write,
    /// sync and getData, sent together
    Read,
    /// getData alone
    Get,
    /// Any of those, at random
    Any,
    /// Only create znodes, 1,000 under each parent, and leave them
    Fill,
}

#[derive(Serialize)]
struct Report {
    #[serde(flatten)]
    summary: Summary,
    /// The CPU time of this process over the time that passed.
    generator_busy: f64,
    host: HostInfo,
}

struct Calls {
    call: Call,
    size: usize,
    paths: Vec<String>,
}

impl Operation<Client> for Calls {
    async fn perform(&self, client: &Client) -> Result<Outcome> {
        let path = &self.paths[fastrand::usize(..self.paths.len())];
        let call = match self.call {
            Call::Any => [Call::Write, Call::Write, Call::Read, Call::Get][fastrand::usize(..4)],
            call => call,
        };
        let read = match call {
            Call::Get => client.get_data(path).await,
            Call::Read => {
                // A session's calls are served in order, so the read need not wait for the sync.
                let (synced, read) = join(client.sync(path), client.get_data(path)).await;
                synced.and(read)
            }
            _ => return Ok(Outcome::of(client.set_data(path, &value(self.size), None).await)),
        };
        match read {
            Ok((value, _)) if value.len() != self.size => {
                Err(Error::Violation(format!("{path} has {} bytes", value.len())))
            }
            result => Ok(Outcome::of(result)),
        }
    }
}

fn value(size: usize) -> Vec<u8> {
    let mut value = vec![0; size];
    fastrand::fill(&mut value);
    value
}

fn spoiled(error: impl std::fmt::Display) -> Error {
    Error::Spoiled(format!("the server failed: {error}"))
}

async fn connect(server: String) -> Result<Client> {
    Client::connect(&server).await.map_err(spoiled)
}

fn cpu_time() -> Duration {
    clock_gettime(ClockId::CLOCK_PROCESS_CPUTIME_ID).expect("Linux has this clock").into()
}

async fn measure(
    Args { call, servers, duration, size, clients, in_flight, .. }: Args,
) -> Result<Report> {
    let (owner, run) = (connect(servers[0].clone()).await?, fastrand::u32(..));
    let paths = Vec::from_iter((0..ZNODES).map(|number| format!("/{run:08x}-{number:06}")));
    let creations = paths.iter().map(|path| owner.create(path, &value(size), &PERSISTENT));
    try_join_all(creations).await.map_err(spoiled)?;

    let client = |number: usize| {
        let connected = connect(servers[number % servers.len()].clone());
        async {
            // Its server may not have the znodes yet.
            let client = connected.await?;
            client.sync("/").await.map(|()| client.clone()).map_err(spoiled)
        }
    };
    let (timing, calls) =
        (Timing { warmup: WARMUP, duration }, Calls { call, size, paths: paths.clone() });
    let (started, cpu_before) = (Instant::now(), cpu_time());
    let summary =
        measure_baseline(&Load { clients, in_flight, ..LOAD }, &timing, client, calls).await;
    let generator_busy = (cpu_time() - cpu_before).div_duration_f64(started.elapsed());
    let deleted = try_join_all(paths.iter().map(|path| owner.delete(path, None))).await;
    let report = Report { summary: summary?, generator_busy, host: HostInfo::current() };
    deleted.map(|_| report).map_err(spoiled)
}

/// Says how many znodes the server then has below their top.
async fn fill(Args { servers, size, znodes, .. }: Args) -> Result<usize> {
    let client = &connect(servers[0].clone()).await?;
    client.create("/fill", &[], &PERSISTENT).await.map_err(spoiled)?;
    let family = async |first: usize| {
        let (mut multi, parent) =
            (client.new_multi_writer(), format!("/fill/{:04}", first / ZNODES));
        multi.add_create(&parent, &[], &PERSISTENT).map_err(spoiled)?;
        for number in first..znodes.min(first + ZNODES) {
            let path = format!("{parent}/node-{number:07}");
            multi.add_create(&path, &value(size), &PERSISTENT).map_err(spoiled)?;
        }
        multi.commit().await.map(drop).map_err(spoiled)
    };
    stream::iter((0..znodes).step_by(ZNODES)).map(family).buffered(2).try_collect::<()>().await?;
    client.count_descendants_number("/fill").await.map_err(spoiled)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let args = Args::parse();
    let report = match args.call {
        Call::Fill => fill(args).await.map(|znodes| serde_json::json!({ "znodes": znodes })),
        _ => measure(args).await.map(|report| serde_json::json!(report)),
    };
    match report {
        Ok(report) => {
            println!("{report}");
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}
