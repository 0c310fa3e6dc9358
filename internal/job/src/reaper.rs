//! The supervisor's parent, which adopts and kills what is left of a job if the supervisor is killed.
//!
//! The holder cannot do that: it may be killed too, and it could not tell one job's orphans from
//! another's.

use std::ffi::OsString;
use std::io;

use crate::{descendants, subreaper, supervisor};

/// This binary is a reaper when it is started under this name. `pkill milonga` does not match it.
pub(crate) const NAME: &str = "job-reaper";

/// The arguments are the supervisor's.
pub(crate) async fn run(arguments: &[OsString]) -> io::Result<()> {
    let ended = subreaper::command(supervisor::NAME).args(arguments).spawn()?.wait().await;
    descendants::end_all();
    ended.map(drop)
}
