//! `milonga bench peers`: Milonga and other systems on the same work, in turns.
//!
//! - Each side has the same choice of calls in flight, and a store acknowledges a write once two
//!   copies are durable.
//! - A peer's servers listen on loopback alone, and never outlive this process.
//! - A peer that cannot be measured is reported with the reason, and so is a run that fails.

mod catalog;
#[cfg(feature = "peers")]
mod clients;
mod floor;
mod processes;
mod programs;
mod report;
mod rows;
mod text;

use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::builder::{PossibleValue, PossibleValuesParser};
use milonga_local::{Doing, ScratchDir};
use milonga_server::reactor::Backing;
use tokio::time::timeout;

use self::catalog::PeerSystem;
use self::processes::RunProcesses;
use self::report::{PeerReport, PeerStatus, RowReport, RunFigures, SideReport};
use self::rows::{Contender, PeerRow, ROWS};
use crate::command::{BenchContext, Benchmark, Conclusion, Printout};
use crate::load::on_own_thread;
use crate::report::debug_build_warning;
use crate::{Error, HostInfo, Load, Result, Timing, parse};

/// A run whose CPU was stolen is made this many times at most.
const ATTEMPTS: usize = 4;
/// How long a run has beyond its load, to start, to store its data and to end.
const PATIENCE: Duration = Duration::from_secs(600);

#[derive(clap::Args)]
#[command(after_help = "The peers are Valkey, NATS JetStream, etcd, ZooKeeper, Redis and fio, as \
                        found on the PATH. The first four need a build with `--features peers`. \
                        One that is missing is reported, with how to install it.")]
pub(crate) struct PeersFlags {
    /// The comparisons to make [default: all]
    #[arg(value_name = "ROW", value_parser = row_names())]
    rows: Vec<String>,
    /// A directory on the disk to be measured, with 10 GiB free
    /// [default: the first of $TMPDIR, /var/tmp and . that is not a tmpfs]
    #[arg(long)]
    dir: Option<PathBuf>,
    /// Runs of each side, in turns
    #[arg(long, value_name = "N", default_value_t = 3)]
    #[arg(value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    #[command(flatten)]
    timing: Timing,
    /// How long ZooKeeper is loaded before its first run, for its compiler
    #[arg(long, value_name = "DURATION", default_value = "90s", value_parser = parse::duration)]
    jvm_warmup: Duration,
    /// Calls that each side has in flight, in rows that have several; it is rounded up to a
    /// multiple of the side's connections [default: the side's best of the row's choices]
    #[arg(long, value_name = "N")]
    in_flight: Option<usize>,
    /// The working set of the rows of random reads, and the data of rebuild
    #[arg(long, value_name = "SIZE", default_value = "1GiB", value_parser = parse::size)]
    data: u64,
    /// The znodes of zk-memory
    #[arg(long, value_name = "N", default_value_t = 1_000_000)]
    znodes: usize,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
}

fn row_names() -> PossibleValuesParser {
    ROWS.iter().map(|row| PossibleValue::new(row.name).help(row.work)).into()
}

impl Benchmark for PeersFlags {
    async fn run(&self, context: &BenchContext) -> Result<Printout> {
        if self.timing.duration < Duration::from_millis(10) {
            return Err(Error::Settings("--duration must be at least 10ms".into()));
        }
        Load::closed(1, self.in_flight.unwrap_or(1)).validate()?;
        let report = compare(self, context).await?;
        let conclusion = report.failures().map_or(Conclusion::Done, Conclusion::Failed);
        let (text, warnings) = (text::render(&report), report.warnings.clone());
        Ok(Printout { conclusion, ..Printout::of(self.json, &report, text, warnings) })
    }
}

async fn compare(flags: &PeersFlags, context: &BenchContext) -> Result<PeerReport> {
    let is_chosen = |name| flags.rows.is_empty() || flags.rows.iter().any(|row| row == name);
    let chosen = Vec::from_iter(ROWS.iter().filter(|row| is_chosen(row.name)));
    let scratch = match &flags.dir {
        Some(parent) => ScratchDir::under(parent).await?,
        None => ScratchDir::on_disk().await?,
    };
    let peers = find_peers(&chosen, scratch.path()).await?;
    let mut runner = RowRunner {
        flags,
        context,
        directory: scratch.path(),
        #[cfg(feature = "peers")]
        ensemble: None,
    };
    let mut rows = Vec::new();
    for row in &chosen {
        rows.push(runner.row(row, &peers).await);
    }
    let (host, backing) = (HostInfo::current(), Backing::of(scratch.path()));
    let warnings = [
        debug_build_warning(),
        backing.is_volatile().then(|| "the files were in memory, so nothing was durable".into()),
    ];
    Ok(PeerReport {
        rows,
        peers,
        rounds: flags.rounds,
        duration_s: flags.timing.duration.as_secs_f64(),
        backing: backing.to_string(),
        host,
        warnings: warnings.into_iter().flatten().collect(),
    })
}

