//! What was run and where, for people.

use bytesize::ByteSize;

use super::{ClusterSetup, GivenCluster, HostInfo, LabelledLines, RunSetup};
use crate::words::{counted, seconds};
use crate::{Arrivals, ExtraConnections, PlatformKind};

/// With no warm-up, the clock still runs for about this long before the first call is counted.
const NO_WARMUP_S: f64 = 0.02;

impl HostInfo {
    pub(crate) fn describe(&self, lines: &mut LabelledLines) {
        let build = if self.debug_build { ", a debug build" } else { "" };
        lines.add("version", format!("Milonga {}{build}", self.version));
        let cpus = counted(self.cpus as u64, "CPU");
        let parts = [
            self.name.clone(),
            Some(self.cpu.as_ref().map_or(cpus.clone(), |model| format!("{cpus} ({model})"))),
            self.memory_bytes.map(|bytes| format!("{} of memory", ByteSize(bytes))),
            self.kernel.as_ref().map(|release| format!("Linux {release}")),
        ];
        lines.add("run from", list(parts));
    }
}

impl RunSetup {
    /// A search has no one rate, so that is left out.
    pub(crate) fn describe(&self, is_search: bool, lines: &mut LabelledLines) {
        self.host.describe(lines);
        match (&self.temporary, &self.given) {
            (Some(cluster), _) => cluster.describe(lines),
            (None, Some(cluster)) => cluster.describe(lines),
            (None, None) => lines.add("cluster", "given"),
        }
        let Self { load, size, streams, warmup_s, .. } = *self;
        let ExtraConnections { idle, stalled } = self.extra_connections;
        let open =
            if load.arrivals == Arrivals::Poisson { "Poisson open loop" } else { "open loop" };
        let parts = [
            Some(format!(
                "{} × {} in flight",
                counted(load.clients as u64, "client"),
                load.in_flight
            )),
            (load.ops_per_call > 1).then(|| format!("batches of {}", load.ops_per_call)),
            load.multi_threaded.then(|| "multi-threaded".into()),
            Some(match load.rate {
                _ if is_search => format!("{open}s at several rates"),
                Some(rate) => format!("{open} at {rate}/s"),
                None => "closed loop".into(),
            }),
            size.map(|size| format!("{} each", ByteSize(size as u64))),
            (streams > 0).then(|| counted(streams as u64, "stream")),
            self.tls.then(|| "over TLS".into()),
            (idle.max(stalled) > 0)
                .then(|| format!("beside {idle} idle and {stalled} stalled connections")),
            (warmup_s > NO_WARMUP_S).then(|| format!("after {} of warm-up", seconds(warmup_s))),
        ];
        lines.add("load", list(parts));
    }
}

impl ClusterSetup {
    fn describe(&self, lines: &mut LabelledLines) {
        let Self { shape, server_threads, .. } = *self;
        let nodes = format!(
            "temporary, {} of {} on drives of {}{}{}",
            counted(shape.chains as u64, "chain"),
            counted(shape.copies as u64, "node"),
            ByteSize(shape.drive_size),
            self.backing.as_ref().map(|backing| format!(" on {backing}")).unwrap_or_default(),
            if self.in_memory { " IN MEMORY" } else { "" },
        );
        let parts = [
            Some(nodes),
            (shape.drives > 1).then(|| format!("{} drives a node", shape.drives)),
            (shape.spares > 0).then(|| counted(shape.spares as u64, "spare")),
            (server_threads > 1).then(|| format!("{server_threads} threads a server")),
            Some(if self.pinned { "pinned" } else { "not pinned" }.into()),
        ];
        lines.add("cluster", list(parts));
        lines.add("testbed", &self.platform.label);
        if self.platform.testbed == PlatformKind::Ssh {
            let mut machines = Vec::from_iter(self.servers.iter().map(|server| &*server.machine));
            machines.sort();
            machines.dedup();
            lines.add("servers on", machines.join(", "));
        }
    }
}

impl GivenCluster {
    fn describe(&self, lines: &mut LabelledLines) {
        let Self { name, sequencer, nodes, chains, copies, versions } = self;
        let [nodes, chains, units] = [(nodes, "node"), (chains, "chain"), (copies, "unit")]
            .map(|(count, noun)| counted(*count as u64, noun));
        let parts = [
            Some("given".into()),
            name.as_ref().map(|name| format!("named {name}")),
            Some(format!("{chains} of {units} on {nodes}")),
            (!versions.is_empty()).then(|| format!("running Milonga {}", versions.join(" and "))),
            sequencer.as_ref().map(|address| format!("with its sequencer at {address}")),
        ];
        lines.add("cluster", list(parts));
    }
}

fn list(parts: impl IntoIterator<Item = Option<String>>) -> String {
    Vec::from_iter(parts.into_iter().flatten()).join(", ")
}
