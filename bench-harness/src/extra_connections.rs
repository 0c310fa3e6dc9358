//! Connections that do no work, to show what they cost those that do.

use std::io;
use std::time::Duration;

use futures_util::future::try_join_all;
use milonga_local::{Doing, Endpoint};
use milonga_protocol::transport::{Dialer, Socket};
use milonga_protocol::wire::limits::MAX_FRAME;
use milonga_protocol::wire::{Address, Epoch, Request, Wait, frame};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use serde::{Deserialize, Serialize};
use tokio::io::AsyncWriteExt;
use tokio::time::timeout;

use crate::Result;

/// Their replies are more than the sockets of a connection hold.
const UNREAD_REQUESTS: u64 = 40_000;
const STALL_TIME: Duration = Duration::from_secs(2);

/// The connections that each server is given beside the load's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ExtraConnections {
    /// Those that greet, and then say nothing.
    pub idle: usize,
    /// Half of these stop in the middle of the largest frame. The others ask, and never read.
    pub stalled: usize,
}

impl ExtraConnections {
    /// Opens them. They last as long as the sockets do.
    pub(crate) async fn open_all(self, endpoint: &Endpoint) -> Result<Vec<Box<dyn Socket>>> {
        let files = Resource::RLIMIT_NOFILE;
        getrlimit(files)
            .and_then(|(_, hard)| setrlimit(files, hard, hard))
            .doing("allow more open files")?;
        let half_a_frame =
            [&(MAX_FRAME as u32).to_le_bytes()[..], &vec![0; MAX_FRAME / 2]].concat();
        let (mut questions, request) =
            (Vec::new(), Request::Layout { after: Epoch(0), wait: Wait::NONE });
        (0..UNREAD_REQUESTS).for_each(|id| frame::encode(id, &request, &mut questions));

        let (dialer, mut sockets, stalls) =
            (endpoint.dialer(), Vec::new(), [half_a_frame, questions]);
        for server in &endpoint.servers {
            for _ in 0..self.idle {
                sockets.push(open(&dialer, server).await?);
            }
            let stall = async |bytes: &Vec<u8>| {
                let mut socket = open(&dialer, server).await?;
                // A server that has stopped reading is the stall that was wanted.
                let sent = timeout(STALL_TIME, socket.write_all(bytes)).await;
                sent.unwrap_or(Ok(())).doing(&format!("write to {server}")).map(|()| socket)
            };
            sockets
                .extend(try_join_all(stalls.iter().cycle().take(self.stalled).map(stall)).await?);
        }
        Ok(sockets)
    }
}

async fn open(dialer: &Dialer, server: &Address) -> milonga_local::Result<Box<dyn Socket>> {
    dialer
        .open(server)
        .await
        .map_err(io::Error::other)
        .doing(&format!("add a connection to {server}"))
}
