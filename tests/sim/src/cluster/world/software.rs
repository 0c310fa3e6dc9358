//! What each kind of server runs, from a start to a crash.

use std::convert::Infallible;
use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;
use milonga_control::Controller;
use milonga_keeper::Keeper;
use milonga_node::RecoveredUnit;
use milonga_protocol::wire::ProcessId;
use milonga_runtime::Config;
use milonga_server::shell::{ServerCore, ServerIdentity};
use tokio::task::spawn_local;

use super::host::SimHost;
use super::process::serve;
use super::{Machine, World};
use crate::cluster::SUSPICION;

const LEAP: Duration = SUSPICION.saturating_mul(4);

/// One run of the server on `machine`.
pub(in crate::cluster) async fn boot(world: Rc<World>, machine: Machine) -> turmoil::Result {
    let starts = world.fabric.state().condition(machine).starts;
    let mut rng = world.seed.rng(format_args!("{machine}, run {starts}"));
    let process = ProcessId::from_bytes(rng.u128(..).to_le_bytes());
    let identity = ServerIdentity { cluster: world.cluster_id(), process, pid: starts };
    match match machine {
        Machine::Node(number) => node(world, number, identity, rng).await,
        Machine::Sequencer(number) => sequencer(world, number, identity, rng).await,
        _ => unreachable!("{machine} runs no server"),
    } {}
}

/// As in production, a drive that cannot be recovered is left out.
async fn node(world: Rc<World>, number: usize, identity: ServerIdentity, rng: Rng) -> Infallible {
    let (mut units, mut bays) = (Vec::new(), world.nodes.borrow()[number].bays.clone());
    bays.retain(|bay| {
        let unit = RecoveredUnit::recover(&bay.drive(), &bay.path, identity.cluster);
        unit.map(|unit| units.push(unit))
            .inspect_err(|error| tracing::error!("{}: {error}", bay.path))
            .is_ok()
    });
    let mut cores =
        milonga_node::cores(identity, units, world.shape.cores, world.shape.index_cache_bytes);
    cores.iter_mut().for_each(ServerCore::open_to_all);
    let machine = Machine::Node(number);
    serve(world.clone(), machine, cores, SimHost::new(world, machine, bays, rng)).await
}

async fn sequencer(
    world: Rc<World>,
    number: usize,
    identity: ServerIdentity,
    rng: Rng,
) -> Infallible {
    let machine = Machine::Sequencer(number);
    let (store, dialer) = (world.store.seen_from(machine), world.dialer(machine));
    let controller =
        Controller::new(world.address(machine), world.saved_file.clone(), store, dialer);
    let host = world.clone();
    spawn_local(async move {
        let signals = &host.signals[number];
        host.fabric.while_awake(machine, controller.run(signals.stop.notified())).await;
        signals.stopped.notify_waiters();
    });
    spawn_local(leap(world.clone(), number));
    if world.shape.has_keepers {
        spawn_local(keeper(world.clone(), machine));
    }

    let mut cores =
        milonga_sequencer::cores(identity, world.shape.cores, world.shape.streams_per_epoch);
    cores.iter_mut().for_each(ServerCore::open_to_all);
    serve(world.clone(), machine, cores, SimHost::new(world, machine, Vec::new(), rng)).await
}

async fn keeper(world: Rc<World>, machine: Machine) -> Infallible {
    let keeper = Keeper::new(world.address(machine), world.dialer(machine), Default::default());
    // A client's seed is from the same series.
    let host = world.clone();
    let config = move || Config::default().simulation_seed(host.serial() as u64);
    world.fabric.while_awake(machine, keeper.run_with(config)).await
}

/// Moves this machine's clock alone, so that all its timers run out at once.
async fn leap(world: Rc<World>, sequencer: usize) {
    loop {
        world.signals[sequencer].leap.notified().await;
        world.leaps.update(|leaps| leaps + LEAP);
        tokio::time::advance(LEAP).await;
    }
}
