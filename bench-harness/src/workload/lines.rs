//! `milonga log append --lines` on a file, from the command's start to its exit.

use std::fs::{self, File};
use std::io::Write;
use std::process::Stdio;
use std::time::{Instant, SystemTime, UNIX_EPOCH};

use milonga_local::{Doing, Machine, ScratchDir};
use serde_json::json;

use super::entries::room_for;
use crate::arithmetic::ratio;
use crate::command::{BenchContext, StandaloneWorkload, TemporaryFlags};
use crate::load::{CpuCounters, CpuUse};
use crate::meter::{ClusterCounters, children_cpu_time};
use crate::report::Interval;
use crate::{BenchReport, Error, GeneratorSummary, Load, Result, Summary};

/// The bytes of a line, without its end.
const LINE: usize = 100;

#[derive(clap::Args)]
pub(crate) struct LinesWorkload {
    /// Lines of 100 bytes in the file
    #[arg(long, value_name = "N", default_value_t = 2_000_000)]
    #[arg(value_parser = clap::value_parser!(u64).range(1..=20_000_000))]
    lines: u64,
}

impl StandaloneWorkload for LinesWorkload {
    async fn run(&self, context: &BenchContext, temporary: &TemporaryFlags) -> Result<BenchReport> {
        if !temporary.is_local()? {
            return Err(Error::Settings("this workload runs only on the local testbed".into()));
        }
        let mut testbed = temporary.start(context, room_for(self.lines * 2 * LINE as u64)).await?;
        let (scratch, mut text) = (ScratchDir::on_disk().await?, Vec::new());
        (0..self.lines).try_for_each(|nth| writeln!(text, "{nth:0LINE$}")).doing("make lines")?;
        let path = scratch.path().join("lines");
        let input = fs::write(&path, &text).and_then(|()| File::open(&path));
        // Writing it back later would take the disk from the run.
        let input =
            input.and_then(|file| file.sync_all().map(|()| file)).doing_to("write", &path)?;

        let cluster_file = testbed.own()?.cluster_file_path();
        let words = ["log", "append", "--lines", "--cluster"].map(AsRef::as_ref);
        let mut command = Machine::this(&context.binary)
            .command(words.into_iter().chain([cluster_file.as_os_str()]));
        command.stdin(input).stdout(Stdio::null()).stderr(Stdio::piped());
        let (before, spent) = (ClusterCounters::take(&testbed).await?, children_cpu_time()?);
        let started_at = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        let (host, start) = (CpuCounters::now(), Instant::now());
        let child = command.spawn().doing_to("run", &context.binary)?;
        let ended = child.wait_with_output().await.doing_to("run", &context.binary)?;
        let duration_s = start.elapsed().as_secs_f64();
        let host_busy = CpuCounters::now().since(&host).host_busy;
        let cpu_s = children_cpu_time()?.saturating_sub(spent).as_secs_f64();
        let after = ClusterCounters::take(&testbed).await?;
        if !ended.status.success() {
            let why = String::from_utf8_lossy(&ended.stderr);
            return Err(Error::Spoiled(format!("`log append` failed: {}", why.trim())));
        }

        let mut reader = testbed.endpoint.client().await?.read_log(None);
        for line in text.chunks(LINE + 1).map(|line| Some(&line[..LINE])).chain([None]) {
            if reader.next().await?.as_ref().map(|entry| &entry.payload[..]) != line {
                return Err(Error::Violation("the log is not the lines, in their order".into()));
            }
        }

        let (ops, cpu_use) = (self.lines, CpuUse { cpu_s, thread_busy: None, host_busy });
        let summary = Summary {
            ops,
            ops_per_s: ops as f64 / duration_s,
            duration_s,
            started_at_s: started_at.as_secs_f64(),
            generators: vec![GeneratorSummary { host: "local".into(), clients: 1, ops, cpu_use }],
            ..Summary::default()
        };
        let mut cost = after.since(&before, ops);
        cost.generator_cpu_us_per_op = ratio(cpu_s * 1e6, ops as f64);
        let interval = Interval { cost: Some(cost), ..Interval::new(Load::closed(1, 1), summary) };
        let mut report = BenchReport::new("lines", &testbed, interval, Some(LINE), 0);
        report.add_fields(json!({ "verified": ops }));
        report.add_throughput("lines", None);
        report.add_read_back(ops);
        Ok(report)
    }
}
