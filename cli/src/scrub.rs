//! `milonga scrub`.

use milonga_control::ScrubReport;
use milonga_protocol::wire::Offset;

use crate::error::Error;
use crate::target::{TargetArg, require_admin};
use crate::{output, runtime};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    target: TargetArg,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(args: Args) -> Result<(), Error> {
    let target = args.target.resolve()?;
    require_admin(&target.dialer())?;
    let mut tenths_shown = 0;
    let progress = |share: f64| {
        let tenths = (share * 10.0) as u32;
        if tenths > tenths_shown && tenths < 10 {
            output::note(format_args!("{tenths}0% checked"));
            tenths_shown = tenths;
        }
    };
    let report = runtime::block_on(async {
        milonga_control::scrub(&target.dialer(), &target.servers, progress)
            .await
            .map_err(|error| target.explain(error))
    })?;
    if args.json {
        output::json(&report)?;
    } else {
        output::line(format_args!(
            "entries: {}, copies checked: {}, repaired: {}, unrepaired: {}",
            report.entries, report.copies, report.repaired, report.unrepaired
        ))?;
    }
    if !args.json {
        let mut differences = report.differences.iter();
        differences
            .try_for_each(|(at, it)| output::line(format_args!("offset {at} holds {it}")))?;
        report
            .repaired_pieces
            .iter()
            .try_for_each(|it| output::line(format_args!("repaired {it}")))?;
    }
    if report.unrepaired == 0 { Ok(()) } else { Err(Error::not_done(damage(&report))) }
}

/// What is left, and what to do about each kind.
fn damage(report: &ScrubReport) -> String {
    let ScrubReport { unrepaired_offsets, differences, unrepaired_pieces, .. } = report;
    let some_of = |offsets: &[Offset]| output::some_of(offsets, offsets.len() as u64);
    let (differing, lost): (Vec<_>, Vec<_>) =
        unrepaired_offsets.iter().partition(|offset| differences.contains_key(offset));
    let mut told = Vec::new();
    if !lost.is_empty() {
        told.push(format!(
            "damage is left at offsets {}; each has no intact copy, or its drive is full; trim past \
             them",
            some_of(&lost)
        ));
    }
    if !differing.is_empty() {
        told.push(format!(
            "the copies of offsets {} are intact and differ; readers get the chain's last, so \
             `milonga format --force` the drive that is wrong and `milonga cluster replace` it, or \
             trim past them",
            some_of(&differing)
        ));
    }
    if let Some(first) = unrepaired_pieces.first() {
        let count = unrepaired_pieces.len();
        told.push(format!(
            "pieces of drives are left damaged: {count}, first {first}; make room on the drive, or \
             replace it"
        ));
    }
    told.join(". Also, ")
}
