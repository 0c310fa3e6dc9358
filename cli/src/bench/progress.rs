//! A progress bar, on a standard error that is a terminal.

use std::convert::Infallible;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use milonga_bench_harness::{Progress, RunStage};
use tokio::time::{Instant, timeout};

const REDRAW: Duration = Duration::from_millis(100);

/// Shows the stages of a run, until it is dropped.
pub(super) async fn follow(title: &str, progress: &Progress) -> Infallible {
    let style = ProgressStyle::with_template("{prefix} {elapsed:>3} {bar:30} {msg}");
    let bar = ProgressBar::new(0).with_style(style.expect("the template is valid"));
    let bar = bar.with_prefix(title.to_owned()).with_finish(ProgressFinish::AndClear);
    let (mut stages, mut since) = (progress.subscribe(), Instant::now());
    loop {
        let (name, length) = match *stages.borrow_and_update() {
            RunStage::Preparing => ("preparing or checking", Duration::MAX),
            RunStage::WarmingUp(length) => ("warming up", length),
            RunStage::Measuring(length) => ("measuring", length),
        };
        bar.update(|state| {
            state.set_len(length.as_millis().try_into().unwrap_or(u64::MAX));
            state.set_pos(since.elapsed().min(length).as_millis() as u64);
        });
        bar.set_message(name);
        if timeout(REDRAW, stages.changed()).await.is_ok() {
            since = Instant::now();
        }
    }
}
