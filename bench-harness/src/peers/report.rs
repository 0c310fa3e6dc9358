//! What the runs found, and the arithmetic over their rounds. The field names are the JSON's.

use serde::Serialize;

use super::rows::Criterion;
use crate::HostInfo;
use crate::arithmetic::ratio;

/// Milonga against its peers.
#[derive(Debug, Serialize)]
pub(super) struct PeerReport {
    pub(super) rows: Vec<RowReport>,
    /// Each peer that those name, measured or not.
    pub(super) peers: Vec<PeerStatus>,
    /// The runs of each side.
    pub(super) rounds: u16,
    /// The measured time of each.
    pub(super) duration_s: f64,
    /// What every side's files were on, such as `ext4 on nvme0n1`.
    pub(super) backing: String,
    /// The machine, which the load and all the servers shared.
    pub(super) host: HostInfo,
    pub(super) warnings: Vec<String>,
}

/// Whether a peer can be measured here.
#[derive(Debug, Serialize)]
pub(super) struct PeerStatus {
    pub(super) name: &'static str,
    /// Its version, if it can.
    pub(super) version: Option<String>,
    /// Otherwise why not, and what to do about that.
    pub(super) not_measured: Option<String>,
    /// How it is set up, and how what it then promises differs from what Milonga does.
    pub(super) guarantee: &'static str,
}

/// One piece of work.
#[derive(Debug, Serialize)]
pub(super) struct RowReport {
    pub(super) name: &'static str,
    pub(super) work: &'static str,
    pub(super) criterion: Criterion,
    /// The calls that Milonga had in flight.
    pub(super) in_flight: usize,
    /// Milonga, and then the others.
    pub(super) sides: Vec<SideReport>,
}

/// One side of a row. Its figures are medians over its runs, and it has none if a run failed.
#[derive(Debug, Default, Serialize)]
pub(super) struct SideReport {
    pub(super) name: String,
    /// The calls that it had in flight; of a batch, each entry counts.
    pub(super) in_flight: usize,
    /// The figure that is compared.
    pub(super) value: Option<f64>,
    /// Half of that figure's range over the runs, as a share of it.
    pub(super) spread: Option<f64>,
    /// Milonga's figure over this side's.
    pub(super) ratio: Option<f64>,
    /// Every figure. A flag is set if any run's is.
    pub(super) median: RunFigures,
    /// Each round's.
    pub(super) runs: Vec<RunFigures>,
    /// Why a run failed.
    pub(super) error: Option<String>,
}

/// What one run found, as far as its side can tell.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub(super) struct RunFigures {
    /// Acknowledged calls a second; of transactions, commits.
    pub(super) ops_per_s: Option<f64>,
    /// The share of transactions that committed.
    pub(super) goodput: Option<f64>,
    /// A call's median time.
    pub(super) p50_us: Option<f64>,
    /// Its 99th percentile.
    pub(super) p99_us: Option<f64>,
    /// The CPU time of the load and of every server, for each call.
    pub(super) cpu_us_per_op: Option<f64>,
    /// That of the servers alone, where they are processes apart from the load.
    pub(super) server_cpu_us_per_op: Option<f64>,
    /// The share of the time that the machine's CPUs were idle.
    pub(super) idle_share: Option<f64>,
    /// What one server holds.
    pub(super) memory_bytes: Option<f64>,
    /// Whether the load's own thread was the limit.
    pub(super) generator_bound: bool,
    /// Whether the hypervisor took too much CPU in every attempt at it.
    pub(super) stolen: bool,
}

impl PeerReport {
    pub(super) fn sides(&self) -> impl Iterator<Item = (&RowReport, &SideReport)> {
        self.rows.iter().flat_map(|row| row.sides.iter().map(move |side| (row, side)))
    }

    /// A line for each side that failed.
    pub(super) fn failures(&self) -> Option<String> {
        let failures = self.sides().filter_map(|(row, side)| {
            Some(format!("{}, {}: {}", row.name, side.name, side.error.as_ref()?))
        });
        failures.reduce(|lines, line| format!("{lines}\n{line}"))
    }
}

