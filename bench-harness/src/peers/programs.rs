//! The sides that make and time their own load: `milonga bench`, fio and `redis-benchmark`.

use std::net::Ipv4Addr;
use std::path::Path;
use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;
use tokio::net::TcpStream;

use super::processes::{RunProcesses, locate};
use super::report::RunFigures;
use crate::arithmetic::ratio;
use crate::load::CpuCounters;
use crate::meter::{HostTime, children_cpu_time, cpu_time};
use crate::report::MAX_STEAL;
use crate::{Error, Load, Result, Timing};

/// The calls from whose rate Redis's count is chosen, for each that is in flight.
const REDIS_TRIAL: usize = 500;

/// A workload with a steady load.
pub(super) async fn bench(
    processes: &RunProcesses,
    binary: &Path,
    arguments: &str,
    Load { clients, in_flight, .. }: Load,
    timing: Timing,
) -> Result<RunFigures> {
    let [warmup, duration] = [timing.warmup, timing.duration].map(|it| it.as_millis());
    let arguments = format!(
        "{arguments} --clients {clients} --in-flight {in_flight} --warmup {warmup}ms \
         --duration {duration}ms"
    );
    bench_once(processes, binary, &arguments).await
}

/// Any workload, with no flags for its load.
pub(super) async fn bench_once(
    processes: &RunProcesses,
    binary: &Path,
    arguments: &str,
) -> Result<RunFigures> {
    let arguments = format!("bench {arguments} --copies 2 --dir . --json");
    bench_figures(&parse(&processes.run(binary, &arguments).await?)?)
}

fn bench_figures(report: &Value) -> Result<RunFigures> {
    if let Some(why) = report["first_error"].as_str() {
        return Err(Error::Spoiled(format!("a call failed: {why}")));
    }
    // They have no latency, and would have had the longest.
    if report["unsent"].as_u64() > Some(0) {
        return Err(Error::Spoiled("it fell over a second behind its rate".into()));
    }
    if let rebuild @ Value::Object(_) = &report["scenarios"][0]["rebuild"] {
        let (rate, size) = (rebuild["copy_bytes_per_s"].as_f64(), report["setup"]["size"].as_f64());
        return Ok(RunFigures {
            ops_per_s: rate.zip(size).and_then(|(rate, size)| ratio(rate, size)),
            cpu_us_per_op: rebuild["cpu_us_per_entry"].as_f64(),
            idle_share: rebuild["idle_share"].as_f64(),
            ..RunFigures::default()
        });
    }
    let micros = |share| report["latency_us"][share].as_f64().filter(|micros| *micros > 0.0);
    let servers = report["server_cpu"].as_array().into_iter().flatten();
    let cpu =
        servers.map(|server| &server["us_per_op"]).chain([&report["generator_cpu_us_per_op"]]);
    Ok(RunFigures {
        ops_per_s: report["ops_per_s"].as_f64(),
        goodput: report["goodput"].as_f64(),
        p50_us: micros("p50"),
        p99_us: micros("p99"),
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
    let (start, cpu) = (HostTime::now(), CpuCounters::now());
    let figures = fio_figures(&parse(&processes.run(&fio, &timed).await?)?["jobs"][0], batch);
    let idle_share = CpuCounters::now().since(&cpu).idle_share();
    Ok(RunFigures { idle_share, stolen: start.has_lost_over(MAX_STEAL), ..figures })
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
        let server: Duration = processes.pids().into_iter().filter_map(cpu_time).sum();
        Ok::<_, Error>((children_cpu_time()? + server).as_secs_f64() * 1e6)
    };
    // It takes a count and not a time. This run finds one, and is the warm-up.
    let rate = count(REDIS_TRIAL * clients * in_flight).await?.ops_per_s.unwrap_or(0.0);
    let calls = (rate * timing.duration.as_secs_f64()).max(1.0);
    let (start, host, before) = (HostTime::now(), CpuCounters::now(), cpu()?);
    let figures = count(calls as usize).await?;
    let (stolen, idle_share) =
        (start.has_lost_over(MAX_STEAL), CpuCounters::now().since(&host).idle_share());
    Ok(RunFigures { cpu_us_per_op: ratio(cpu()? - before, calls), idle_share, stolen, ..figures })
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
