//! `milonga plan`.

mod text;

use std::path::PathBuf;
use std::time::Duration;

use milonga_bench_harness::Profile;
use milonga_bench_harness::capacity::{self, Basis, CallRates, Failure, Mix, Requirements};

use crate::error::Error;
use crate::{output, parse};

#[derive(clap::Args)]
#[command(after_help = "With a rate, it finds the fewest machines that carry it after a failure. \
                        With none, it gives the ceiling of the profile's machines, or the sweep's. \
                        The exit status is 0 whenever there is a plan to show, with problems or \
                        not.")]
pub(crate) struct Args {
    /// The hardware: tango-2013, nvme-25gbe, nvme-100gbe, or a file such as `bench probe` prints
    #[arg(long, value_name = "NAME|FILE", required_unless_present = "from")]
    profile: Option<PathBuf>,
    /// Fit the model to a run that `bench --sweep --out` saved, whose settings become the defaults
    #[arg(long, value_name = "RUN", conflicts_with_all = ["scale", "print_profile"])]
    from: Option<PathBuf>,
    /// Plan for drives and links that are this many times slower, as on --testbed netns
    #[arg(long, value_name = "N")]
    scale: Option<f64>,
    /// Print the profile, with each figure's source, to start one of your own from
    #[arg(long, conflicts_with_all = ["WorkloadFlags", "ObjectFlags", "MachineFlags", "json", "scale"])]
    print_profile: bool,
    /// Print the plan as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    workload: WorkloadFlags,
    #[command(flatten)]
    objects: ObjectFlags,
    #[command(flatten)]
    machines: MachineFlags,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Workload")]
struct WorkloadFlags {
    /// Entries appended a second, as in 250000, 250k or 1.5M
    #[arg(long, visible_alias = "rate", value_name = "RATE", default_value = "0")]
    #[arg(value_parser = rate)]
    appends: f64,
    /// Reads of one entry a second, by all readers together
    #[arg(long, value_name = "RATE", default_value = "0", value_parser = rate)]
    reads: f64,
    /// The size of an entry [default: 4KiB]
    #[arg(long, value_parser = parse::size)]
    size: Option<u64>,
    /// The entries that each call appends [default: 1]
    #[arg(long, value_name = "N")]
    batch: Option<usize>,
    /// The copies of each entry [default: 2]
    #[arg(long, value_name = "N")]
    copies: Option<usize>,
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
#[command(next_help_heading = "Objects")]
struct ObjectFlags {
    /// Commits a second, each of which reads three keys of a map and writes three
    #[arg(long, value_name = "RATE", default_value = "0", value_parser = rate)]
    transactions: f64,
    /// The keys that they choose from [default: 100k]
    #[arg(long, value_name = "N", value_parser = rate)]
    keys: Option<f64>,
    /// The processes that host each map, and share its transactions [default: 1]
    #[arg(long, value_name = "N")]
    views: Option<usize>,
    /// Writes a second by ZooKeeper's clients
    #[arg(long, value_name = "RATE", default_value = "0", value_parser = rate)]
    zk_writes: f64,
    /// Their reads a second
    #[arg(long, value_name = "RATE", default_value = "0", value_parser = rate)]
    zk_reads: f64,
    /// The znodes in their namespace [default: 100k]
    #[arg(long, value_name = "N", value_parser = rate)]
    znodes: Option<f64>,
    /// The size of a map's value, or of a znode's data [default: 100]
    #[arg(long, value_name = "SIZE", value_parser = parse::size)]
    value_size: Option<u64>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Machines")]
struct MachineFlags {
    /// What the cluster must outlast [default: a rack, if the profile has several]
    #[arg(long, value_name = "FAILURE", ignore_case = true)]
    survive: Option<Failure>,
    /// Storage machines, spares included [default: as many as are needed]
    #[arg(long, value_name = "N")]
    nodes: Option<usize>,
    /// How many of those stand empty [default: none, unless the rebuild needs their room]
    #[arg(long, value_name = "N")]
    spares: Option<usize>,
    /// Client machines [default: as many as are needed]
    #[arg(long, value_name = "N")]
    clients: Option<usize>,
    /// ZooKeeper gateways [default: as many as are needed]
    #[arg(long, value_name = "N")]
    gateways: Option<usize>,
    /// The most of any resource that may be used after the failure
    #[arg(long, value_name = "PERCENT", default_value = "80%", value_parser = percent)]
    max_use: f64,
}

pub(crate) fn run(args: Args) -> Result<(), Error> {
    let profile = args.profile.as_ref().map(Profile::load).transpose()?;
    let basis = match (&args.from, profile) {
        (Some(run), profile) => Basis::from_sweep(run, profile)?,
        (None, Some(profile)) if args.print_profile => {
            return output::line(profile.text.trim_end());
        }
        (None, Some(profile)) => profile.at_scale(args.scale.unwrap_or(1.0))?.into(),
        (None, None) => unreachable!("one of them is required"),
    };
    let wanted = args.requirements(basis.requirements())?;
    let plan = capacity::plan(&basis, &wanted)?;
    match args.json {
        true => output::json(&plan),
        false => output::line(text::render(basis.profile(), &wanted, &plan)),
    }
}

impl Args {
    fn requirements(&self, usual: Requirements) -> Result<Requirements, Error> {
        let WorkloadFlags { appends, reads, size, batch, copies, retention, read_window, slo } =
            self.workload;
        let ObjectFlags { transactions, keys, views, zk_writes, zk_reads, znodes, value_size } =
            self.objects;
        let MachineFlags { survive, nodes, spares, clients, gateways, max_use } = self.machines;
        if size.is_some() && appends + reads == 0.0 && transactions + zk_writes + zk_reads > 0.0 {
            let why = "--size is that of --appends and --reads; for objects, give --value-size";
            return Err(milonga_bench_harness::Error::Settings(why.into()).into());
        }
        let length = |bytes: u64| bytes.try_into().unwrap_or(usize::MAX);
        let log = CallRates { appends, reads, size: size.map_or(usual.mix.log.size, length) };
        Ok(Requirements {
            mix: Mix { log, transactions, zk_writes, zk_reads },
            batch: batch.unwrap_or(usual.batch),
            copies: copies.unwrap_or(usual.copies),
            value_size: value_size.map_or(usual.value_size, length),
            keys: keys.unwrap_or(usual.keys),
            znodes: znodes.unwrap_or(usual.znodes),
            views: views.unwrap_or(usual.views),
            retention,
            read_window,
            p99: slo,
            survive,
            max_use,
            nodes,
            spares,
            clients,
            gateways,
        })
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
