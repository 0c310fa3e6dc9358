//! `milonga bench probe`.

use std::path::PathBuf;
use std::time::Duration;

use milonga_bench_harness::probe;

use crate::error::Error;
use crate::{dev, output, parse};

#[derive(clap::Args)]
#[group(id = "Probe")]
pub(crate) struct Args {
    /// A directory on the disk to be measured, with 1 GiB free
    /// [default: the first of $TMPDIR, /var/tmp and . that is not a tmpfs]
    #[arg(long)]
    dir: Option<PathBuf>,
    /// How long each of about 14 measurements lasts
    #[arg(long, default_value = "1s", value_parser = parse::duration)]
    duration: Duration,
    /// Print the findings as JSON, in bytes and seconds
    #[arg(long)]
    json: bool,
}

impl Args {
    pub(crate) async fn run(&self) -> Result<(), Error> {
        if self.duration < Duration::from_millis(10) {
            return Err(Error::usage("--duration must be at least 10ms"));
        }
        let binary = dev::local_options()?.binary;
        let progress = |what: &str| output::note(format_args!("measuring {what}"));
        let probe = probe::run(&binary, self.dir.as_deref(), self.duration, progress).await?;
        if probe.host.debug_build {
            output::note("warning: this is a debug build; measure with `cargo run --release`");
        }
        if probe.in_memory {
            output::note(format_args!(
                "warning: the directory is on {}, so no disk was measured; see --dir",
                probe.backing
            ));
        }
        match self.json {
            true => output::json(&probe),
            false => output::line(probe.profile.text.trim_end()),
        }
    }
}
