//! Sweeps, comparisons and studies, for people.

use comfy_table::{Table, presets};
use milonga_bench_harness::paper::Study;
use milonga_bench_harness::{Comparison, Findings, Trial};

fn table<const N: usize>(header: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let mut table = Table::new();
    table.load_preset(presets::NOTHING).set_header(header).add_rows(rows);
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 3)));
    table.trim_fmt()
}

pub(super) fn sweep(findings: &Findings) -> String {
    let table = table(Trial::HEADER, findings.sweep.iter().map(Trial::cells));
    findings.slo.iter().fold(table, |table, slo| format!("{table}\n\n{}", slo.sentence()))
}

pub(crate) fn comparison(
    Comparison { names: [a, b], testbeds, measures, differences, .. }: &Comparison,
) -> String {
    let setups = match differences.is_empty() {
        true => "The set-ups are the same.".into(),
        false => table(["set-up", a, b], differences.iter().map(|it| it.cells())),
    };
    let on = format!("{a}: on {}\n{b}: on {}", testbeds[0], testbeds[1]);
    format!(
        "{on}\n\n{}\n\n{setups}",
        table(["", a, b, "ratio"], measures.iter().map(|it| it.cells()))
    )
}

pub(crate) fn study(study: &Study) -> String {
    let mut lines = Vec::new();
    for figure in &study.figures {
        lines.push(format!("\n{}  {}: {figure}", figure.experiment.id, figure.experiment.title));
        lines.extend((!figure.label.is_empty()).then(|| format!("  on {}", figure.label)));
        lines.extend(figure.error.iter().chain(&figure.caveat).map(|note| format!("  {note}")));
        for claim in &figure.claims {
            lines.push(format!("  {:<5}{}", if claim.holds { "yes" } else { "NO" }, claim.claim));
            lines.extend(
                [&claim.measured]
                    .into_iter()
                    .chain(&claim.why_not)
                    .map(|line| format!("       {line}")),
            );
        }
    }
    lines.join("\n").trim_start().into()
}
