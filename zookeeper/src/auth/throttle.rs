//! Slowing the guessing of passwords.
//!
//! To delay only refusals would slow nobody: a guesser would take silence for a no, and try the next
//! password on another connection. So each host's verdicts form one queue, in which a wrong password
//! holds up all that follow it.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv6Addr};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use tokio::time::Instant;

/// What a wrong password costs. A client that waits much longer for its answer times out, and then
/// tries again for ever.
pub(super) const PENALTY: Duration = Duration::from_millis(500);
/// The longest wait for a verdict.
pub(super) const MAX_WAIT: Duration = Duration::from_secs(5);

/// When each host that has guessed wrong lately can have its next verdict.
#[derive(Default)]
pub(super) struct Throttle(Mutex<HashMap<IpAddr, Instant>>);

impl Throttle {
    /// How long a host must wait for the verdict on a password, or none if it must never learn it.
    pub(super) fn book(&self, host: IpAddr, is_wrong: bool, now: Instant) -> Option<Duration> {
        let (host, mut hosts) =
            (network(host), self.0.lock().unwrap_or_else(PoisonError::into_inner));
        let queued = hosts.get(&host).map_or(Duration::ZERO, |free| free.duration_since(now));
        if queued + PENALTY > MAX_WAIT {
            return None;
        }
        if !is_wrong {
            return Some(queued);
        }
        if hosts.len() == hosts.capacity() {
            hosts.retain(|_, free| *free > now);
            let waiting = hosts.len();
            hosts.reserve(waiting);
        }
        hosts.insert(host, now + queued + PENALTY);
        Some(queued + PENALTY)
    }
}

/// An IPv6 host can take any address of its /64.
fn network(host: IpAddr) -> IpAddr {
    match host.to_canonical() {
        IpAddr::V6(host) => Ipv6Addr::from_bits(host.to_bits() >> 64 << 64).into(),
        host => host,
    }
}
