//! The commands, for `ip` and `tc`, that make a network.

use std::fmt;
use std::net::Ipv4Addr;

use crate::Profile;

/// What a link may send at once after a rest, as time at its rate. The kernel's timers are late by
/// less than this, so the link keeps its rate.
const BURST_S: f64 = 0.0005;
/// Room for an entry of 4 KiB, which then crosses the switches in one piece.
const LEAST_BURST: f64 = 5120.0;
const LARGEST_PACKET: u64 = 65_536;
/// A port's buffer, as a switch has. On a slow link it is less, so that a heartbeat behind a full
/// one is still in time.
const BUFFER: f64 = 1_048_576.0;
const LONGEST_QUEUE_S: f64 = 0.2;

/// What a machine is plugged into.
#[derive(Clone, Copy)]
pub(super) enum Switch {
    Core,
    Rack(usize),
}

impl fmt::Display for Switch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Core => f.write_str("core"),
            Self::Rack(number) => write!(f, "rack{number}"),
        }
    }
}

/// What to do in one namespace, in this order.
#[derive(Default)]
pub(super) struct LinkCommands {
    pub(super) ip: Vec<String>,
    pub(super) tc: Vec<String>,
}

impl LinkCommands {
    /// Without IPv6, which would chatter on every link.
    fn raise(&mut self, device: impl fmt::Display) {
        self.ip.push(format!("link set dev {device} addrgenmode none"));
        self.ip.push(format!("link set dev {device} up"));
    }

    fn plug(&mut self, device: &str, switch: Switch) {
        self.ip.push(format!("link set dev {device} master {switch}"));
        self.raise(device);
    }

    /// Limits what `device` sends.
    fn shape(&mut self, device: &str, bytes_per_s: f64) {
        let (bits, burst) = ((bytes_per_s * 8.0) as u64, burst(bytes_per_s));
        let limit = BUFFER.min(bytes_per_s * LONGEST_QUEUE_S) as u64 + 2 * burst;
        self.tc.push(format!(
            "qdisc add dev {device} root tbf rate {bits}bit burst {burst} limit {limit}"
        ));
    }
}

fn burst(bytes_per_s: f64) -> u64 {
    (bytes_per_s * BURST_S).clamp(LEAST_BURST, 64.0 * BUFFER) as u64
}

/// One network. Its hosts are numbered from 0, and this process comes after the last.
pub(super) struct Topology<'a> {
    /// Tells it from this process's other networks.
    pub(super) number: u8,
    pub(super) hosts: usize,
    pub(super) profile: &'a Profile,
}

impl Topology<'_> {
    pub(super) fn address(&self, host: usize) -> Ipv4Addr {
        Ipv4Addr::from_bits(Ipv4Addr::new(10, self.number, 0, 1).to_bits() + host as u32)
    }

    fn hardware_address(&self, host: usize) -> String {
        let [_, network, high, low] = self.address(host).octets();
        format!("02:00:00:{network:02x}:{high:02x}:{low:02x}")
    }

    fn harness_device(&self) -> String {
        format!("testbed{}", self.number)
    }

    /// The bridges and every link, given each host's switch and namespace.
    pub(super) fn switches(
        &self,
        hosts: impl Iterator<Item = (Switch, String)>,
        harness_pid: u32,
    ) -> LinkCommands {
        let (mut script, network) = (LinkCommands::default(), self.profile.network);
        let racks = (0..self.profile.storage.racks).map(Switch::Rack);
        for switch in racks.clone().chain([Switch::Core]) {
            script.ip.push(format!("link add name {switch} type bridge mcast_snooping 0"));
            script.raise(switch);
        }
        for rack in racks {
            let (up, down) = (format!("from-{rack}"), format!("to-{rack}"));
            script.ip.push(format!("link add name {up} type veth peer name {down}"));
            for (device, switch) in [(up, rack), (down, Switch::Core)] {
                script.plug(&device, switch);
                script.shape(&device, network.between_racks);
            }
        }
        let cable = |script: &mut LinkCommands, host, switch, device: &str, namespace: &str| {
            let (port, mac) = (format!("port{host}"), self.hardware_address(host));
            script.ip.push(format!(
                "link add name {port} type veth peer name {device} address {mac} netns {namespace}"
            ));
            script.plug(&port, switch);
            port
        };
        for (host, (switch, namespace)) in hosts.enumerate() {
            let port = cable(&mut script, host, switch, "eth0", &namespace);
            script.shape(&port, network.link);
        }
        let harness = harness_pid.to_string();
        cable(&mut script, self.hosts, Switch::Core, &self.harness_device(), &harness);
        script
    }

    pub(super) fn host(&self, host: usize) -> LinkCommands {
        let mut script = self.interface(host, "eth0");
        script.ip.push("link set dev lo up".into());
        script.shape("eth0", self.profile.network.link);
        script
    }

    /// For `ip` alone, since this process's link is not part of the model.
    pub(super) fn harness(&self) -> Vec<String> {
        self.interface(self.hosts, &self.harness_device()).ip
    }

    fn interface(&self, host: usize, device: &str) -> LinkCommands {
        let mut script = LinkCommands::default();
        // tbf cuts up a packet that is larger than its burst, which costs much more CPU.
        let packet = LARGEST_PACKET.min(burst(self.profile.network.link) * 94 / 100);
        script.ip.push(format!("link set dev {device} gso_max_size {packet}"));
        script.ip.push(format!("address add {}/16 dev {device}", self.address(host)));
        script.raise(device);
        // All namespaces share one table of learned neighbours, which by default has 1,024 places:
        // too few for 37 hosts. Permanent entries do not count.
        script.ip.extend((0..=self.hosts).filter(|other| *other != host).map(|other| {
            let (address, mac) = (self.address(other), self.hardware_address(other));
            format!("neighbour add {address} lladdr {mac} dev {device} nud permanent")
        }));
        script
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_modelled_link_is_shaped_at_both_ends_to_the_scaled_rate() {
        let profile = &Profile::load("tango-2013").unwrap().slowed(10.0).unwrap();
        let topology = Topology { number: 0, hosts: 37, profile };
        let hosts = (0..37).map(|host| (Switch::Rack(host % 2), String::new()));
        let mut lines = topology.switches(hosts, 1).tc;
        lines.extend((0..37).flat_map(|host| topology.host(host).tc));
        let shaped_to = |rate| lines.iter().filter(|line| line.contains(rate)).count();
        assert_eq!((shaped_to(" 100000000bit"), shaped_to(" 2000000000bit")), (74, 4));
        assert_eq!(lines.len(), 78);
    }
}
