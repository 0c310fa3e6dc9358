//! What each kind of call costs each role, from the CPU time of small clusters at full load.
//!
//! No cluster here has two copies or entries of 4 KiB. So a plan for that, the usual case, is a
//! prediction and not a figure read back.

use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use milonga_local::{Doing, Machine};
use serde::Deserialize;

use crate::profile::{CallCost, Cpu};
use crate::{Error, Result};

const SMALL: usize = 512;
const LARGE: usize = 8192;
const MANY_COPIES: usize = 3;
/// Entries in a working set, all of which have to be stored first.
const WORKING_SET: usize = 4096;

/// What is needed of a workload's report.
#[derive(Deserialize)]
struct CpuReport {
    generator_cpu_us_per_op: f64,
    server_cpu: Vec<RoleCpu>,
}

#[derive(Deserialize)]
struct RoleCpu {
    role: String,
    us_per_op: f64,
}

/// Seconds for each call.
struct CpuPerCall {
    client: f64,
    nodes: f64,
    sequencers: f64,
}

pub(super) async fn measure(binary: &Path, directory: &Path, each: Duration) -> Result<Cpu> {
    let run = async |workload: String| bench(binary, directory, each, &workload).await;
    let append = |size, copies| format!("append --size={size} --copies={copies}");
    let read = |size| format!("read --size={size} --copies=1 --data={}", size * WORKING_SET);

    let tokens = run("sequencer --copies=1".into()).await?;
    let (small, large) = (run(append(SMALL, 1)).await?, run(append(LARGE, 1)).await?);
    let copied = run(append(SMALL, MANY_COPIES)).await?;
    let (small_read, large_read) = (run(read(SMALL)).await?, run(read(LARGE)).await?);

    let one_copy =
        ((copied.client - small.client) / (MANY_COPIES - 1) as f64).clamp(0.0, small.client);
    let client_token = small.client - one_copy;
    Ok(Cpu {
        sequencer_token: tokens.sequencers,
        client_token,
        client_write: line(one_copy, large.client - client_token),
        client_read: line(small_read.client, large_read.client),
        node_write: line(small.nodes, large.nodes),
        node_read: line(small_read.nodes, large_read.nodes),
    })
}

/// The straight line through the costs of a small entry and a large one, kept above zero.
fn line(small: f64, large: f64) -> CallCost {
    let [small_kib, large_kib] = [SMALL, LARGE].map(|bytes| bytes as f64 / 1024.0);
    let per_kib = ((large - small) / (large_kib - small_kib)).max(0.0);
    CallCost { each: (small - per_kib * small_kib).max(0.0), per_kib }
}

/// In a process of its own, whose CPU time is then the client's alone.
async fn bench(
    binary: &Path,
    directory: &Path,
    time: Duration,
    workload: &str,
) -> Result<CpuPerCall> {
    let [duration, warmup] = [time, time / 2].map(|time| time.as_micros().max(1));
    let flags = format!("--duration={duration}us --warmup={warmup}us --drive-size=256MiB --json");
    let line = format!("bench {workload} {flags} --dir");
    let words = line.split(' ').map(AsRef::as_ref).chain([directory.as_os_str()]);
    let ended = Machine::this(binary).command(words).stderr(Stdio::piped()).output();
    let output = ended.await.doing_to("run", binary)?;
    let failed = |why| {
        Error::Local(milonga_local::Error::Process {
            name: format!("milonga bench {workload}"),
            why,
        })
    };
    if !output.status.success() {
        return Err(failed(String::from_utf8_lossy(&output.stderr).trim().into()));
    }
    let report: CpuReport =
        serde_json::from_slice(&output.stdout).map_err(|error| failed(error.to_string()))?;
    let of = |role| {
        let servers = report.server_cpu.iter().filter(|server| server.role == role);
        servers.map(|server| server.us_per_op / 1e6).sum()
    };
    let client = report.generator_cpu_us_per_op / 1e6;
    Ok(CpuPerCall { client, nodes: of("node"), sequencers: of("sequencer") })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cost_passes_through_both_measurements_and_noise_never_makes_it_negative() {
        assert_eq!(line(3.0, 18.0), CallCost { each: 2.0, per_kib: 2.0 });
        assert_eq!(line(3.0, 2.0), CallCost { each: 3.0, per_kib: 0.0 });
    }
}