async fn find_peers(rows: &[&PeerRow], directory: &Path) -> Result<Vec<PeerStatus>> {
    let (processes, mut peers) = (RunProcesses::under(directory).await?, Vec::<PeerStatus>::new());
    for system in rows.iter().flat_map(|row| row.against).filter_map(|it| PeerSystem::of(*it)) {
        let PeerSystem { name, guarantee, .. } = *system;
        if peers.iter().all(|peer| peer.name != name) {
            let found = system.version(&processes).await;
            let (version, not_measured) = (found.clone().ok(), found.err());
            peers.push(PeerStatus { name, version, not_measured, guarantee });
        }
    }
    Ok(peers)
}

struct RowRunner<'a> {
    flags: &'a PeersFlags,
    context: &'a BenchContext,
    directory: &'a Path,
    /// Every other side gets new servers for each run, so that none inherits a backlog.
    #[cfg(feature = "peers")]
    ensemble: Option<clients::Ensemble>,
}

impl RowRunner<'_> {
    async fn row(&mut self, row: &PeerRow, peers: &[PeerStatus]) -> RowReport {
        let PeerRow { name, work, criterion, milonga, against, .. } = *row;
        let contenders = [&[milonga], against].concat();
        let side = |name: String| SideReport { name, ..SideReport::default() };
        let mut sides = vec![side("Milonga".into())];
        sides.extend(against.iter().map(|contender| side(name_of(*contender))));
        for (side, contender) in sides.iter_mut().zip(&contenders) {
            side.in_flight = self.choices(row, *contender)[0];
        }

        let is_missing = |side: &SideReport| {
            peers.iter().any(|peer| peer.name == side.name && peer.version.is_none())
        };
        let rounds = if sides[1..].iter().all(is_missing) { 0 } else { self.flags.rounds };
        for round in 1..=rounds {
            for (nth, &contender) in contenders.iter().enumerate() {
                let (earlier, [side, ..]) = sides.split_at_mut(nth) else { break };
                if side.error.is_some() || is_missing(side) {
                    continue;
                }
                if let Contender::Sum(_, times) = contender {
                    side.runs.extend(sum_of_medians(times, &earlier[1..], side.runs.len()));
                    continue;
                }
                if round == 1 {
                    side.in_flight = self.best_in_flight(row, contender, &side.name).await;
                }
                self.context.note(&format!("{name}, round {round} of {rounds}: {}", side.name));
                match self.turn(row, contender, side.in_flight).await {
                    Ok(figures) => side.runs.push(figures),
                    Err(error) => side.error = Some(error.to_string()),
                }
            }
        }
        report::sum_up(&mut sides, criterion);
        RowReport { name, work, criterion, in_flight: sides[0].in_flight, sides }
    }

    /// The numbers in flight that a side may have.
    fn choices(&self, row: &PeerRow, side: Contender) -> Vec<usize> {
        match (side, row.in_flight, self.flags.in_flight) {
            (Contender::Alone(_) | Contender::Once(_), ..) | (_, [1], _) => vec![1],
            (_, _, Some(given)) => vec![given],
            (_, own, None) => own.to_vec(),
        }
    }

    /// The choice with the highest rate. These runs are not reported, since the best of several is
    /// partly luck. A choice that a side cannot bear is passed over.
    async fn best_in_flight(&mut self, row: &PeerRow, side: Contender, name: &str) -> usize {
        let choices = self.choices(row, side);
        let mut best = (None, choices[0]);
        for &in_flight in choices.iter().filter(|_| choices.len() > 1) {
            self.context.note(&format!("{}, trying {in_flight} in flight: {name}", row.name));
            let rate = self.turn(row, side, in_flight).await.ok().and_then(|run| run.ops_per_s);
            if rate > best.0 {
                best = (rate, in_flight);
            }
        }
        best.1
    }

    /// Runs one side, and again if the hypervisor took its CPU.
    async fn turn(&mut self, row: &PeerRow, side: Contender, calls: usize) -> Result<RunFigures> {
        let PeersFlags { timing, jvm_warmup, .. } = *self.flags;
        let loaded = timing.warmup.saturating_add(timing.duration).saturating_add(jvm_warmup);
        let patience = PATIENCE.saturating_add(loaded);
        let mut figures = RunFigures::default();
        for _ in 0..ATTEMPTS {
            let ended = timeout(patience, self.measure(side, row.connections, calls)).await;
            figures = ended.map_err(|_| Error::Spoiled(format!("it hung for {patience:?}")))??;
            if figures.get(row.criterion).is_none_or(|figure| figure <= 0.0) {
                return Err(Error::Spoiled("it gave no figure; try a longer --duration".into()));
            }
            if !figures.stolen {
                break;
            }
            self.context.note("the hypervisor took too much of the CPU");
        }
        Ok(figures)
    }

    async fn measure(
        &mut self,
        side: Contender,
        connections: usize,
        in_flight: usize,
    ) -> Result<RunFigures> {
        let (flags, mut processes) = (self.flags, RunProcesses::under(self.directory).await?);
        let dealt = |to: usize| Load::closed(to.min(in_flight), in_flight.div_ceil(to));
        let filled = |arguments: &str| arguments.replace("{data}", &flags.data.to_string());
        let (binary, load, timing) = (&self.context.binary, dealt(connections), flags.timing);
        match side {
            Contender::Bench(clients, arguments) => {
                let (arguments, load) = (filled(arguments), dealt(clients));
                programs::bench(&processes, binary, &arguments, load, timing).await
            }
            Contender::Alone(arguments) => {
                programs::bench(&processes, binary, arguments, Load::closed(1, 1), timing).await
            }
            Contender::Batches(batch, arguments) => {
                let batch = batch.min(in_flight);
                let load = Load::closed(1, in_flight.div_ceil(batch));
                let arguments = format!("{arguments} --batch {batch}");
                programs::bench(&processes, binary, &arguments, load, timing).await
            }
            Contender::AtHalfPeak(arguments) => {
                let peak = programs::bench(&processes, binary, arguments, dealt(1), timing).await?;
                let arguments =
                    format!("{arguments} --rate {}", peak.ops_per_s.unwrap_or(0.0) / 2.0);
                let half =
                    programs::bench(&processes, binary, &arguments, dealt(1), timing).await?;
                Ok(RunFigures { stolen: peak.stolen || half.stolen, ..half })
            }
            Contender::Once(arguments) => {
                programs::bench_once(&processes, binary, &filled(arguments)).await
            }
            Contender::Floor => {
                let directory = processes.directory().to_owned();
                let run = async move {
                    Ok(floor::measure(&directory, in_flight, timing).doing("measure the floor")?)
                };
                on_own_thread("floor", run)?.await
            }
            Contender::Fio(batch, arguments) => {
                programs::fio(&processes, batch, &filled(arguments), in_flight, timing).await
            }
            Contender::Redis => programs::redis(&mut processes, load, timing).await,
            #[cfg(feature = "peers")]
            _ => {
                let PeersFlags { jvm_warmup, znodes, .. } = *flags;
                let run = clients::ClientRun { binary, load, timing, jvm_warmup, znodes };
                run.measure(side, processes, &mut self.ensemble).await
            }
            #[cfg(not(feature = "peers"))]
            _ => Err(Error::Settings(catalog::NO_CLIENT.into())),
        }
    }
}

