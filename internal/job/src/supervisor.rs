//! The process that starts a job's command, and kills it when its holder cannot: after `kill -9`,
//! or while it is stopped.
//!
//! It has its first deadline before the command exists, so the holder may stop at any moment.

use std::ffi::OsString;
use std::io;
use std::process::Command;

use nix::sys::signal::Signal;
use tokio::signal::unix::{SignalKind, signal};

use crate::channel::{ControlSocket, FromSupervisor, ToSupervisor};
use crate::deadline::Timer;
use crate::descendants;
use crate::group::Group;

/// This binary is a supervisor when it is started under this name.
pub(crate) const NAME: &str = "milonga-warden";

/// The arguments are the name of the holder's socket, the program, and the program's own.
pub(crate) async fn run(arguments: &[OsString]) -> io::Result<()> {
    let [channel, program, arguments @ ..] = arguments else {
        return Err(io::ErrorKind::InvalidInput.into());
    };
    let mut holder = ControlSocket::connect(channel)?;
    let report = watch(&mut holder, Command::new(program).args(arguments)).await;
    descendants::end_all();
    if let Some(report) = report? {
        holder.send(&report).await;
    }
    Ok(())
}

/// Kills the command's group as it returns. It has no last report if the holder has gone.
async fn watch(
    holder: &mut ControlSocket,
    command: &mut Command,
) -> io::Result<Option<FromSupervisor>> {
    let (mut timer, mut child_ended) = (Timer::new()?, signal(SignalKind::child())?);
    let Some(ToSupervisor::Until(mut deadline)) = holder.receive().await else { return Ok(None) };
    if deadline.left().is_zero() {
        return Ok(Some(FromSupervisor::RanOut));
    }
    let group = match Group::start(command) {
        Ok(group) => group,
        Err(why) => {
            return Ok(Some(FromSupervisor::CannotRun { errno: why.raw_os_error().ok_or(why)? }));
        }
    };
    while !deadline.left().is_zero() {
        tokio::select! {
            biased;
            _ = child_ended.recv() => {
                let mut status = None;
                descendants::reap(|pid, its| if pid == group.leader { status = Some(its) });
                if let Some(wait_status) = status {
                    return Ok(Some(FromSupervisor::Ended { wait_status }));
                }
            }
            order = holder.receive() => match order {
                Some(ToSupervisor::Until(later)) => deadline = later,
                Some(ToSupervisor::Signal(number)) => group.signal(Signal::try_from(number)?),
                None => return Ok(None),
            },
            waited = timer.wait(deadline) => waited?,
        }
    }
    Ok(Some(FromSupervisor::RanOut))
}
