//! A command's process group. The command leads it, and so cannot leave it.

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tokio::process::Child;

/// The group is killed when this is dropped.
pub(super) struct Group {
    id: Pid,
    /// For a holder: the group's warden.
    warden: Option<Child>,
}

impl Group {
    pub(super) fn new(id: i32, warden: Option<Child>) -> Self {
        Self { id: Pid::from_raw(id), warden }
    }

    pub(super) fn signal(&mut self, signal: Signal) {
        // A warden that ended well has killed the group, and its id may now be another's.
        let ended = self.warden.as_mut().and_then(|warden| warden.try_wait().ok()?);
        if !ended.is_some_and(|status| status.success()) {
            // This fails only if nothing is left to signal.
            let _ = killpg(self.id, signal);
        }
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.signal(Signal::SIGKILL);
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::process::ExitStatusExt;

    use tokio::process::Command;

    use super::*;

    #[tokio::test]
    async fn a_holder_leaves_the_id_alone_once_its_warden_has_ended_well() {
        for (warden, ends_by) in [("true", Signal::SIGTERM), ("false", Signal::SIGKILL)] {
            let mut leader = Command::new("sleep").arg("600").process_group(0).spawn().unwrap();
            let id = leader.id().unwrap().cast_signed();
            let mut warden = Command::new(warden).spawn().unwrap();
            warden.wait().await.unwrap();
            drop(Group::new(id, Some(warden)));
            killpg(Pid::from_raw(id), Signal::SIGTERM).unwrap();
            assert_eq!(leader.wait().await.unwrap().signal(), Some(ends_by as i32));
        }
    }
}