fn name_of(contender: Contender) -> String {
    match (PeerSystem::of(contender), contender) {
        (Some(peer), _) => peer.name.into(),
        (None, Contender::Bench(_, arguments) | Contender::Alone(arguments)) => {
            format!("bench {arguments}")
        }
        (None, Contender::Sum(name, _)) => name.into(),
        (None, Contender::Floor) => "the floor".into(),
        (None, _) => "Milonga".into(),
    }
}

/// The median of each side's `nth` run, so many `times` each.
fn sum_of_medians(times: &[f64], sides: &[SideReport], nth: usize) -> Option<RunFigures> {
    let term = |(times, side): (_, &SideReport)| Some(times * side.runs.get(nth)?.p50_us?);
    let sum = times.iter().zip(sides).map(term).sum::<Option<f64>>()?;
    Some(RunFigures { p50_us: Some(sum), ..RunFigures::default() })
}

#[cfg(test)]
mod tests {
    use clap::{Args, Command};

    use super::*;
    use crate::BenchArgs;

    #[test]
    fn every_row_runs_a_workload_with_flags_that_it_has() {
        use Contender::{Alone, AtHalfPeak, Batches, Bench, Once};
        let mut bench = BenchArgs::augment_args(Command::new("bench").no_binary_name(true));
        for side in ROWS.iter().flat_map(|row| row.against.iter().chain([&row.milonga])) {
            if let Bench(_, it) | Alone(it) | Batches(_, it) | AtHalfPeak(it) | Once(it) = side {
                bench.try_get_matches_from_mut(it.replace("{data}", "1MiB").split(' ')).unwrap();
            }
        }
    }

    #[test]
    fn a_sum_needs_every_one_of_its_sides() {
        let side = |medians: &[f64]| {
            let run = |&micros| RunFigures { p50_us: Some(micros), ..RunFigures::default() };
            SideReport { runs: medians.iter().map(run).collect(), ..SideReport::default() }
        };
        let sides = [side(&[90.0, 80.0]), side(&[20.0])];
        let sums = [0, 1].map(|nth| sum_of_medians(&[1.0, 3.0], &sides, nth)?.p50_us);
        assert_eq!(sums, [Some(150.0), None]);
    }
}
