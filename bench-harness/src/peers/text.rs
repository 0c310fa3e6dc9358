//! The report, for people.

use bytesize::ByteSize;

use super::report::{PeerReport, RowReport, SideReport};
use super::rows::Criterion;
use crate::report::text::table;
use crate::words::{compact, counted, percent, seconds};

pub(super) fn render(report: &PeerReport) -> String {
    let PeerReport { host, backing, rounds, duration_s, .. } = report;
    let header = [
        "row",
        "side",
        "in flight",
        "figure",
        "ratio",
        "p99",
        "CPU each",
        "in servers",
        "idle",
        "",
    ];
    let mut lines = vec![
        table(header, report.sides().map(|(row, side)| cells(row, side))),
        format!(
            "\nA figure is the median of {} of {}, and ± is half their range. A ratio is Milonga's \
             figure over that side's.\nOn {} and {backing}.\n",
            counted(u64::from(*rounds), "run"),
            seconds(*duration_s),
            counted(host.cpus as u64, "CPU"),
        ),
    ];
    let rows = report.rows.iter();
    lines.extend(rows.map(|row| format!("{}: {}", row.name, row.work)));
    lines.push(String::new());
    lines.extend(report.peers.iter().map(|peer| match &peer.not_measured {
        Some(why) => format!("{} was not measured: {why}", peer.name),
        None => {
            format!("{} {}: {}", peer.name, peer.version.as_deref().unwrap_or(""), peer.guarantee)
        }
    }));
    lines.join("\n")
}

fn cells(row: &RowReport, side: &SideReport) -> [String; 10] {
    let is_milonga = std::ptr::eq(side, &row.sides[0]);
    let time = |micros: f64| seconds(micros / 1e6);
    let figure = match (side.value, row.criterion.of_side(usize::from(!is_milonga))) {
        (None, _) if side.error.is_some() => "failed".into(),
        (None, _) => "not measured".into(),
        (Some(rate), Criterion::OpsPerS) => format!("{}/s", compact(rate)),
        (Some(micros), Criterion::P50Us) => format!("p50 {}", time(micros)),
        (Some(micros), Criterion::P99Us) => format!("p99 {}", time(micros)),
        (Some(bytes), Criterion::MemoryBytes) => ByteSize(bytes as u64).to_string(),
    };
    let spread = side.spread.map(|spread| format!(" ±{:.0}%", spread * 100.0));
    let notes = [
        side.median.generator_bound.then_some("the generator was the limit"),
        side.median.stolen.then_some("CPU was stolen"),
    ];
    [
        if is_milonga { row.name.into() } else { String::new() },
        side.name.clone(),
        side.value.map(|_| side.in_flight.to_string()).unwrap_or_default(),
        figure + &spread.unwrap_or_default(),
        side.ratio.map(compact).unwrap_or_default(),
        side.median.p99_us.map(time).unwrap_or_default(),
        side.median.cpu_us_per_op.map(time).unwrap_or_default(),
        side.median.server_cpu_us_per_op.map(time).unwrap_or_default(),
        side.median.idle_share.map(percent).unwrap_or_default(),
        Vec::from_iter(notes.into_iter().flatten()).join("; "),
    ]
}
