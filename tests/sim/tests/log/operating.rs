//! Growing and shrinking, with a fault in the midst of it.

use std::sync::Arc;

use futures_util::future::join;
use milonga_control::{ControlError, Selection};
use milonga_protocol::wire::{Epoch, Layout, Offset, Request, UnitId, UnitOp};
use milonga_sim::cluster::{Cluster, Machine, Milestone, NodeShape, SUSPICION, Shape, TICK};
use tokio::time::sleep;

use crate::support::*;

async fn new_node(cluster: &Cluster) -> Machine {
    let node = cluster.assemble(NodeShape::default());
    cluster.start(&[node]).await;
    sleep(TICK).await;
    node
}

fn all_of(node: Machine) -> Selection {
    Selection { node: node.address(), drive: None }
}

async fn until_draining(cluster: &Cluster) {
    cluster.until("a unit drains", |layout| layout.members.iter().any(|it| it.draining)).await;
}

#[test]
fn a_chain_that_is_added_during_a_failover_takes_appends_with_no_data_moved() {
    run(Shape::mirrored(1), async |cluster| {
        let user = cluster.user().await;
        append_many(&user, &[], 10).await;
        let new = [new_node(cluster).await, new_node(cluster).await];
        let add = async {
            for node in new {
                cluster.operator().add(&cluster.spec(node)).await.unwrap();
            }
        };
        join(add, fail_over(cluster)).await;
        let offsets = append_many(&user, &[], 2).await;
        assert!(offsets.iter().any(|offset| cluster.chain(*offset) == new));
        assert_eq!(cluster.coverage().of(Milestone::Copy), 0);
    });
}

#[test]
fn a_drive_of_an_earlier_cluster_of_the_same_name_is_refused_and_its_layout_is_ignored() {
    for epoch in [Epoch(1), Epoch(1000)] {
        run(Shape::mirrored(1), async move |cluster| {
            let offsets = append_many(&cluster.user().await, &[], 10).await;
            let (node, ours) = (new_node(cluster).await, cluster.layout());
            let peer = cluster.peer(node);
            let unit = peer.status().await.unwrap().units[0].id;
            let install = |layout: Layout| {
                let (epoch, op) = (layout.epoch, UnitOp::Install(Arc::new(layout)));
                peer.call(Request::Unit { unit, epoch, op })
            };
            let origin = UnitId::from_bytes([7; 16]);
            let mut earlier = Layout { origin, epoch, base: Offset(900), ..Layout::clone(&ours) };
            earlier.extents[0].start = earlier.base;
            let user = cluster.user().await;
            install(earlier).await.unwrap();

            let added = cluster.operator().add(&cluster.spec(node)).await;
            assert!(matches!(added, Err(ControlError::Refused(why)) if why.contains("earlier")));
            install(Layout { epoch: Epoch(2000), ..Layout::clone(&ours) }).await.unwrap_err();
            sleep(SUSPICION).await;
            assert_eq!(user.reader(None, None).drain().await.unwrap(), offsets);
            assert_eq!(cluster.layout(), ours);
            cluster.kill(&[node]).await;
        });
    }
}

#[test]
fn a_drain_is_finished_by_the_standbys_controller() {
    run(Shape::mirrored(1).with_spare(), async |cluster| {
        let (user, [head, last]) = (cluster.user().await, first_chain(cluster));
        append_many(&user, &[], 40).await;
        cluster.operator().drain(&all_of(head)).await.unwrap();
        fail_over(cluster).await;
        cluster.healed().await;
        assert_eq!(first_chain(cluster), [last, Machine::Node(2)]);
    });
}

#[test]
fn a_drain_that_would_cost_a_copy_is_refused() {
    run(Shape::mirrored(1), async |cluster| {
        let (before, result) =
            (cluster.layout(), cluster.operator().drain(&all_of(Machine::Node(0))).await);
        assert!(matches!(result, Err(ControlError::Refused(_))));
        assert_eq!(cluster.layout(), before);
    });
}

#[test]
fn a_node_that_dies_while_it_is_being_removed_is_removed() {
    run(Shape::mirrored(1).with_spare(), async |cluster| {
        let (user, [head, _]) = (cluster.user().await, first_chain(cluster));
        let offsets = append_many(&user, &[], 40).await;
        let death = async {
            until_draining(cluster).await;
            cluster.power_cut(&[head]).await;
        };
        join(cluster.operator().remove(&all_of(head), |_| ()), death).await.0.unwrap();
        assert!(!cluster.layout().servers().contains(&head.address()));
        cluster.healed().await;
        assert_eq!(whole_log(cluster).await, offsets);
    });
}

#[test]
fn a_drive_that_is_removed_has_stopped_cleanly() {
    run(Shape::mirrored(1).with_spare(), async |cluster| {
        let (user, [head, _]) = (cluster.user().await, first_chain(cluster));
        append_many(&user, &[], 100).await;
        cluster.operator().remove(&all_of(head), |_| ()).await.unwrap();
        cluster.power_cut(&[head]).await;
        let shards = milonga_node::inspect(&cluster.bays(head)[0].drive()).unwrap().shards;
        assert_eq!(shards.iter().map(|shard| shard.entries).sum::<u64>(), 100);
        assert!(shards.iter().all(|shard| !shard.in_doubt));
    });
}

#[test]
fn a_dead_node_is_replaced_although_its_successor_loses_power() {
    run(Shape::mirrored(1), async |cluster| {
        let (user, [head, last]) = (cluster.user().await, first_chain(cluster));
        append_many(&user, &[], 40).await;
        cluster.power_cut(&[head]).await;
        eviction(cluster, head).await;
        let new = new_node(cluster).await;
        let reboot = async {
            until_draining(cluster).await;
            cluster.power_cut(&[new]).await;
            cluster.start(&[new]).await;
        };
        let (mut operator, old, spec) = (cluster.operator(), all_of(head), cluster.spec(new));
        join(operator.replace(&old, &spec, |_| ()), reboot).await.0.unwrap();
        cluster.healed().await;
        assert_eq!(first_chain(cluster), [last, new]);
        assert_eq!(user.append(&[]).await, Ok(Offset(40)));
    });
}