impl RunFigures {
    pub(super) fn get(&self, criterion: Criterion) -> Option<f64> {
        match criterion {
            Criterion::OpsPerS => self.ops_per_s,
            Criterion::P50Us => self.p50_us,
            Criterion::P99Us => self.p99_us,
            Criterion::MemoryBytes => self.memory_bytes,
        }
    }

    fn median_of(runs: &[Self]) -> Self {
        let of = |figure: fn(&Self) -> Option<f64>| median(&sorted(runs.iter().map(figure)));
        Self {
            ops_per_s: of(|run| run.ops_per_s),
            goodput: of(|run| run.goodput),
            p50_us: of(|run| run.p50_us),
            p99_us: of(|run| run.p99_us),
            cpu_us_per_op: of(|run| run.cpu_us_per_op),
            server_cpu_us_per_op: of(|run| run.server_cpu_us_per_op),
            idle_share: of(|run| run.idle_share),
            memory_bytes: of(|run| run.memory_bytes),
            generator_bound: runs.iter().any(|run| run.generator_bound),
            stolen: runs.iter().any(|run| run.stolen),
        }
    }
}

/// Works out each side's figures from its runs. The first side is Milonga's.
pub(super) fn sum_up(sides: &mut [SideReport], criterion: Criterion) {
    for (nth, side) in sides.iter_mut().enumerate().filter(|(_, side)| side.error.is_none()) {
        let criterion = criterion.of_side(nth);
        side.median = RunFigures::median_of(&side.runs);
        side.value = side.median.get(criterion);
        if let [least, .., most] = sorted(side.runs.iter().map(|run| run.get(criterion)))[..] {
            side.spread = side.value.and_then(|value| ratio((most - least) / 2.0, value));
        }
    }
    if let [milonga, others @ ..] = sides {
        for side in others {
            side.ratio = milonga.value.and_then(|ours| ratio(ours, side.value?));
        }
    }
}

fn sorted(figures: impl Iterator<Item = Option<f64>>) -> Vec<f64> {
    let mut figures: Vec<_> = figures.flatten().collect();
    figures.sort_by(f64::total_cmp);
    figures
}

fn median(sorted: &[f64]) -> Option<f64> {
    Some(sorted.get(sorted.len() / 2)?.midpoint(sorted[(sorted.len() - 1) / 2]))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn side(rates: &[f64]) -> SideReport {
        let run = |&rate| RunFigures { ops_per_s: Some(rate), ..RunFigures::default() };
        SideReport { runs: rates.iter().map(run).collect(), ..SideReport::default() }
    }

    #[test]
    fn a_tail_is_compared_with_a_median() {
        let run = RunFigures { p50_us: Some(2.0), p99_us: Some(9.0), ..RunFigures::default() };
        let mut sides = [(); 2].map(|()| SideReport { runs: vec![run], ..SideReport::default() });
        sum_up(&mut sides, Criterion::P99Us);
        assert_eq!(sides[1].ratio, Some(4.5));
    }

    #[test]
    fn sides_are_compared_by_their_medians() {
        let failed = SideReport { error: Some("it crashed".into()), ..side(&[1.0]) };
        let mut sides =
            [side(&[300.0, 50.0, 100.0]), side(&[30.0, 10.0]), side(&[400.0]), side(&[]), failed];
        sides[1].runs[1].stolen = true;
        sum_up(&mut sides, Criterion::OpsPerS);
        let expected = [
            (Some(100.0), Some(1.25), None, false),
            (Some(20.0), Some(0.5), Some(5.0), true),
            (Some(400.0), None, Some(0.25), false),
            (None, None, None, false),
            (None, None, None, false),
        ];
        assert_eq!(sides.map(|it| (it.value, it.spread, it.ratio, it.median.stolen)), expected);
    }
}
