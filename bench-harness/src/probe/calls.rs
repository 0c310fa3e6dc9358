//! What each kind of call costs each role, from the CPU time of small clusters at full load.
//!
//! No appends here have two copies or entries of 4 KiB. So a plan for that, the usual case, is a
//! prediction and not a figure read back.

use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use milonga_local::{Doing, Machine};
use serde::Deserialize;

use crate::profile::{CallCost, Cpu, HostCosts};
use crate::{Error, Result};

/// The sizes of entries, and of objects' values, that are measured.
const ENTRIES: [usize; 2] = [128, 8192];
pub(super) const VALUES: [usize; 2] = [100, 1024];
/// Copies, or views.
const MANY: usize = 3;
/// The keys of a map, which is then too large for a processor's cache.
const KEYS: f64 = 100_000.0;
const SMALL_DRIVES: &str = "--drive-size=256MiB";
const TX_LOAD: &str = "--in-flight=256 --drive-size=512MiB";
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
#[derive(Clone, Copy)]
struct CpuPerCall {
    client: f64,
    nodes: f64,
    sequencers: f64,
}

pub(super) async fn measure(binary: &Path, directory: &Path, each: Duration) -> Result<Cpu> {
    let run = async |workload: String| bench(binary, directory, each, &workload).await;
    let both = async |sizes: [usize; 2], workload: &dyn Fn(usize) -> String| {
        Ok::<_, Error>([run(workload(sizes[0])).await?, run(workload(sizes[1])).await?])
    };
    let append = |size, copies| format!("append --size={size} --copies={copies} {SMALL_DRIVES}");
    let read = |size: usize| {
        format!("read --size={size} --copies=1 --data={} {SMALL_DRIVES}", size * WORKING_SET)
    };
    // A short probe has no time to fill a large map.
    let keys = (KEYS * each.as_secs_f64().min(1.0)) as usize;
    let tx = |size, views| format!("tx --size={size} --keys={keys} --views={views} {TX_LOAD}");

    let tokens = run(format!("sequencer --copies=1 {SMALL_DRIVES}")).await?;
    let single = both(ENTRIES, &|size| append(size, 1)).await?;
    let copied = both(ENTRIES, &|size| append(size, MANY)).await?;
    let reads = both(ENTRIES, &read).await?;
    let (alone, watched) =
        (both(VALUES, &|size| tx(size, 1)).await?, both(VALUES, &|size| tx(size, MANY)).await?);

    let (client_write, playback) = (each_more(&single, &copied), each_more(&alone, &watched));
    let once = line(ENTRIES, [0, 1].map(|nth| single[nth].client - client_write[nth]));
    let mean_copy = |nth: usize| (single[nth].nodes + copied[nth].nodes) / (1 + MANY) as f64;
    Ok(Cpu {
        sequencer_token: tokens.sequencers,
        client_token: once.each,
        client_checksum: once.per_kib,
        client_write: line(ENTRIES, client_write),
        client_read: line(ENTRIES, reads.map(|it| it.client)),
        node_write: line(ENTRIES, [0, 1].map(mean_copy)),
        node_read: line(ENTRIES, reads.map(|it| it.nodes)),
        transactions: Some(HostCosts {
            write: line(VALUES, alone.map(|it| it.client)),
            playback: line(VALUES, playback),
            read: CallCost::default(),
        }),
        gateway: Some(super::gateway::measure(binary, directory, each).await?),
    })
}

/// What each copy, or each view, adds to the client's cost with one.
fn each_more(one: &[CpuPerCall; 2], many: &[CpuPerCall; 2]) -> [f64; 2] {
    [0, 1].map(|nth| {
        ((many[nth].client - one[nth].client) / (MANY - 1) as f64).clamp(0.0, one[nth].client)
    })
}

/// The straight line through the costs of a small size and a large one, kept above zero.
pub(super) fn line(sizes: [usize; 2], [small, large]: [f64; 2]) -> CallCost {
    let [small_kib, large_kib] = sizes.map(|bytes| bytes as f64 / 1024.0);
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
    let flags = format!("--duration={duration}us --warmup={warmup}us --json");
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
        assert_eq!(line([512, 8192], [3.0, 18.0]), CallCost { each: 2.0, per_kib: 2.0 });
        assert_eq!(line([512, 8192], [3.0, 2.0]), CallCost { each: 3.0, per_kib: 0.0 });
    }
}
