//! `milonga bench soak`.

use std::time::Duration;

use bytesize::GIB;
use milonga_bench_harness::workload::soak;
use milonga_bench_harness::{Load, Report};

use super::flags::{LoadFlags, TemporaryFlags, positive_duration};
use super::print::PrintFlags;
use crate::error::Error;
use crate::{output, parse};

#[derive(clap::Args)]
pub(super) struct Args {
    /// How long to go on
    #[arg(long, default_value = "30min", value_parser = positive_duration)]
    duration: Duration,
    /// Appends a second
    #[arg(long, value_name = "N", default_value_t = 2000.0)]
    rate: f64,
    /// The size of an entry
    #[arg(long, default_value = "1KiB", value_parser = parse::size)]
    size: u64,
    /// It chooses the faults
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    #[command(flatten)]
    temporary: TemporaryFlags,
    #[command(flatten)]
    pub(super) print: PrintFlags,
}

impl Args {
    pub(super) async fn run(&self) -> Result<Report<soak::Details>, Error> {
        let load = Load { rate: Some(self.rate), ..LoadFlags::default().resolve(1, 512)? };
        load.validate()?;
        let mut options = self.temporary.options(GIB)?;
        (options.shape.spares, options.rebuild_delay) = (1, Some(Duration::from_secs(1)));
        let mut testbed = self.temporary.start(options).await?;
        output::note(format_args!(
            "disturbing a server every few seconds, for {}",
            humantime::format_duration(self.duration)
        ));
        let size = self.size.try_into().unwrap_or(usize::MAX);
        Ok(soak::run(
            &mut testbed,
            &soak::Plan { load, size, duration: self.duration, seed: self.seed },
        )
        .await?)
    }
}
