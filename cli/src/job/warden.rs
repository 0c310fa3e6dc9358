//! The process that starts a job's command, and kills it when its holder cannot: after `kill -9`,
//! or while it is stopped.
//!
//! It has its first deadline before the command exists, so the holder may stop at any moment.

use std::ffi::{CString, OsStr, OsString};
use std::os::unix::process::ExitStatusExt;

use nix::sys::prctl;
use tokio::process::Command;
use tokio::time::sleep;

use super::group::Group;
use super::link::{Deadline, Link, Report};
use super::{CommandLine, PASSED_ON};
use crate::error::Error;
use crate::runtime::Interrupts;

/// This binary is a warden when it is started under this name.
const NAME: &str = "milonga-warden";

/// It has a group of its own, so that no signal for the job or from the terminal reaches it.
pub(super) fn command(link: &OsStr, line: &CommandLine) -> Command {
    let mut command = Command::new("/proc/self/exe");
    command.arg0(NAME).arg(link).args(&line.words).process_group(0);
    command
}

/// Does a warden's work, if this process was started as one.
pub(crate) fn run_if_called() -> Option<Result<(), Error>> {
    match &Vec::from_iter(std::env::args_os())[..] {
        [name, link, program, arguments @ ..] if name == NAME => {
            Some(run(link, program, arguments))
        }
        _ => None,
    }
}

fn run(link: &OsStr, program: &OsStr, arguments: &[OsString]) -> Result<(), Error> {
    // Else `top` would show it as `exe`.
    let _ = CString::new(NAME).map(|name| prctl::set_name(&name));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(|why| Error::not_done(format!("cannot start: {why}")))?;
    runtime.block_on(async {
        // A service manager signals every process of a service, and the command may take its time.
        let _caught = Interrupts::catch_unless_ignored(&PASSED_ON)?;
        let holder = Link::connect(link);
        let mut holder =
            holder.map_err(|why| Error::not_done(format!("cannot reach the holder: {why}")))?;
        if let Some(report) = watch(&mut holder, Command::new(program).args(arguments)).await {
            holder.say(&report).await;
        }
        Ok(())
    })
}

/// Leaves nothing of the command's group. It has no last report if the holder has gone.
async fn watch(holder: &mut Link, command: &mut Command) -> Option<Report> {
    let mut deadline: Deadline = holder.hear().await?;
    if deadline.left().is_zero() {
        return Some(Report::RanOut);
    }
    let mut child = match command.process_group(0).spawn() {
        Ok(child) => child,
        Err(why) => return Some(Report::CannotRun { errno: why.raw_os_error()? }),
    };
    let group = child.id()?.cast_signed();
    let _killed_at_the_end = Group::new(group, None);
    holder.say(&Report::Started { group }).await;
    while !deadline.left().is_zero() {
        tokio::select! {
            biased;
            status = child.wait() => return Some(Report::Ended { wait_status: status.ok()?.into_raw() }),
            later = holder.hear() => deadline = later?,
            () = sleep(deadline.left()) => {}
        }
    }
    Some(Report::RanOut)
}
