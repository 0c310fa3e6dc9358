//! How full the log is, for the hosts whose checkpoints that would hasten.

use std::convert::Infallible;
use std::time::Duration;

use milonga_client::{Client, Fullness, Space};
use tokio::sync::{Notify, watch};
use tokio::time::sleep;

/// How often the sequencer is asked, while the log has room and while it is short of it.
const ROUTINE: Duration = Duration::from_millis(500);
const HURRIED: Duration = Duration::from_millis(100);

/// One poll serves all of a runtime's hosts, and there is none while no host listens.
#[derive(Default)]
pub(crate) struct SpaceWatch {
    space: watch::Sender<Space>,
    has_listener: Notify,
}

impl SpaceWatch {
    /// It tells of each change that can make a checkpoint due.
    pub(crate) fn listen(&self) -> watch::Receiver<Space> {
        self.has_listener.notify_one();
        self.space.subscribe()
    }

    /// What was last heard, or that the log has room.
    pub(crate) fn last(&self) -> Space {
        *self.space.borrow()
    }

    pub(crate) async fn run(&self, client: &Client) -> Infallible {
        loop {
            let is_ample = self.last().fullness == Fullness::Ample;
            sleep(if is_ample { ROUTINE } else { HURRIED }).await;
            if is_ample && self.space.is_closed() {
                self.has_listener.notified().await;
            } else {
                self.refresh(client).await;
            }
        }
    }

    pub(crate) async fn refresh(&self, client: &Client) {
        // A sequencer that has just started knows nothing yet.
        let Ok(space @ Space { capacity: 1.., .. }) = client.space().await else { return };
        self.space.send_if_modified(|last| {
            let last = std::mem::replace(last, space);
            (last.fullness, last.is_held) != (space.fullness, space.is_held)
                || last.available() < space.available() / 2
        });
    }
}
