//! The mode that a gateway reports.
//!
//! No gateway leads the others, but Solr's status page and the usual alerts take an ensemble to be
//! broken unless exactly one member says that it does. Nothing else depends on the mode.

use std::convert::Infallible;
use std::time::Duration;

use futures_util::future::join_all;
use milonga_protocol::transport::Dialer;
use milonga_protocol::wire::Address;
use milonga_protocol::wire::handshake::ConnectionRole;
use tokio::time::sleep;

use crate::gateway::{Gateway, lock};
use crate::registry;

const PROBE_INTERVAL: Duration = Duration::from_secs(1);

/// Gateways that monitors are to see as one ensemble. All must have the same list.
#[derive(Clone, Debug)]
pub struct Ensemble {
    members: Vec<Address>,
    /// Where this gateway is among them.
    own: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mode {
    Standalone,
    Leader { followers: usize },
    Follower,
}

impl Ensemble {
    /// None unless `own` is among the members. Their order does not matter.
    pub fn new(mut members: Vec<Address>, own: &Address) -> Option<Self> {
        members.sort();
        members.dedup();
        Some(Self { own: members.iter().position(|member| member == own)?, members })
    }

    /// This gateway's number, from one.
    pub(crate) fn server_id(&self) -> usize {
        self.own + 1
    }

    /// The first member that serves is called the leader.
    fn mode(&self, serving: &[bool]) -> Mode {
        match serving.split_at(self.own) {
            ([], [_]) => Mode::Standalone,
            (earlier, [_, later @ ..]) if !earlier.contains(&true) => {
                Mode::Leader { followers: later.iter().filter(|serves| **serves).count() }
            }
            _ => Mode::Follower,
        }
    }
}

impl Mode {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Standalone => "standalone",
            Self::Leader { .. } => "leader",
            Self::Follower => "follower",
        }
    }
}

impl Gateway {
    /// Keeps the mode up to date, so that no four-letter word waits for another gateway.
    pub(crate) async fn watch_ensemble(&self) -> Infallible {
        let Some(ensemble) = &self.settings.ensemble else { return std::future::pending().await };
        let tls = self.settings.security.cluster_tls();
        let dialer = &Dialer::new(ConnectionRole::Client, None).with_tls(tls);
        let serves = async |(nth, member)| {
            nth == ensemble.own
                || registry::probe(dialer, member).await.is_some_and(|report| report.is_serving)
        };
        loop {
            let serving = join_all(ensemble.members.iter().enumerate().map(serves)).await;
            *lock(&self.mode) = ensemble.mode(&serving);
            sleep(PROBE_INTERVAL).await;
        }
    }
}
