//! A probe's findings, as a profile's file.

use super::echo::{CONNECTIONS, Loop, SMALL};
use crate::HostInfo;
use crate::profile::{CallCost, Cpu, DriveProfile, HostCosts, NetworkProfile};

pub(super) fn profile(
    host: &HostInfo,
    memory: u64,
    drive: &DriveProfile,
    network: &NetworkProfile,
    cpu: &Cpu,
    loops: &[Loop],
) -> String {
    let HostInfo { cpus, version, .. } = host;
    let build = if host.debug_build { "a debug build of milonga" } else { "milonga" };
    let time = |seconds: f64| format!("\"{:.3} us\"", seconds * 1e6);
    let rate = |bytes: f64| format!("\"{:.1} MB/s\"", bytes / 1e6);
    let cost =
        |it: CallCost| format!("{{ each = {}, per_kib = {} }}", time(it.each), time(it.per_kib));
    let host = |table: &str, costs: Option<HostCosts>| {
        let HostCosts { write, playback, read } = costs?;
        let costs = [("write", write), ("playback", playback), ("read", read)].into_iter();
        let measured = costs.filter(|it| it.0 != "read" || it.1 != CallCost::default());
        let lines = measured.map(|(key, it)| format!("{key} = {}\n", cost(it)));
        Some(format!("\n[cpu.{table}]\n{}", String::from_iter(lines)))
    };
    let hosts = [host("transactions", cpu.transactions), host("gateway", cpu.gateway)];
    let hosts = String::from_iter(hosts.into_iter().flatten());
    let loops = loops.iter().map(|Loop { name, round_trip_us, requests_per_s, cpu_us_per_request }| {
        format!(
            "# {name:<12}{cpu_us_per_request:6.2} us of CPU each, {requests_per_s:7.0} a second; \
             alone, {round_trip_us:.1} us there and back\n"
        )
    });
    let loops = String::from_iter(loops);
    format!(
        r#"# Measured by `bench probe` of {build} {version}.
description = "This machine"
# Every role shares its cores and its drive. For a cluster of such machines, remove this line and
# write in their number, their racks and their network.
one_machine = true

[storage]
machines = 2
racks = 1
drives = 1
cores = {cpus}
memory = "{} MiB"

[clients]
machines = 1
cores = {cpus}

# Through a file. Add `endurance` from the drive's data sheet, in TBW or DWPD.
[drive]
capacity = "{:.0} MB"
write_bandwidth = {}
read_bandwidth = {}
read_iops = {:.0}
write_latency = {}
write_latency_p99 = {}
read_latency = {}

# Loopback, and no real link. Echoes of {SMALL} bytes on {CONNECTIONS} connections, by each loop:
{loops}[network]
link = {}
between_racks = {}
round_trip = {}

[cpu]
sequencer_token = {}
client_token = {}
client_checksum = {}
client_write = {}
client_read = {}
node_write = {}
node_read = {}
{hosts}"#,
        memory >> 20,
        drive.capacity / 1e6,
        rate(drive.write_bandwidth),
        rate(drive.read_bandwidth),
        drive.read_iops.ceil(),
        time(drive.write_latency),
        time(drive.write_latency_p99.unwrap_or(drive.write_latency)),
        time(drive.read_latency),
        rate(network.link),
        rate(network.between_racks),
        time(network.round_trip),
        time(cpu.sequencer_token),
        time(cpu.client_token),
        time(cpu.client_checksum),
        cost(cpu.client_write),
        cost(cpu.client_read),
        cost(cpu.node_write),
        cost(cpu.node_read),
    )
}
