//! A command's process group, which the kernel kills when its supervisor ends, however that happens.
//!
//! When one end of a pipe is closed, the kernel signals the owner of the other, and `fcntl` lets
//! that be any group and any signal. The supervisor holds both ends, so whichever closes first kills.

#![expect(unsafe_code, reason = "no library wraps F_SETOWN and F_SETSIG")]

use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::errno::Errno;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

/// From the kernel's `asm-generic/fcntl.h`. `libc` has it only for some targets.
const F_SETSIG: libc::c_int = 10;

/// The group is killed when this is dropped. The kernel does not know it by its id, so no later
/// group with that id is harmed.
pub(crate) struct Group {
    /// The command's pid, which is also the group's id.
    pub(crate) leader: i32,
    _pipe: (PipeReader, PipeWriter),
}

impl Group {
    /// Starts the command as the leader of a new group.
    pub(crate) fn start(command: &mut Command) -> io::Result<Self> {
        let pipe = io::pipe()?;
        let ends = [pipe.0.as_raw_fd(), pipe.1.as_raw_fd()];
        // The child does this, so that the command never runs before the kernel would kill it.
        let arm = move || {
            let owner = (libc::F_SETOWN, -Pid::this().as_raw());
            let settings = [owner, (F_SETSIG, libc::SIGKILL), (libc::F_SETFL, libc::O_ASYNC)];
            for end in ends {
                for (setting, value) in settings {
                    // SAFETY: The descriptor is open, and each of these settings takes an integer.
                    Errno::result(unsafe { libc::fcntl(end, setting, value) })?;
                }
            }
            Ok(())
        };
        // SAFETY: `arm` allocates nothing, and its two system calls are async-signal-safe.
        let leader = unsafe { command.process_group(0).pre_exec(arm) }.spawn()?.id().cast_signed();
        Ok(Self { leader, _pipe: pipe })
    }

    /// It also wakes a command that has been stopped, as one is that reads the terminal. The leader
    /// must not have been reaped, or the id may be another's.
    pub(crate) fn signal(&self, signal: Signal) {
        for signal in [signal, Signal::SIGCONT] {
            // This fails only if nothing is left that may be signalled.
            let _ = killpg(Pid::from_raw(self.leader), signal);
        }
    }
}
