//! The counters of the servers and of the machine, read at both ends of an interval.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use milonga_local::{Doing, ServerProcess, ServerRole, resident_bytes};
use milonga_protocol::wire::{Address, Epoch, UnitId, UnitStatus};
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use nix::time::ClockId;
use nix::unistd::Pid;
use procfs::process::Process;
use procfs::{CurrentSI, KernelStats};
use serde::Serialize;

use crate::arithmetic::ratio;
use crate::load::all_ticks;
use crate::{Error, Result, Testbed};

/// What a measured interval cost.
#[derive(Clone, Debug, Serialize)]
pub struct Cost {
    /// Epochs that began in it. With no fault there should be none.
    pub epoch_changes: u64,
    /// Bytes of every kind that the units say they wrote to their drives.
    pub drive_bytes: u64,
    /// The part of those that compaction wrote.
    pub compaction_bytes: u64,
    /// All of them as the kernel counts them, for a temporary cluster.
    pub kernel_drive_bytes: Option<u64>,
    /// The generator's CPU time for each call.
    pub generator_cpu_us_per_op: Option<f64>,
    /// The same for each server of a temporary cluster.
    pub server_cpu: Vec<ServerCpu>,
    /// The share of this machine's CPU time that its hypervisor gave to others.
    pub steal_share: Option<f64>,
}

/// One server's CPU time.
#[derive(Clone, Debug, Serialize)]
pub struct ServerCpu {
    /// `node` or `sequencer`.
    pub role: String,
    /// Where it listened.
    pub address: Address,
    /// Its time, in user space and in the kernel, for each call of the load.
    pub us_per_op: Option<f64>,
}

/// The counters at one moment.
pub(crate) struct ClusterCounters {
    epoch: Epoch,
    units: BTreeMap<UnitId, UnitStatus>,
    servers: Vec<ServerCounters>,
    generator_cpu: Duration,
    host: HostTime,
}

impl ClusterCounters {
    pub(crate) fn take(testbed: &Testbed) -> LocalBoxFuture<'_, Result<Self>> {
        Box::pin(async move {
            let layout = testbed.layout().await?;
            let units = testbed.units(&layout).await;
            let servers = testbed.owned.iter().flat_map(|cluster| cluster.servers());
            Ok(Self {
                epoch: layout.epoch,
                units,
                servers: servers.filter_map(ServerCounters::of).collect(),
                generator_cpu: ClockId::CLOCK_PROCESS_CPUTIME_ID
                    .now()
                    .doing("read a clock")?
                    .into(),
                host: HostTime::now(),
            })
        })
    }

    /// How far a counter has risen, over all units.
    fn rise(&self, before: &Self, counter: fn(&UnitStatus) -> u64) -> u64 {
        let rise = |(id, now)| counter(now).checked_sub(counter(before.units.get(id)?));
        self.units.iter().filter_map(rise).sum()
    }

    /// The entries that the units have given to readers.
    pub(crate) fn reads_since(&self, before: &Self) -> u64 {
        self.rise(before, |unit| unit.reads)
    }

    pub(crate) fn since(&self, before: &Self, ops: u64) -> Cost {
        let per_op = |time: Duration| ratio(time.as_secs_f64() * 1e6, ops as f64);
        let servers = self.servers.iter().filter_map(|now| {
            Some((now, before.servers.iter().find(|then| then.address == now.address)?))
        });
        let nodes = servers.clone().filter(|(now, _)| now.role == ServerRole::Node);
        let kernel: Option<Vec<u64>> =
            nodes.map(|(now, then)| now.written?.checked_sub(then.written?)).collect();
        let server_cpu = servers.map(|(now, then)| ServerCpu {
            role: now.role.to_string(),
            address: now.address.clone(),
            us_per_op: per_op(now.cpu.saturating_sub(then.cpu)),
        });
        Cost {
            epoch_changes: self.epoch.0.saturating_sub(before.epoch.0),
            drive_bytes: self.rise(before, |unit| unit.written_bytes),
            compaction_bytes: self.rise(before, |unit| unit.moved_bytes),
            kernel_drive_bytes: kernel.filter(|all| !all.is_empty()).map(|all| all.iter().sum()),
            generator_cpu_us_per_op: per_op(self.generator_cpu - before.generator_cpu),
            server_cpu: server_cpu.collect(),
            steal_share: self.host.steal_since(&before.host),
        }
    }
}

/// What the kernel has charged to a server.
struct ServerCounters {
    role: ServerRole,
    address: Address,
    cpu: Duration,
    /// None on a kernel that does not account for I/O.
    written: Option<u64>,
}

impl ServerCounters {
    fn of(server: &ServerProcess) -> Option<Self> {
        let pid = server.pid().filter(|_| server.machine().is_this_machine())? as i32;
        let cpu = cpu_time(pid as u32)?;
        let io = Process::new(pid).and_then(|process| process.io()).ok();
        let (role, address) = (server.role, server.address.clone());
        Some(Self { role, address, cpu, written: io.map(|io| io.write_bytes) })
    }
}

/// The CPU time of a process of this machine.
pub(crate) fn cpu_time(pid: u32) -> Option<Duration> {
    Some(ClockId::pid_cpu_clock_id(Pid::from_raw(pid as i32)).and_then(ClockId::now).ok()?.into())
}

/// The CPU time of this process's children that have ended.
pub(crate) fn children_cpu_time() -> Result<Duration> {
    let used = getrusage(UsageWho::RUSAGE_CHILDREN).doing("read the CPU time")?;
    Ok(Duration::from_micros((used.user_time() + used.system_time()).num_microseconds() as u64))
}

/// The machine's CPU time since it booted, in ticks.
#[derive(Default)]
pub(crate) struct HostTime {
    stolen: u64,
    total: u64,
}

impl HostTime {
    pub(crate) fn now() -> Self {
        let Ok(KernelStats { total: cpu, .. }) = KernelStats::current() else {
            return Self::default();
        };
        Self { stolen: cpu.steal.unwrap_or(0), total: all_ticks(&cpu) }
    }

    /// Whether the hypervisor has taken more than this share of the CPUs since then.
    pub(crate) fn has_lost_over(&self, most: f64) -> bool {
        Self::now().steal_since(self) > Some(most)
    }

    pub(crate) fn steal_since(&self, before: &Self) -> Option<f64> {
        let stolen = self.stolen.checked_sub(before.stolen)?;
        ratio(stolen as f64, self.total.checked_sub(before.total)? as f64)
    }
}

/// The bytes of memory that the largest server with this role in a temporary cluster holds.
pub(crate) fn largest_server_bytes(testbed: &Testbed, role: ServerRole) -> Result<u64> {
    let servers = testbed.owned.iter().flat_map(|cluster| cluster.servers());
    let servers = servers.filter(|server| server.role == role);
    let largest = servers.map(ServerProcess::resident_bytes).collect::<Option<Vec<_>>>();
    let largest = largest.and_then(|sizes| sizes.into_iter().max());
    largest.ok_or_else(|| Error::Spoiled(format!("a {role}'s memory cannot be read from /proc")))
}

/// The bytes of memory that this process holds.
pub(crate) fn own_resident_bytes() -> Result<u64> {
    let bytes = resident_bytes(std::process::id());
    bytes.ok_or_else(|| Error::Spoiled("its memory cannot be read from /proc".into()))
}
