//! Seal and install.

use std::sync::Arc;

use fastrand::Rng;
use milonga_protocol::wire::{
    Epoch, Offset, Refusal, Reply, Request, Sealed, Stamp, Timestamp, UnitOp, Wait, WriteMode,
};
use milonga_server::reactor::BLOCK;
use milonga_sim::Rig;

use crate::fixture::{Node, config, entry, fill, offsets, stream, time, tiny};

const WRONG_EPOCH: Reply = Reply::Refused(Refusal::WrongEpoch);

#[test]
fn a_seal_with_writes_in_flight_on_several_cores_is_answered_once_they_are_durable_or_refused() {
    let mut raced = 0;
    for seed in 0..100 {
        let mut node = Node::new(tiny(8, 6), config(8), seed);
        let appends = (0..40).map(|n| {
            node.next = Offset(n * 20);
            node.begin_append(BLOCK, &[])
        });
        let appends: Vec<_> = appends.collect();
        (0..Rng::with_seed(seed).u32(..40)).for_each(|_| _ = node.rig.step());
        let seal = node.send(UnitOp::Seal);
        let reply = loop {
            assert!(node.rig.step());
            let Some(reply) = node.rig.take_reply(seal) else { continue };
            break reply;
        };
        let when_sealed = node.drive.deep_copy(seed);

        node.rig.settle();
        let mut taken = Vec::new();
        for (call, appended) in appends {
            match node.rig.take_reply(call).unwrap() {
                Reply::Held(_) => taken.push(appended),
                reply => assert_eq!(reply, WRONG_EPOCH),
            }
        }
        raced += usize::from((1..40).contains(&taken.len()));
        let tail = taken.last().map_or(Offset(0), |(offset, _)| offset.next());
        let latest = taken.last().and_then(|(_, entry)| entry.form.time()).unwrap_or_default();
        let sealed = Sealed { tail, latest, clock: Rig::WALL_CLOCK };
        assert_eq!(reply, Reply::Sealed(sealed), "seed {seed}");

        node.drive = when_sealed;
        node.reboot();
        assert_eq!(node.call(UnitOp::Confirm), WRONG_EPOCH);
        node.reconfigure_and_end_doubt();
        node.assert_holds(&taken);
        assert_eq!(node.list(None), offsets(&taken), "seed {seed}");
    }
    assert!(raced > 20, "only {raced} seals raced with a write");
}

#[test]
fn a_seal_gives_the_highest_offset_ever_written_filled_or_trimmed() {
    let mut node = Node::new(tiny(4, 8), config(8), 0);
    let steps = [
        (fill(Offset(100)), 101),
        (UnitOp::Trim { stream: Some(stream(1)), below: Offset(200) }, 200),
        (UnitOp::Trim { stream: None, below: Offset(300) }, 300),
        (fill(Offset(400)), 401),
        (UnitOp::Trim { stream: None, below: Offset(401) }, 401),
    ];
    for (op, tail) in steps {
        node.call(op);
        assert_eq!(node.seal(), Offset(tail));
        node.reboot();
        assert_eq!(node.seal(), Offset(tail));
        node.reconfigure_and_end_doubt();
    }
}

#[test]
fn a_seal_gives_the_latest_time_of_any_shard_whatever_has_become_of_that_entry() {
    let endings: [fn(&mut Node); 4] = [
        |_| (),
        Node::crash,
        Node::restart,
        |node| {
            node.trim(None, node.next);
            (0..20).for_each(|_| node.restart());
        },
    ];
    for end in endings {
        let mut node = Node::new(tiny(4, 8), config(8), 0);
        assert_eq!(node.sealed().latest, Timestamp(0));
        node.install_at(Offset(300));
        let (offset, _) = node.append(10, &[]);
        let latest = time(offset, node.epoch);
        // Earlier ones are written after it, to its shard and to the others.
        for offset in (0..5).map(|block| Offset(block * 64)) {
            let entry = entry(offset, node.epoch, 10, &[]);
            assert_eq!(node.write(offset, WriteMode::Copy, &entry), node.held());
        }
        end(&mut node);
        assert_eq!(node.sealed().latest, latest);
    }
}

#[test]
fn a_seal_works_on_a_unit_that_never_heard_of_the_epoch_and_survives_a_restart() {
    let mut node = Node::new(tiny(4, 8), config(8), 0);
    node.append(10, &[]);
    let reply = node.call_in(Epoch(7), UnitOp::Seal);
    assert!(matches!(reply, Reply::Sealed(Sealed { tail: Offset(1), .. })), "{reply:?}");
    node.reboot();
    assert_eq!(node.read(Offset(0)), WRONG_EPOCH);

    node.epoch = Epoch(6);
    assert_eq!(node.call(UnitOp::Install(node.next_layout(Offset(1)).into())), WRONG_EPOCH);
    node.epoch = Epoch(7);
    node.reconfigure();
    node.append(10, &[]);
}

#[test]
fn a_late_seal_or_install_does_not_disturb_a_later_epoch() {
    let mut node = Node::small();
    let stale = Arc::new(node.next_layout(Offset(0)));
    (0..2).for_each(|_| node.reconfigure());
    assert_eq!(node.call_in(stale.epoch, UnitOp::Seal), WRONG_EPOCH);
    assert_eq!(node.call(UnitOp::Install(stale)), WRONG_EPOCH);
    node.append(10, &[]);
}

#[test]
fn a_head_never_takes_an_old_token() {
    let mut node = Node::small();
    let old = entry(Offset(5), node.epoch, 10, &[]);
    node.install_at(Offset(3));
    let below_base = entry(Offset(2), node.epoch, 10, &[]);
    for (offset, entry) in [(Offset(5), &old), (Offset(2), &below_base)] {
        let reply = node.write(offset, WriteMode::Propose, entry);
        assert!(matches!(reply, Reply::Refused(Refusal::Invalid(_))), "{reply:?}");
    }
    assert_eq!(node.call(fill(Offset(2))), Reply::Held(Stamp::Junk));
}

#[test]
fn a_second_install_of_one_layout_does_not_wait_for_that_epochs_own_writes() {
    for seed in 0..200 {
        let mut node = Node::new(tiny(1, 8), config(1), seed);
        node.append(10, &[]);
        let install = UnitOp::Install(node.next_layout(node.next).into());
        node.epoch = node.epoch.next();
        // Under load there is always some write in flight, as there is here.
        let zones = node.journals(0).end..node.journals(1).start;
        node.rig.hold(move |io| zones.contains(&io.position));
        let mut installs = Vec::new();
        for _ in 0..3 {
            installs.push(node.send(install.clone()));
            node.begin_append(10, &[]);
            node.rig.step();
        }
        node.rig.settle();
        for call in installs {
            assert_eq!(node.rig.take_reply(call), Some(Reply::Done), "seed {seed}");
        }
    }
}

#[test]
fn a_node_hands_out_its_layout_after_a_restart() {
    let mut node = Node::new(tiny(2, 8), config(8), 0);
    let layout = node.next_layout(Offset(0));
    node.install(layout.clone());
    node.reboot();
    let reply = node.rig.call(&Request::Layout { after: Epoch(0), wait: Wait::NONE });
    assert_eq!(reply, Reply::Layout(Some(layout.into())));
}
