//! The sides that make and time their own load: `milonga bench`, fio and `redis-benchmark`.

use std::net::Ipv4Addr;
use std::path::Path;
use std::time::Duration;

use milonga_local::Doing;
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use serde::Deserialize;
use serde_json::Value;
use tokio::net::TcpStream;

use super::processes::{RunProcesses, locate};
use super::report::RunFigures;
use crate::arithmetic::ratio;
use crate::meter::{HostTime, cpu_time};
use crate::report::MAX_STEAL;
use crate::{Error, Load, Result, Timing};

/// The calls from whose rate Redis's count is chosen, for each that is in flight.
const REDIS_TRIAL: usize = 500;

pub(super) async fn bench(
    processes: &RunProcesses,
    binary: &Path,
    arguments: &str,
    Load { clients, in_flight, .. }: Load,
    timing: Timing,
) -> Result<RunFigures> {
    let [warmup, duration] = [timing.warmup, timing.duration].map(|it| it.as_millis());
    let arguments = format!(
        "bench {arguments} --clients {clients} --in-flight {in_flight} --warmup {warmup}ms \
         --duration {duration}ms --copies 2 --dir . --json"
    );
    bench_figures(&parse(&processes.run(binary, &arguments).await?)?)
}

fn bench_figures(report: &Value) -> Result<RunFigures> {
    if let Some(why) = report["first_error"].as_str() {
        return Err(Error::Spoiled(format!("a call failed: {why}")));
    }
    let servers = report["server_cpu"].as_array().into_iter().flatten();
    let cpu =
        servers.map(|server| &server["us_per_op"]).chain([&report["generator_cpu_us_per_op"]]);
    Ok(RunFigures {
        ops_per_s: report["ops_per_s"].as_f64(),
        goodput: report["goodput"].as_f64(),
        p50_us: report["latency_us"]["p50"].as_f64(),
        p99_us: report["latency_us"]["p99"].as_f64(),
        cpu_us_per_op: cpu.map(Value::as_f64).sum(),
        idle_share: report["generators"][0]["host_busy"].as_f64().map(|busy| 1.0 - busy),
        generator_bound: report["limit"] == "generator",
        stolen: report["steal_share"].as_f64() > Some(MAX_STEAL),
        ..RunFigures::default()
    })
}

/// Each of fio's I/Os counts as `batch` calls.
pub(super) async fn fio(
    processes: &RunProcesses,
    batch: usize,
    arguments: &str,
    in_flight: usize,
    timing: Timing,
) -> Result<RunFigures> {
    let fio = locate("fio")?;
    let job =
        format!("--name=peer --filename=data --thread --ioengine=io_uring --direct=1 {arguments}");
    // The first write of a block costs more, and a block that was never written is not read.
    processes.run(&fio, &format!("{job} --rw=write --bs=1M --iodepth=4 --end_fsync=1")).await?;
    let [warmup, duration] = [timing.warmup, timing.duration].map(|it| it.as_millis());
    let timed = format!(
        "{job} --iodepth={} --time_based --ramp_time={warmup}ms --runtime={duration}ms \
         --lat_percentiles=1 --unified_rw_reporting=1 --output-format=json",
        in_flight.div_ceil(batch)
    );
    let start = HostTime::now();
    let figures = fio_figures(&parse(&processes.run(&fio, &timed).await?)?["jobs"][0], batch);
    Ok(RunFigures { stolen: start.has_lost_over(MAX_STEAL), ..figures })
}

fn fio_figures(job: &Value, batch: usize) -> RunFigures {
    let ops_per_s = job["mixed"]["iops"].as_f64().map(|iops| iops * batch as f64);
    let micros = |share| job["mixed"]["lat_ns"]["percentile"][share].as_f64().map(|ns| ns / 1e3);
    let cpu_percent: Option<f64> = ["usr_cpu", "sys_cpu"].iter().map(|it| job[it].as_f64()).sum();
    RunFigures {
        ops_per_s,
        p50_us: micros("50.000000"),
        p99_us: micros("99.000000"),
        cpu_us_per_op: cpu_percent.and_then(|percent| ratio(percent * 1e4, ops_per_s?)),
        ..RunFigures::default()
    }
}

