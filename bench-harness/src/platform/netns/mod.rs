//! A profile's machines as network namespaces.
//!
//! ```text
//! storage-0, client-0, … ══ rack0 ══╗
//!                                   ╠═ core ══ sequencer, spares
//! storage-1, client-1, … ══ rack1 ══╝    └──── this process
//! ```
//!
//! Each switch is a bridge and each link a veth pair. A double line is shaped at both ends.

mod namespace;
mod private;
mod topology;

use std::path::Path;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use milonga_local::{ClusterShape, DEFAULT_PORT, Machine, Placement, ServerHost};

use self::namespace::{NetNamespace, run_batch, tool};
pub use self::private::PrivateNetwork;
use self::topology::{LinkCommands, Switch, Topology};
use crate::{Error, Profile, Result};

/// Each knows the address of every other, so the work grows with the square of this.
const MAX_HOSTS: usize = 256;

/// Refuses a profile that cannot be emulated.
pub(super) fn check(profile: &Profile) -> Result<()> {
    let (name, hosts) = (&profile.name, profile.storage.machines + profile.clients.machines + 1);
    let problem = if profile.one_machine {
        format!("{name} describes one machine, so there is no network to emulate")
    } else if hosts.max(profile.storage.racks) > MAX_HOSTS {
        format!("{name} is too large to emulate: the most is {MAX_HOSTS} machines")
    } else {
        return Ok(());
    };
    Err(Error::Settings(problem))
}

/// Makes every machine of the profile, which has been slowed already, and one for each spare.
pub(super) fn build(
    _proof: PrivateNetwork,
    profile: &Profile,
    shape: &ClusterShape,
    binary: &Path,
) -> Result<Placement> {
    /// The kernel removes a network some time after it is dropped, so the next is numbered apart.
    static BUILT: AtomicU8 = AtomicU8::new(0);

    let Profile { name, storage, clients, .. } = profile;
    let active = shape.nodes() - shape.spares;
    if active > storage.machines {
        return Err(Error::Settings(format!(
            "{active} nodes are asked for, and {name} has {} storage machines; ask for fewer \
             chains, or copy the profile and add some",
            storage.machines
        )));
    }
    let racked = |kind, index| (format!("{kind}-{index}"), Switch::Rack(index % storage.racks));
    let mut places = vec![("sequencer".to_owned(), Switch::Core)];
    places.extend((0..storage.machines).map(|index| racked("storage", index)));
    // Outside both racks, a spare can stand in for a node of either.
    places.extend((0..shape.spares).map(|index| (format!("spare-{index}"), Switch::Core)));
    places.extend((0..clients.machines).map(|index| racked("client", index)));

    let topology = Topology { number: BUILT.fetch_add(1, Relaxed), hosts: places.len(), profile };
    let switches = NetNamespace::new()?;
    let hosts: Vec<_> = places.iter().map(|_| NetNamespace::new()).collect::<Result<_>>()?;
    let ports = places.iter().zip(&hosts).map(|((_, switch), host)| (*switch, host.path()));
    apply(&switches, &topology.switches(ports, std::process::id()))?;
    run_batch(tool("ip"), &topology.harness())?;
    hosts.iter().enumerate().try_for_each(|(index, host)| apply(host, &topology.host(index)))?;

    let mut servers =
        places.into_iter().zip(hosts).enumerate().map(|(index, ((name, at), host))| {
            let server = ServerHost::new(
                Machine::new(name, binary.into(), host),
                topology.address(index).to_string(),
            );
            ServerHost { rack: Some(at.to_string()), ..server }
        });
    let sequencer = servers.next().expect("it is the first place");
    let mut nodes: Vec<_> = servers.by_ref().take(storage.machines + shape.spares).collect();
    let idle: Vec<_> = nodes.drain(active..storage.machines).map(|server| server.machine).collect();
    Ok(Placement {
        first_port: Some(DEFAULT_PORT),
        pace: Some(profile.drive.pace()),
        stripe: Some(storage.stripe as u32),
        resources: Some(Box::new((switches, idle))),
        ..Placement::new(sequencer, nodes, servers.map(|server| server.machine).collect())
    })
}

fn apply(namespace: &NetNamespace, script: &LinkCommands) -> Result<()> {
    run_batch(namespace.tool("ip"), &script.ip)?;
    run_batch(namespace.tool("tc"), &script.tc)
}
