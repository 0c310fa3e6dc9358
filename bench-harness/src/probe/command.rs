//! `milonga bench probe`.

use std::path::PathBuf;
use std::time::Duration;

use crate::command::{BenchContext, Benchmark, Printout};
use crate::report::debug_build_warning;
use crate::{Error, Result, parse};

#[derive(clap::Args)]
pub(crate) struct ProbeFlags {
    /// A directory on the disk to be measured, with 2 GiB free
    /// [default: the first of $TMPDIR, /var/tmp and . that is not a tmpfs]
    #[arg(long)]
    dir: Option<PathBuf>,
    /// How long each of about 25 measurements lasts
    #[arg(long, default_value = "1s", value_parser = parse::duration)]
    duration: Duration,
    /// Print the findings as JSON, in bytes and seconds
    #[arg(long)]
    json: bool,
}

impl Benchmark for ProbeFlags {
    async fn run(&self, context: &BenchContext) -> Result<Printout> {
        if self.duration < Duration::from_millis(10) {
            return Err(Error::Settings("--duration must be at least 10ms".into()));
        }
        let progress = |what: &str| context.note(&format!("measuring {what}"));
        let probe =
            super::run(&context.binary, self.dir.as_deref(), self.duration, progress).await?;
        let mut warnings = Vec::from_iter(debug_build_warning());
        if probe.in_memory {
            let backing = &probe.backing;
            warnings
                .push(format!("the directory is on {backing}, so no disk was measured; see --dir"));
        }
        Ok(Printout::of(self.json, &probe, probe.profile.text.trim_end().into(), warnings))
    }
}
