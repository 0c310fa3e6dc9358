//! Ports that stay a cluster's own while its servers come and go.

use std::future::ready;
use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::ops::Range;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::time::Duration;

use crate::retry::retry;
use crate::{Error, Result};

/// Below the ports that Linux gives to outgoing connections, any of which could otherwise take
/// the port of a server that is down.
const FREE_RANGE: Range<u16> = 10_000..32_000;
/// Above those, and still below the outgoing ones.
const RESERVED_RANGE: Range<u16> = 32_300..32_700;
/// The names of claims, and of reservations, begin with these.
const CLAIM: &str = "milonga-port";
const RESERVATION: &str = "milonga-reserved-port";
const FREE_ATTEMPTS: usize = 64;
/// How long a cluster that was just killed has to lose its claims.
const CLAIM_TIMEOUT: Duration = Duration::from_millis(500);
/// How long the servers that it left have to notice, and stop.
const LISTEN_TIMEOUT: Duration = Duration::from_secs(3);

/// Consecutive ports that no other cluster will use.
///
/// Each is claimed by the name of an abstract socket. Like the port, the name belongs to the
/// network namespace, and the kernel frees it however its holder ends.
pub struct PortRange {
    /// The lowest of them.
    pub first: u16,
    _claims: Vec<UnixDatagram>,
}

impl PortRange {
    /// Ports of other machines, which this one cannot claim.
    pub(crate) fn elsewhere(first: u16) -> Self {
        Self { first, _claims: Vec::new() }
    }

    /// The `count` ports from `first`.
    pub(crate) async fn exactly(first: u16, count: usize) -> Result<Self> {
        if first == 0 || usize::from(first) + count - 1 > usize::from(u16::MAX) {
            let last = usize::from(u16::MAX) + 1 - count;
            let why = format!("{count} ports are needed, so the first must be from 1 to {last}");
            return Err(Error::Settings(why));
        }
        let ports = retry(CLAIM_TIMEOUT, || ready(Self::claim(CLAIM, first, count))).await?;
        retry(LISTEN_TIMEOUT, || ready(each(first, count, listen))).await?;
        Ok(ports)
    }

    /// Any `count` consecutive ports that are free on loopback.
    pub fn free(count: usize) -> Result<Self> {
        Self::search(CLAIM, FREE_RANGE, count)
    }

    /// Free ports for a cluster that another process starts, such as `milonga dev --port`. That
    /// process can claim them, and no search for free ports finds them while it is down.
    pub fn reserve(count: usize) -> Result<Self> {
        Self::search(RESERVATION, RESERVED_RANGE, count)
    }

    fn search(kind: &str, among: Range<u16>, count: usize) -> Result<Self> {
        let attempt = || {
            let first = fastrand::u16(among.clone());
            let ports = Self::claim(kind, first, count)?;
            each(first, count, listen).map(|_| ports)
        };
        (1..FREE_ATTEMPTS).find_map(|_| attempt().ok()).map_or_else(attempt, Ok)
    }

    fn claim(kind: &str, first: u16, count: usize) -> Result<Self> {
        let name = |port| SocketAddr::from_abstract_name(format!("{kind}-{port}"));
        let claims = each(first, count, |port| UnixDatagram::bind_addr(&name(port)?))?;
        Ok(Self { first, _claims: claims })
    }
}

fn listen(port: u16) -> io::Result<()> {
    TcpListener::bind((Ipv4Addr::LOCALHOST, port)).map(drop)
}

fn each<T>(first: u16, count: usize, take: impl Fn(u16) -> io::Result<T>) -> Result<Vec<T>> {
    let ports = (first..=u16::MAX).take(count);
    ports.map(|port| take(port).map_err(|cause| Error::Port { port, cause })).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn ports_are_held_although_nothing_listens() {
        let held = PortRange::free(3).unwrap();
        let last = held.first + 2;
        assert!(
            matches!(PortRange::claim(CLAIM, last, 1), Err(Error::Port { port, .. }) if port == last)
        );
        drop(held);
        PortRange::exactly(last, 1).await.unwrap();
    }

    #[tokio::test]
    async fn reserved_ports_can_be_claimed_and_not_reserved_again() {
        let reserved = PortRange::reserve(2).unwrap();
        assert!(PortRange::claim(RESERVATION, reserved.first + 1, 1).is_err());
        PortRange::exactly(reserved.first, 2).await.unwrap();
    }

    #[tokio::test]
    async fn ports_past_the_last_are_refused() {
        assert!(matches!(PortRange::exactly(65_534, 3).await, Err(Error::Settings(_))));
    }
}
