//! Runs a range of seeds, and prints what they exercised and which failed.
//!
//! `scripts/simulate` builds and runs this.

use std::env;
use std::fmt::{Debug, Display};
use std::ops::Range;
use std::process::ExitCode;
use std::time::Instant;

use milonga_sim::{cluster, constraints, leases, objects, space};
use strum::VariantArray;

fn main() -> ExitCode {
    let arguments = Vec::from_iter(env::args().skip(1));
    match arguments.split_first() {
        Some((subject, rest)) if subject == "objects" => {
            simulate(rest, objects::Bug::VARIANTS, " --objects", |seeds, bug| {
                tally(objects::survey(seeds, bug, announce))
            })
        }
        Some((subject, rest)) if subject == "leases" => {
            simulate(rest, leases::Bug::VARIANTS, " --leases", |seeds, bug| {
                tally(leases::survey(seeds, bug, announce))
            })
        }
        Some((subject, rest)) if subject == "constraints" => {
            simulate(rest, constraints::Bug::VARIANTS, " --constraints", |seeds, bug| {
                tally(constraints::survey(seeds, bug, announce))
            })
        }
        Some((subject, rest)) if subject == "space" => {
            simulate(rest, space::Bug::VARIANTS, " --space", |seeds, bug| {
                tally(space::survey(seeds, bug, announce))
            })
        }
        Some((subject, rest)) if subject == "log" => {
            simulate(rest, cluster::Bug::VARIANTS, "", |seeds, bug| {
                let survey = cluster::survey(seeds, bug, announce);
                println!("{}those that passed simulated {:.0?}", survey.coverage, survey.simulated);
                survey.failures.into_keys().collect()
            })
        }
        _ => usage(),
    }
}

fn usage() -> ExitCode {
    eprintln!("usage: simulate log|objects|leases|constraints|space FIRST COUNT [BUG]");
    eprintln!("bugs of the log: {:?}", cluster::Bug::VARIANTS);
    eprintln!("bugs of objects: {:?}", objects::Bug::VARIANTS);
    eprintln!("bugs of leases: {:?}", leases::Bug::VARIANTS);
    eprintln!("bugs of constraints: {:?}", constraints::Bug::VARIANTS);
    eprintln!("bugs of space: {:?}", space::Bug::VARIANTS);
    ExitCode::from(2)
}

/// Prints what the seeds exercised, and gives those that failed.
fn tally<F: Debug, C>(survey: objects::Survey<F, C>) -> Vec<u64> {
    survey.milestones.iter().for_each(|(milestone, count)| println!("{count:>10}  {milestone:?}"));
    survey.failures.into_keys().collect()
}

fn announce<F: Display>(seed: u64, failure: &F) {
    println!("seed {seed} failed: {failure}");
}

/// `survey` gives the seeds that failed, and `flag` is what the script needs to replay one.
fn simulate<B: Copy + Debug>(
    arguments: &[String],
    bugs: &[B],
    flag: &str,
    survey: impl FnOnce(Range<u64>, Option<B>) -> Vec<u64>,
) -> ExitCode {
    let Some((seeds, bug)) = parse(arguments, bugs) else { return usage() };
    let began = Instant::now();
    let failed = survey(seeds.clone(), bug);
    println!("seeds {seeds:?} took {:.1?}", began.elapsed());
    let Some(first) = failed.first() else { return ExitCode::SUCCESS };
    println!("{} failed: {failed:?}", failed.len());
    let bug = bug.map_or(String::new(), |bug| format!("BUG={bug:?} "));
    println!("replay one with: {bug}scripts/simulate{flag} --replay {first}");
    ExitCode::FAILURE
}

fn parse<B: Copy + Debug>(arguments: &[String], bugs: &[B]) -> Option<(Range<u64>, Option<B>)> {
    let [first, count, rest @ ..] = arguments else { return None };
    let bug = match rest {
        [] => None,
        [name] => Some(*bugs.iter().find(|bug| format!("{bug:?}") == *name)?),
        _ => return None,
    };
    let first: u64 = first.parse().ok()?;
    Some((first..first.checked_add(count.parse().ok()?)?, bug))
}
