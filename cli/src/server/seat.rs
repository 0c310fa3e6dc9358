//! Which of a cluster file's servers this machine runs.

use std::net::{IpAddr, UdpSocket};

use milonga_wire::Address;

/// The address of this machine that a server's host stands for, if it is this machine.
pub(crate) fn local_ip(server: &Address) -> Option<IpAddr> {
    // The kernel binds a socket only to an address of its own. Nothing is sent.
    Some(UdpSocket::bind((server.bare_host(), 0)).ok()?.local_addr().ok()?.ip())
}

/// The server that `--listen` means: the one with that address, or on this machine with that port
/// if it is a wildcard. With no `--listen`, it is the only one, or the only one on this machine.
pub(super) fn find<'a, T>(
    servers: &'a [T],
    address: impl Fn(&T) -> &Address,
    listen: Option<&Address>,
) -> Option<&'a T> {
    let port = |address: &Address| address.as_str()[address.host().len()..].to_owned();
    let is_wildcard =
        |listen: &Address| listen.bare_host().parse().is_ok_and(|ip: IpAddr| ip.is_unspecified());
    let mut candidates = servers.iter().filter(|server| match listen {
        Some(listen) if !is_wildcard(listen) => address(server) == listen,
        _ if listen.is_some_and(|listen| port(listen) != port(address(server))) => false,
        _ => servers.len() == 1 || local_ip(address(server)).is_some(),
    });
    candidates.next().filter(|_| candidates.next().is_none())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found(servers: &[&str], listen: Option<&str>) -> Option<String> {
        let servers = Vec::from_iter(servers.iter().map(|it| it.parse::<Address>().unwrap()));
        find(&servers, |it| it, listen.map(|it| it.parse().unwrap()).as_ref())
            .map(ToString::to_string)
    }

    #[test]
    fn a_server_is_found_only_if_one_alone_fits() {
        // The first is an address for documentation, which no machine has.
        let (far, near, twin) = ("192.0.2.1:1", "127.0.0.1:1", "127.0.0.1:2");
        assert_eq!(found(&[far], None).unwrap(), far);
        assert_eq!(found(&[far, near], None).unwrap(), near);
        assert_eq!(found(&[far, near], Some(far)).unwrap(), far);
        assert_eq!(found(&[far, near, twin], Some("0.0.0.0:2")).unwrap(), twin);
        assert_eq!(found(&[far, near, twin], None), None);
        assert_eq!(found(&[far], Some(near)), None);
    }
}
