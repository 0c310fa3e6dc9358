//! The findings of the workloads on objects.

use bytesize::ByteSize;
use milonga_bench_harness::Summary;
use milonga_bench_harness::workload::objects::{
    churn, ledger, lock, open, queue, register, select, tx,
};
use milonga_bench_harness::workload::soak;

use super::{Describe, Lines, counted, grouped, millis, rounded, throughput};

fn factor(factor: Option<f64>) -> String {
    factor.map_or("unknown".into(), |factor| format!("{factor:.2}"))
}

impl Describe for tx::Details {
    fn describe(&self, summary: &Summary, lines: &mut Lines) {
        let tx::Mix { keys, distribution, partitions, cross, remote_reads, common } = self.mix;
        let kind = if distribution == tx::Distribution::Zipf { "zipf" } else { "uniform" };
        let maps = counted(partitions as u64, "map");
        let mut mix = format!("{maps} of {} {kind} keys", grouped(keys));
        if cross > 0.0 {
            let how = if remote_reads { "read and write" } else { "write" };
            mix += &format!("; {:.1}% also {how} another map", cross * 100.0);
        }
        mix.extend((common > 0.0).then(|| format!("; {:.1}% use a common map", common * 100.0)));
        let is_locking = self.protocol == tx::Protocol::TwoPhaseLocking;
        mix.extend(is_locking.then_some("; by the 2PL baseline"));
        lines.add("transactions", mix);
        let attempts = self.attempts_per_s.map(|rate| format!("{} attempts/s", rounded(rate)));
        throughput(summary, "commits", attempts, lines);
        if let Some(goodput) = self.goodput {
            let mut aborts = counted(summary.aborts, "abort");
            aborts
                .extend(self.check.needless_aborts.map(|count| format!(", {count} with no rival")));
            lines.add("goodput", format!("{:.2}%; {aborts}", goodput * 100.0));
        }
        let (noun, how) = if is_locking {
            ("owner", "applied each write once")
        } else {
            ("view", "compared with the log")
        };
        lines.add("verified", format!("{} {how}", counted(self.check.verified_views as u64, noun)));
    }
}

impl Describe for register::Details {
    fn describe(&self, summary: &Summary, lines: &mut Lines) {
        throughput(summary, "calls", Some(format!("{:.1}% reads", self.read_share * 100.0)), lines);
        lines.add("verified", "every read, against the writes that had ended");
    }
}

impl Describe for ledger::Details {
    fn describe(&self, summary: &Summary, lines: &mut Lines) {
        let bytes = ByteSize(self.payload_bytes_per_s as u64).display().si();
        throughput(summary, "adds", Some(format!("{bytes}/s")), lines);
        lines.add("verified", format!("{} read back and compared", grouped(self.verified)));
    }
}

impl Describe for lock::Details {
    fn describe(&self, summary: &Summary, lines: &mut Lines) {
        let locks = counted(self.locks as u64, "lock");
        throughput(summary, "acquires", Some(format!("of {locks}")), lines);
        lines.add("verified", "each token, against the last of its lock");
    }
}

impl Describe for queue::Work {
    fn describe(&self, summary: &Summary, lines: &mut Lines) {
        let (groups, backlog) =
            (counted(self.groups as u64, "group"), grouped(self.queue_backlog as u64));
        lines.add(
            "queue",
            format!("{groups}, a backlog of {backlog}, handlers of {:?}", self.handler),
        );
        throughput(summary, "messages", None, lines);
        lines.add("verified", "each message's turn in its group");
    }
}

impl Describe for open::Details {
    fn describe(&self, summary: &Summary, lines: &mut Lines) {
        throughput(summary, "writes", Some(format!("over {}", counted(self.keys, "key"))), lines);
        for open::Opening { history, writer, open_ms } in &self.openings {
            let end = if *writer == open::Ending::Closed { "closed" } else { "was dropped" };
            let (took, writes) = (millis(*open_ms), counted(*history, "write"));
            lines.add("opened in", format!("{took}, after {writes} a key and a writer that {end}"));
        }
        lines.add("verified", "each new view, against the writer's");
    }
}

impl Describe for select::Details {
    fn describe(&self, summary: &Summary, lines: &mut Lines) {
        let maps = format!("over {}", counted(self.objects as u64, "map"));
        throughput(summary, "writes", Some(maps), lines);
        let [all, useful] = [self.object_bytes, self.key_value_bytes].map(ByteSize);
        let entries = grouped(self.object_entries);
        lines.add("one map", format!("{all} in {entries} entries, {useful} of keys and values"));
        for (how, fetched) in [("following it", &self.following), ("opening it", &self.opening)] {
            let (bytes, ratio) = (ByteSize(fetched.bytes), factor(fetched.ratio));
            lines.add(how, format!("fetched {bytes}, or {ratio} times its entries"));
        }
        lines.add("verified", "both readers' views, against the writer's");
    }
}

impl Describe for churn::Details {
    fn describe(&self, summary: &Summary, lines: &mut Lines) {
        throughput(summary, "writes", Some(format!("over {}", counted(self.keys, "key"))), lines);
        let [written, capacity, least] =
            [self.payload_bytes, self.capacity_bytes, self.least_free_bytes.unwrap_or(0)]
                .map(ByteSize);
        let room =
            if self.was_full { "FULL at times".into() } else { format!("{least} always free") };
        lines.add("written", format!("{written} to a log of {capacity}, {room}"));
        let [all, moved] = [self.write_amplification, self.compaction_amplification].map(factor);
        lines
            .add("drive writes", format!("{all} per payload byte and copy, {moved} by compaction"));
        let course = |bytes: fn(&churn::Stretch) -> u64, growth| {
            let mebibytes = self.stretches.iter().map(|it| (bytes(it) >> 20).to_string());
            format!("{} MiB; growth {}", Vec::from_iter(mebibytes).join(" "), factor(growth))
        };
        lines.add("node memory", course(|it| it.node_rss_bytes, self.node_rss_growth));
        lines.add("host memory", course(|it| it.host_rss_bytes, self.host_rss_growth));
        lines.add("verified", "new views of the busy map and the idle one, against the writers'");
    }
}

impl Describe for soak::Details {
    fn describe(&self, summary: &Summary, lines: &mut Lines) {
        throughput(summary, "appends", None, lines);
        let Self { kills, stops, pauses, seed, failed_commits, .. } = self;
        lines.add(
            "faults",
            format!("{kills} kills, {stops} stops and {pauses} pauses, by seed {seed}"),
        );
        lines.add(
            "verified",
            format!(
                "{} reads of acknowledged entries; none lost or doubled",
                grouped(self.verified)
            ),
        );
        lines.add(
            "transactions",
            format!("{} in every new view; {failed_commits} failed", grouped(self.commits)),
        );
        for soak::Memory { process, peak_bytes, .. } in &self.memory {
            let peaks = peak_bytes.map(|bytes| ByteSize(bytes).to_string()).join(", ");
            lines.add("memory", format!("{process}, at most, in each quarter: {peaks}"));
        }
    }
}
