//! A user's command, of which nothing outlives the process that asked for it, or its deadline.
//!
//! This crate is internal: it serves `lock run` and `queue work`.
//!
//! The process that holds a lease starts a *reaper*, which starts a *supervisor*, which starts the
//! command. Either of the two is enough to end all of the command's descendants. Both are the
//! holder's own binary, whose `main` must call [`run_if_helper`] first.

mod channel;
mod deadline;
mod descendants;
mod group;
mod interrupts;
mod job;
mod reaper;
mod subreaper;
mod supervisor;

use std::ffi::OsString;
use std::io;

pub use self::interrupts::{CannotCatch, Interrupts, PASSED_ON};
pub use self::job::{Job, JobError};

/// Does a reaper's or a supervisor's work, if this process was started as one.
pub fn run_if_helper() -> Option<io::Result<()>> {
    let words = Vec::<OsString>::from_iter(std::env::args_os());
    let (name, arguments) = words.split_first()?;
    match name.to_str()? {
        reaper::NAME => Some(subreaper::run(reaper::NAME, reaper::run(arguments))),
        supervisor::NAME => Some(subreaper::run(supervisor::NAME, supervisor::run(arguments))),
        _ => None,
    }
}
