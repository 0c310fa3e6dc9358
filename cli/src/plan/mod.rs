//! `milonga plan`.

mod text;

use std::path::PathBuf;
use std::time::Duration;

use milonga_bench_harness::Profile;
use milonga_bench_harness::capacity::{self, CallRates, Requirements};

use crate::error::Error;
use crate::{output, parse};

#[derive(clap::Args)]
#[command(after_help = "With a rate, it finds the fewest machines that carry it after a node is \
                        lost. With none, it gives the ceiling of the profile's machines. The exit \
                        status is 0 whenever there is a plan to show, with problems or not.")]
pub(crate) struct Args {
    /// The hardware: tango-2013, nvme-25gbe, nvme-100gbe, or a file such as `bench probe` prints
    #[arg(long, value_name = "NAME|FILE")]
    profile: PathBuf,
    /// Plan for drives and links that are this many times slower, as on --testbed netns
    #[arg(long, value_name = "N")]
    scale: Option<f64>,
    /// Print the profile, with each figure's source, to start one of your own from
    #[arg(long, conflicts_with_all = ["WorkloadFlags", "MachineFlags", "json", "scale"])]
    print_profile: bool,
    /// Print the plan as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    workload: WorkloadFlags,
    #[command(flatten)]
    machines: MachineFlags,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Workload")]
struct WorkloadFlags {
    /// Appends a second, as in 250000, 250k or 1.5M
    #[arg(long, visible_alias = "rate", value_name = "RATE", default_value = "0")]
    #[arg(value_parser = rate)]
    appends: f64,
    /// Reads of one entry a second, by all readers together
    #[arg(long, value_name = "RATE", default_value = "0", value_parser = rate)]
    reads: f64,
    /// The size of an entry
    #[arg(long, default_value = "4KiB", value_parser = parse::size)]
    size: u64,
    /// The copies of each entry
    #[arg(long, value_name = "N", default_value_t = 2)]
    copies: usize,
    /// How long an entry is kept before it is trimmed, as in 12h or 7d
    #[arg(long, value_name = "DURATION", value_parser = parse::duration)]
    retention: Option<Duration>,
    /// How old the entries that are read can be [default: the retention]
    #[arg(long, value_name = "DURATION", value_parser = parse::duration)]
    read_window: Option<Duration>,
    /// The latency target, as in 'p99<2ms'
    #[arg(long, value_name = "TARGET", value_parser = target)]
    slo: Option<Duration>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Machines")]
struct MachineFlags {
    /// Storage machines [default: as many as are needed]
    #[arg(long, value_name = "N")]
    nodes: Option<usize>,
    /// Client machines [default: as many as are needed]
    #[arg(long, value_name = "N")]
    clients: Option<usize>,
    /// The most of any resource that may be used once a node is lost
    #[arg(long, value_name = "PERCENT", default_value = "80%", value_parser = percent)]
    max_use: f64,
}

pub(crate) fn run(args: Args) -> Result<(), Error> {
    let mut profile = Profile::load(&args.profile)?;
    if args.print_profile {
        return output::line(profile.text.trim_end());
    }
    if let Some(scale) = args.scale {
        profile = profile.slowed(scale)?;
        profile.name += &format!(" at 1/{scale} speed");
    }
    let WorkloadFlags { appends, reads, size, copies, retention, read_window, slo } = args.workload;
    let MachineFlags { nodes, clients, max_use } = args.machines;
    let mix = CallRates { appends, reads, size: size.try_into().unwrap_or(usize::MAX) };
    let wanted =
        Requirements { mix, copies, retention, read_window, p99: slo, max_use, nodes, clients };
    let plan = capacity::plan(&profile, &wanted)?;
    match args.json {
        true => output::json(&plan),
        false => output::line(text::render(&profile, &wanted, &plan)),
    }
}

fn rate(text: &str) -> Result<f64, String> {
    let text = text.trim().trim_end_matches("/s");
    let multiple = |(suffix, factor)| Some((text.strip_suffix(suffix)?, factor));
    let found = [("k", 1e3), ("K", 1e3), ("M", 1e6)].into_iter().find_map(multiple);
    let (number, factor) = found.unwrap_or((text, 1.0));
    let number = number.trim().parse::<f64>();
    number.map(|it| it * factor).map_err(|_| "write a number, as in 250000, 250k or 1.5M".into())
}

fn target(text: &str) -> Result<Duration, String> {
    match text.split_once('<') {
        Some((percentile, time)) if percentile.trim().eq_ignore_ascii_case("p99") => {
            parse::duration(time.trim_start_matches('=').trim())
        }
        _ => Err("the model gives the 99th percentile, so write it as in 'p99<2ms'".into()),
    }
}

fn percent(text: &str) -> Result<f64, String> {
    let number = text.trim().strip_suffix('%').and_then(|number| number.trim().parse::<f64>().ok());
    number.map(|number| number / 100.0).ok_or_else(|| "write a percentage, as in 80%".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rates_and_targets_are_read_as_people_write_them() {
        assert_eq!(["250000", "250k", "0.25M/s", "2.5e5"].map(rate), [const { Ok(250_000.0) }; 4]);
        assert!(["", "1,000", "1m", "fast"].map(rate).iter().all(Result::is_err));
        assert_eq!(target("P99 < 2ms"), Ok(Duration::from_millis(2)));
        assert!(target("p50<2ms").is_err() && percent("0.8").is_err());
    }
}
