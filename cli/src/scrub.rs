//! `milonga scrub`.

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
    if report.unrepaired == 0 {
        return Ok(());
    }
    let offsets = output::some_of(&report.unrepaired_offsets, report.unrepaired);
    Err(Error::not_done(format!(
        "damage is left at offsets {offsets}; each has no intact copy, or its drive is full"
    )))
}
