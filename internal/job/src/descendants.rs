//! Finding and ending all that a process has started.
//!
//! A process can leave its group and its session, but not the tree below a subreaper, which
//! adopts every orphan. So once a subreaper has no child, it has no descendant.

use std::collections::HashMap;
use std::io::{self, Write};
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::signal::{self, Signal};
use nix::unistd::{Pid, getpid};
use procfs::process::{Process, all_processes};
use rustix::process::{WaitOptions, wait};

/// The pause between two rounds of killing doubles from the first of these to the second.
const PAUSES: [Duration; 2] = [Duration::from_millis(1), Duration::from_millis(100)];

pub(crate) fn parent_of(pid: i32) -> Option<i32> {
    Some(Process::new(pid).ok()?.stat().ok()?.ppid)
}

/// Kills the descendants that `root` has now, and gives one that may not be killed, if any.
pub(crate) fn kill(root: i32) -> Option<i32> {
    let mut children = HashMap::<_, Vec<_>>::new();
    // A process that cannot be read has just ended, or is hidden because it is another user's.
    for stat in all_processes().into_iter().flatten().filter_map(|it| it.ok()?.stat().ok()) {
        children.entry(stat.ppid).or_default().push(stat.pid);
    }
    let (mut doomed, mut immune) = (children.remove(&root).unwrap_or_default(), None);
    while let Some(pid) = doomed.pop() {
        if signal::kill(Pid::from_raw(pid), Signal::SIGKILL) == Err(Errno::EPERM) {
            immune = Some(pid);
        }
        doomed.extend(children.remove(&pid).unwrap_or_default());
    }
    immune
}

/// Collects the children that have ended, and tells `ended` each one's pid and wait status. Says
/// whether any child is left.
pub(crate) fn reap(mut ended: impl FnMut(i32, i32)) -> bool {
    loop {
        match wait(WaitOptions::NOHANG) {
            Ok(Some((pid, status))) => ended(pid.as_raw_pid(), status.as_raw()),
            Ok(None) => return true,
            Err(_) => return false,
        }
    }
}

/// For a subreaper: kills until it has no descendant. That takes several rounds if they fork
/// meanwhile, and lasts for as long as one runs as another user.
pub(crate) fn end_all() {
    let ([mut pause, longest], mut has_warned) = (PAUSES, false);
    while reap(|_, _| {}) {
        if let Some(pid) = kill(getpid().as_raw()).filter(|_| !has_warned) {
            let warning = format!("warning: waiting for process {pid}, which may not be killed\n");
            let _ = io::stderr().write_all(warning.as_bytes());
            has_warned = true;
        }
        std::thread::sleep(pause);
        pause = longest.min(pause * 2);
    }
}
