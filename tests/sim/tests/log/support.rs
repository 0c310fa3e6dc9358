//! Running a script, and the steps that many scripts share.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{join, join_all};
use milonga_protocol::transport::UnitClient;
use milonga_protocol::wire::{Layout, MemberState, Offset, StreamId};
use milonga_sim::cluster::{Cluster, Machine, NodeShape, Shape, Simulation, TICK, User};
use tokio::time::{sleep, timeout};

/// Each script runs under this many seeds, which decide its latencies and torn writes.
const SEEDS: u64 = 4;
/// Long enough for a call to get as far as the network lets it, and too short to raise suspicion.
pub(crate) const MOMENT: Duration = TICK.saturating_mul(20);

/// Runs a script, reads every copy of everything, and checks the history.
pub(crate) fn run(shape: Shape, script: impl AsyncFnOnce(&Cluster) + Copy + 'static) {
    run_unaudited(shape, async move |cluster| {
        script(cluster).await;
        cluster.steadied().await;
        cluster.audit().await;
    });
}

/// Runs a script, and checks the history.
pub(crate) fn run_unaudited(shape: Shape, script: impl AsyncFnOnce(&Cluster) + Copy + 'static) {
    for seed in 0..SEEDS {
        let simulation = Simulation { seed, shape: shape.clone(), bug: None };
        if let Err(failure) = simulation.run(async move |cluster| script(&cluster).await) {
            panic!("with seed {seed}: {failure}");
        }
    }
}

/// One chain of `copies` nodes, which takes appends with any number of them.
pub(crate) fn chain_of(copies: usize) -> Shape {
    let nodes = vec![NodeShape::default(); copies];
    Shape { copies, min_copies: 1, nodes, ..Shape::mirrored(1) }
}

/// Each word is a node's rack, and `?` if it is a spare.
pub(crate) fn racks(nodes: &str) -> Shape {
    let node =
        |word: &str| NodeShape { rack: word[..1].into(), spare: word.ends_with('?'), drives: 1 };
    Shape { nodes: nodes.split(' ').map(node).collect(), ..Shape::mirrored(1) }
}

pub(crate) fn rack(cluster: &Cluster, name: &str) -> Vec<Machine> {
    Vec::from_iter(cluster.nodes().into_iter().filter(|node| cluster.spec(*node).rack == name))
}

/// The nodes of the first chain, head first.
pub(crate) fn first_chain<const COPIES: usize>(cluster: &Cluster) -> [Machine; COPIES] {
    cluster.chain(Offset(0)).try_into().expect("the chain has that many units")
}

/// The first unit of a node, in the current epoch.
pub(crate) fn unit(cluster: &Cluster, node: Machine) -> UnitClient {
    let view = cluster.routes();
    let member = view.layout.members.iter().find(|member| member.node == node.address());
    view.unit(member.expect("the node is a member").id).clone()
}

pub(crate) fn is_evicted(layout: &Layout, node: Machine) -> bool {
    layout.members.iter().any(|it| it.node == node.address() && it.state != MemberState::Current)
}

pub(crate) async fn eviction(cluster: &Cluster, node: Machine) -> Arc<Layout> {
    cluster.until(&format!("{node} is evicted"), |layout| is_evicted(layout, node)).await
}

/// Kills the sequencer, and returns the layout in which a standby takes over.
pub(crate) async fn fail_over(cluster: &Cluster) -> Arc<Layout> {
    let (old, active) = (cluster.layout(), cluster.active());
    cluster.kill(&[active]).await;
    let new = cluster.until("a standby has taken over", |it| it.sequencer != old.sequencer).await;
    cluster.start(&[active]).await;
    new
}

/// Keeps the controllers from starting an epoch, until the result is dropped.
pub(crate) fn freeze(cluster: &Cluster) -> impl Drop + use<> {
    cluster.cut(&cluster.sequencers(), &[Machine::Store])
}

pub(crate) async fn reboot(cluster: &Cluster, machines: &[Machine]) {
    cluster.power_cut(machines).await;
    cluster.start(machines).await;
    sleep(TICK).await;
}

/// `count` consecutive offsets.
pub(crate) fn consecutive(first: Offset, count: usize) -> Vec<Offset> {
    (0..count).map(|number| first.plus(number)).collect()
}

/// Makes `count` appends at once, and returns their offsets in order.
pub(crate) async fn append_many(user: &User, streams: &[StreamId], count: usize) -> Vec<Offset> {
    let results = join_all((0..count).map(|_| user.append(streams))).await;
    let mut offsets = Vec::from_iter(results.into_iter().map(Result::unwrap));
    offsets.sort_unstable();
    offsets
}

/// The offset of every entry in the log, as a new client reads it.
pub(crate) async fn whole_log(cluster: &Cluster) -> Vec<Offset> {
    cluster.user().await.reader(None, None).drain().await.unwrap()
}

/// Does what a client does that dies right after its tokens. Returns the first.
pub(crate) async fn leave_holes(cluster: &Cluster, streams: &[StreamId], count: u32) -> Offset {
    let (view, streams) =
        (cluster.routes(), Vec::from_iter(streams.iter().map(|it| (*it, count - 1))));
    view.sequencer.unwrap().tokens(view.layout.epoch_id(), count, &streams).await.unwrap().first
}

/// Has a client die when the head of the first chain has its entry, and no other unit does.
pub(crate) async fn die_after_head(cluster: &Cluster, streams: &[StreamId]) -> Offset {
    die_after_head_with(cluster, streams, 1).await
}

/// The same with a part of `count` entries. Returns the first one's offset.
pub(crate) async fn die_after_head_with(
    cluster: &Cluster,
    streams: &[StreamId],
    count: usize,
) -> Offset {
    let user = cluster.user().await;
    let offset = user.check().await.unwrap();
    let _cut = cluster.cut_one_way(&[user.machine], &cluster.chain(offset)[1..]);
    timeout(MOMENT, user.append_many(streams, &vec![0; count]))
        .await
        .expect_err("the append is stuck");
    user.die();
    offset
}

/// Runs `call` until it is stuck for want of `unreached`, pauses its client for `meanwhile`, and
/// lets it go on.
pub(crate) async fn interrupt<T>(
    cluster: &Cluster,
    (user, unreached): (&User, Machine),
    call: impl Future<Output = T>,
    meanwhile: impl Future<Output = ()>,
) -> T {
    let cut = cluster.cut_one_way(&[user.machine], &[unreached]);
    let interruption = async {
        sleep(MOMENT).await;
        cluster.set_paused(user.machine, true);
        meanwhile.await;
        drop(cut);
        cluster.set_paused(user.machine, false);
    };
    join(call, interruption).await.0
}
