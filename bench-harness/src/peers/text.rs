//! The report, for people.

use bytesize::ByteSize;

use super::report::{PeerReport, RowReport, SideReport};
use super::rows::Criterion;
use crate::report::text::table;
use crate::words::{compact, counted, percent, seconds};

pub(super) fn render(report: &PeerReport) -> String {
    let PeerReport { host, backing, rounds, duration_s, .. } = report;
    let header = ["row", "side", "figure", "ratio", "p99", "CPU a call", "idle", ""];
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
    lines
        .extend(rows.map(|row| format!("{}: {}; {} in flight", row.name, row.work, row.in_flight)));
    lines.push(String::new());
    lines.extend(report.peers.iter().map(|peer| match &peer.not_measured {
        Some(why) => format!("{} was not measured: {why}", peer.name),
        None => {
            format!("{} {}: {}", peer.name, peer.version.as_deref().unwrap_or(""), peer.guarantee)
        }
    }));
    lines.join("\n")
}

fn cells(row: &RowReport, side: &SideReport) -> [String; 8] {
    let time = |micros: f64| seconds(micros / 1e6);
    let figure = match (side.value, row.criterion) {
        (None, _) if side.error.is_some() => "failed".into(),
        (None, _) => "not measured".into(),
        (Some(rate), Criterion::OpsPerS) => format!("{}/s", compact(rate)),
        (Some(micros), Criterion::P50Us) => format!("p50 {}", time(micros)),
        (Some(bytes), Criterion::MemoryBytes) => ByteSize(bytes as u64).to_string(),
    };
    let spread = side.spread.map(|spread| format!(" ±{:.0}%", spread * 100.0));
    let notes = [
        side.median.generator_bound.then_some("the generator was the limit"),
        side.median.stolen.then_some("CPU was stolen"),
    ];
    [
        if std::ptr::eq(side, &row.sides[0]) { row.name.into() } else { String::new() },
        side.name.clone(),
        figure + &spread.unwrap_or_default(),
        side.ratio.map(compact).unwrap_or_default(),
        side.median.p99_us.map(time).unwrap_or_default(),
        side.median.cpu_us_per_op.map(time).unwrap_or_default(),
        side.median.idle_share.map(percent).unwrap_or_default(),
        Vec::from_iter(notes.into_iter().flatten()).join("; "),
    ]
}
