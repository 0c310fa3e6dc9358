//! When a sequencer is seen to be dead, and when its standby first grants a token.

use std::time::{Duration, Instant};

use futures_util::future::{OptionFuture, join};
use milonga_protocol::transport::{Dialer, Peer};
use milonga_protocol::wire::{Address, Epoch, StreamId};
use tokio::sync::oneshot;
use tokio::time::sleep;

use crate::Result;
use crate::load::on_own_thread;

const LONG_POLL: Duration = Duration::from_secs(1);
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(1);

/// A client that waits, on a thread of its own, for the end of an epoch.
pub(super) struct TakeoverObserver {
    pub(super) dialer: Dialer,
    pub(super) epoch: Epoch,
    /// The epoch's sequencer, if its connections are going to close.
    pub(super) doomed: Option<Address>,
    pub(super) standby: Address,
    /// The stream to take a token on. The token is never written.
    pub(super) stream: Option<StreamId>,
}

/// What it saw.
pub(super) struct Takeover {
    /// When its connection to the sequencer closed. A controller suspects on the same sign.
    pub(super) suspected: Option<Instant>,
    /// When it had a token of a later epoch. It learns of the epoch and then asks, as any client
    /// must, so another's token may come a little sooner.
    pub(super) granted: Instant,
}

impl TakeoverObserver {
    /// Connects, and gives a future of what it then sees.
    pub(super) async fn start(self) -> Result<impl Future<Output = Result<Takeover>>> {
        let (connected, connection) = oneshot::channel();
        let seen = on_own_thread("observer", async move {
            let doomed = self.doomed.clone().map(|address| self.dialer.peer(address));
            let standby = self.dialer.peer(self.standby.clone());
            for server in doomed.iter().chain([&standby]) {
                server.status().await?;
            }
            let _ = connected.send(());
            let closed = OptionFuture::from(doomed.as_ref().map(|doomed| self.closed(doomed)));
            let (suspected, granted) = join(closed, self.granted(&standby)).await;
            Ok(Takeover { suspected, granted })
        })?;
        // If it could not connect, `seen` says why.
        let _ = connection.await;
        Ok(seen)
    }

    async fn closed(&self, sequencer: &Peer) -> Instant {
        while let Ok(None) = sequencer.layout(self.epoch, LONG_POLL.into()).await {}
        Instant::now()
    }

    async fn granted(&self, standby: &Peer) -> Instant {
        loop {
            let granted = match standby.layout(self.epoch, LONG_POLL.into()).await {
                Ok(Some(layout)) => {
                    let stream = self.stream.map(|stream| (stream, 0));
                    standby.tokens(layout.epoch_id(), 1, stream.as_slice()).await
                }
                Ok(None) => continue,
                Err(error) => Err(error),
            };
            match granted {
                Ok(_) => return Instant::now(),
                Err(_) => sleep(PAUSE_AFTER_ERROR).await,
            }
        }
    }
}
