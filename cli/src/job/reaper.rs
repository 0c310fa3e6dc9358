//! The warden's parent, which adopts and kills what is left of a job if the warden is killed.
//!
//! The holder cannot do that: it may be killed too, and it could not tell one job's orphans from
//! another's.

use std::ffi::OsString;
use std::io;

use super::{descendants, helper, warden};

/// This binary is a reaper when it is started under this name. `pkill milonga` does not match it.
pub(super) const NAME: &str = "job-reaper";

/// The arguments are the warden's.
pub(super) async fn run(arguments: &[OsString]) -> io::Result<()> {
    let ended = helper::command(warden::NAME).args(arguments).spawn()?.wait().await;
    descendants::end_all();
    ended.map(drop)
}
