//! Which of a cluster file's servers this machine runs.

use std::net::{IpAddr, UdpSocket};

use milonga_protocol::wire::Address;

use super::{ClusterFile, NodeSpec, SequencerSpec};

/// The servers that fit are all elsewhere. This machine may not have its address or its name yet.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "none of {0} is an address of this machine; if that is not just a matter of time, correct the \
     cluster file or give --listen"
)]
pub struct NotHere(String);

impl ClusterFile {
    /// The node that is to listen at `listen`, or else the one on this machine, if one alone fits.
    pub fn node_here(&self, listen: Option<&Address>) -> Result<Option<&NodeSpec>, NotHere> {
        find(&self.nodes, |node| &node.address, listen)
    }

    /// The same for a sequencer.
    pub fn sequencer_here(
        &self,
        listen: Option<&Address>,
    ) -> Result<Option<&SequencerSpec>, NotHere> {
        find(&self.sequencers, |sequencer| &sequencer.address, listen)
    }
}

/// The address of this machine that a server's host stands for, if it is this machine.
pub fn local_ip(server: &Address) -> Option<IpAddr> {
    // The kernel binds a socket only to an address of its own. Nothing is sent.
    Some(UdpSocket::bind((server.bare_host(), 0)).ok()?.local_addr().ok()?.ip())
}

/// The server that `--listen` means: the one with that address, or on this machine with that port
/// if it is a wildcard. With no `--listen`, it is the only one, or the only one on this machine.
fn find<'a, T>(
    servers: &'a [T],
    address: impl Fn(&T) -> &Address,
    listen: Option<&Address>,
) -> Result<Option<&'a T>, NotHere> {
    let is_wildcard =
        |listen: &&Address| listen.bare_host().parse().is_ok_and(|ip: IpAddr| ip.is_unspecified());
    if let Some(listen) = listen.filter(|listen| !is_wildcard(listen)) {
        return Ok(servers.iter().find(|server| address(server) == listen));
    }
    let fits = |server: &&T| listen.is_none_or(|listen| listen.port() == address(server).port());
    let fitting = Vec::from_iter(servers.iter().filter(fits));
    let is_here = |server: &&T| servers.len() == 1 || local_ip(address(server)).is_some();
    match Vec::from_iter(fitting.iter().copied().filter(is_here))[..] {
        [only] => Ok(Some(only)),
        [] if !fitting.is_empty() => {
            Err(NotHere(Vec::from_iter(fitting.iter().map(|it| address(it).as_str())).join(", ")))
        }
        _ => Ok(None),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found(servers: &[&str], listen: Option<&str>) -> Result<Option<String>, NotHere> {
        let servers = Vec::from_iter(servers.iter().map(|it| it.parse::<Address>().unwrap()));
        find(&servers, |it| it, listen.map(|it| it.parse().unwrap()).as_ref())
            .map(|found| found.map(ToString::to_string))
    }

    #[test]
    fn a_server_is_found_only_if_one_alone_fits() {
        // The first is an address for documentation, which no machine has.
        let (far, near, twin) = ("192.0.2.1:1", "127.0.0.1:1", "127.0.0.1:2");
        assert_eq!(found(&[far], None), Ok(Some(far.into())));
        assert_eq!(found(&[far, near], None), Ok(Some(near.into())));
        assert_eq!(found(&[far, near], Some(far)), Ok(Some(far.into())));
        assert_eq!(found(&[far, near, twin], Some("0.0.0.0:2")), Ok(Some(twin.into())));
        assert_eq!(found(&[far, near, twin], None), Ok(None));
        assert_eq!(found(&[far], Some(near)), Ok(None));
        assert_eq!(found(&[far, near], Some("0.0.0.0:3")), Ok(None));
        assert_eq!(
            found(&[far, "192.0.2.1:2"], None),
            Err(NotHere("192.0.2.1:1, 192.0.2.1:2".into()))
        );
        assert_eq!(found(&[far, twin], Some("0.0.0.0:1")), Err(NotHere(far.into())));
    }
}
