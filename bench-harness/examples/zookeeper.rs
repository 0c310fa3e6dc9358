//! The load that `scripts/compare-objects` puts on ZooKeeper. It prints its report as JSON.

use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use futures_util::future::{join, try_join_all};
use milonga_bench_harness::{Error, Host, Load, Operation, Outcome, Result};
use milonga_bench_harness::{Summary, Timing, measure_baseline};
use serde::Serialize;
use zookeeper_client::{Acls, Client, CreateMode};

const LOAD: Load = Load { clients: 8, in_flight: 32, rate: None, generator_threads: 1 };
const WARMUP: Duration = Duration::from_secs(1);
const ZNODES: usize = 1000;
const SIZE: usize = 100;

/// Writes or reads znodes of its own at random, with 256 calls in flight over 8 connections
#[derive(Parser)]
struct Args {
    call: Call,
    /// The servers, which the connections are dealt to
    #[arg(required = true, value_name = "HOST:PORT")]
    servers: Vec<String>,
    /// How long to measure
    #[arg(long, default_value = "5s", value_parser = humantime::parse_duration)]
    duration: Duration,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Call {
    /// setData of 100 bytes, with no version
    Write,
    /// sync and getData, sent together
    Read,
    /// Either, at random
    Both,
}

#[derive(Serialize)]
struct Report {
    #[serde(flatten)]
    summary: Summary,
    host: Host,
}

struct Calls {
    call: Call,
    paths: Vec<String>,
}

impl Operation<Client> for Calls {
    async fn perform(&self, client: &Client) -> Result<Outcome> {
        let path = &self.paths[fastrand::usize(..self.paths.len())];
        if matches!((self.call, fastrand::bool()), (Call::Write, _) | (Call::Both, true)) {
            return Ok(Outcome::of(client.set_data(path, &value(), None).await));
        }
        // A session's calls are served in order, so the read need not wait for the sync's reply.
        let (synced, read) = join(client.sync(path), client.get_data(path)).await;
        match synced.and(read) {
            Ok((value, _)) if value.len() != SIZE => {
                Err(Error::Violation(format!("{path} has {} bytes", value.len())))
            }
            result => Ok(Outcome::of(result)),
        }
    }
}

fn value() -> [u8; SIZE] {
    let mut value = [0; SIZE];
    fastrand::fill(&mut value);
    value
}

fn spoiled(error: zookeeper_client::Error) -> Error {
    Error::Spoiled(format!("ZooKeeper failed: {error}"))
}

async fn connect(server: String) -> Result<Client> {
    Client::connect(&server).await.map_err(spoiled)
}

async fn run(Args { call, servers, duration }: Args) -> Result<Report> {
    let (owner, run) = (connect(servers[0].clone()).await?, fastrand::u32(..));
    let paths = Vec::from_iter((0..ZNODES).map(|number| format!("/{run:08x}-{number:06}")));
    let mode = CreateMode::Persistent.with_acls(Acls::anyone_all());
    let creations = paths.iter().map(|path| owner.create(path, &value(), &mode));
    try_join_all(creations).await.map_err(spoiled)?;

    let client = |number: usize| connect(servers[number % servers.len()].clone());
    let (timing, calls) =
        (Timing { warmup: WARMUP, duration }, Calls { call, paths: paths.clone() });
    let summary = measure_baseline(&LOAD, &timing, client, calls).await;
    let deleted = try_join_all(paths.iter().map(|path| owner.delete(path, None))).await;
    let report = Report { summary: summary?, host: Host::current() };
    deleted.map(|_| report).map_err(spoiled)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    match run(Args::parse()).await {
        Ok(report) => {
            println!("{}", serde_json::to_string(&report).expect("a report is plain data"));
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}
