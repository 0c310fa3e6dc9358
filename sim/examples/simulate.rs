//! Runs a range of seeds, and prints what they exercised and which failed.
//!
//! `scripts/simulate` builds and runs this.

use std::env;
use std::ops::Range;
use std::process::ExitCode;
use std::time::Instant;

use milonga_sim::cluster::{Bug, Survey, survey};

fn main() -> ExitCode {
    let Some((seeds, bug)) = parse(&Vec::from_iter(env::args().skip(1))) else {
        eprintln!("usage: simulate FIRST COUNT [BUG]\nBUG is one of {:?}", Bug::ALL);
        return ExitCode::from(2);
    };
    let began = Instant::now();
    let Survey { coverage, simulated, failures } =
        survey(seeds.clone(), bug, |seed, failure| println!("seed {seed} failed: {failure}"));

    print!("{coverage}");
    println!(
        "seeds {seeds:?} took {:.1?}; those that passed simulated {simulated:.0?}",
        began.elapsed()
    );
    let Some(first) = failures.keys().next() else { return ExitCode::SUCCESS };
    println!("{} failed: {:?}", failures.len(), failures.keys());
    let bug = bug.map_or(String::new(), |bug| format!("BUG={bug:?} "));
    println!("replay one with: {bug}scripts/simulate --replay {first}");
    ExitCode::FAILURE
}

fn parse(arguments: &[String]) -> Option<(Range<u64>, Option<Bug>)> {
    let [first, count, rest @ ..] = arguments else { return None };
    let bug = match rest {
        [] => None,
        [name] => Some(Bug::ALL.into_iter().find(|bug| format!("{bug:?}") == *name)?),
        _ => return None,
    };
    let first: u64 = first.parse().ok()?;
    Some((first..first.checked_add(count.parse().ok()?)?, bug))
}
