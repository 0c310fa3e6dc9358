//! Runs a range of seeds, and prints what they exercised and which failed.
//!
//! `scripts/simulate` builds and runs this.

use std::num::NonZero;
use std::process::ExitCode;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};
use std::{env, thread};

use milonga_sim::cluster::{Coverage, explore};

#[derive(Default)]
struct Totals {
    coverage: Coverage,
    simulated: Duration,
    failed: Vec<u64>,
}

fn main() -> ExitCode {
    let arguments: Result<Vec<u64>, _> =
        env::args().skip(1).map(|argument| argument.parse()).collect();
    let Ok(&[first, count]) = arguments.as_deref() else {
        eprintln!("usage: simulate FIRST COUNT");
        return ExitCode::from(2);
    };
    let (began, taken, totals) = (Instant::now(), AtomicU64::new(0), Mutex::<Totals>::default());
    let threads = thread::available_parallelism().map_or(1, NonZero::get);
    let work = || {
        while let Some(seed) = Some(taken.fetch_add(1, Ordering::Relaxed))
            .filter(|it| *it < count)
            .and_then(|it| first.checked_add(it))
        {
            let result = explore(seed, None);
            let mut totals = totals.lock().expect("no holder panics");
            match result {
                Ok(report) => {
                    totals.coverage += report.coverage;
                    totals.simulated += report.elapsed;
                }
                Err(failure) => {
                    println!("seed {seed} failed: {failure}");
                    totals.failed.push(seed);
                }
            }
        }
    };
    thread::scope(|scope| (0..threads).for_each(|_| drop(scope.spawn(work))));

    let Totals { coverage, simulated, mut failed } = totals.into_inner().expect("no holder panics");
    failed.sort_unstable();
    print!("{coverage}");
    println!(
        "{count} seeds from {first} in {:.1?} on {threads} threads; those that passed simulated {simulated:.0?}",
        began.elapsed()
    );
    if failed.is_empty() {
        return ExitCode::SUCCESS;
    }
    println!(
        "{} failed: {failed:?}\nreplay one with: scripts/simulate --replay {}",
        failed.len(),
        failed[0]
    );
    ExitCode::FAILURE
}