/// Redis counts faster than a client crate can ask, so its own benchmark makes the load.
pub(super) async fn redis(
    processes: &mut RunProcesses,
    Load { clients, in_flight, .. }: Load,
    timing: Timing,
) -> Result<RunFigures> {
    let (benchmark, port) = (locate("redis-benchmark")?, processes.port(0));
    processes.serve("", "redis-server", &format!("--bind 127.0.0.1 --port {port} --save"))?;
    processes.until_ready(|| TcpStream::connect((Ipv4Addr::LOCALHOST, port))).await?;
    let count = async |calls: usize| {
        let load = format!("-h 127.0.0.1 -p {port} -t incr -c {clients} -P {in_flight} -n {calls}");
        Ok::<_, Error>(redis_figures(&processes.run(&benchmark, &format!("{load} --csv")).await?))
    };
    let cpu = || {
        let children = getrusage(UsageWho::RUSAGE_CHILDREN).doing("read the CPU time")?;
        let micros = (children.user_time() + children.system_time()).num_microseconds();
        let server: Duration = processes.pids().into_iter().filter_map(cpu_time).sum();
        Ok::<_, Error>(micros as f64 + server.as_secs_f64() * 1e6)
    };
    // It takes a count and not a time. This run finds one, and is the warm-up.
    let rate = count(REDIS_TRIAL * clients * in_flight).await?.ops_per_s.unwrap_or(0.0);
    let calls = (rate * timing.duration.as_secs_f64()).max(1.0);
    let (start, before, figures) = (HostTime::now(), cpu()?, count(calls as usize).await?);
    let stolen = start.has_lost_over(MAX_STEAL);
    Ok(RunFigures { cpu_us_per_op: ratio(cpu()? - before, calls), stolen, ..figures })
}

fn redis_figures(csv: &str) -> RunFigures {
    let mut lines = csv.lines().rev().map(|line| line.split(',').map(|it| it.trim_matches('"')));
    let cells = lines.next().into_iter().flatten().zip(lines.next().into_iter().flatten());
    let cells: Vec<_> = cells.collect();
    let number = |name| cells.iter().find(|it| it.1 == name)?.0.parse::<f64>().ok();
    RunFigures {
        ops_per_s: number("rps"),
        p50_us: number("p50_latency_ms").map(|ms| ms * 1e3),
        p99_us: number("p99_latency_ms").map(|ms| ms * 1e3),
        ..RunFigures::default()
    }
}

/// The report among a program's notes and warnings.
fn parse(output: &str) -> Result<Value> {
    let from = output.find('{').unwrap_or(0);
    Value::deserialize(&mut serde_json::Deserializer::from_str(&output[from..]))
        .map_err(|why| Error::Spoiled(format!("its report is not JSON: {why}")))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_call_costs_the_cpu_of_its_generator_and_of_every_server() {
        let servers = json!([{ "us_per_op": 1.5 }, { "us_per_op": 0.25 }]);
        let mut report = json!({ "generator_cpu_us_per_op": 3, "server_cpu": servers });
        assert_eq!(bench_figures(&report).unwrap().cpu_us_per_op, Some(4.75));
        report["first_error"] = "the log is full".into();
        assert!(bench_figures(&report).unwrap_err().to_string().ends_with("the log is full"));
    }

    #[test]
    fn one_io_of_fio_counts_as_its_batch() {
        let job = json!({ "mixed": { "iops": 1000 }, "usr_cpu": 2, "sys_cpu": 6 });
        let RunFigures { ops_per_s, cpu_us_per_op, .. } = fio_figures(&job, 32);
        assert_eq!((ops_per_s, cpu_us_per_op), (Some(32_000.0), Some(2.5)));
    }

    #[test]
    fn the_columns_of_redis_are_found_by_name() {
        let figures =
            redis_figures("\"test\",\"p99_latency_ms\",\"rps\"\n\"INCR\",\"1.5\",\"20\"\n");
        let RunFigures { ops_per_s, p50_us, p99_us, .. } = figures;
        assert_eq!((ops_per_s, p50_us, p99_us), (Some(20.0), None, Some(1500.0)));
    }
}
