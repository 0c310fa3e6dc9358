//! Clients that die or dawdle, and the readers that follow them. Times are simulated.

use std::time::Duration;

use futures_util::future::join;
use milonga_protocol::wire::Offset;
use milonga_protocol::wire::limits::MAX_TOKENS;
use milonga_sim::cluster::{Cluster, Content, Milestone, SUSPICION, Shape, TICK, User, stream};
use tokio::time::{Instant, sleep, timeout};

use crate::support::*;

/// As many round trips as the default is on a real network.
const HOLE_TIMEOUT: Duration = TICK.saturating_mul(400);

async fn patient_user(cluster: &Cluster) -> User {
    cluster.user_with(|config| config.hole_timeout(HOLE_TIMEOUT)).await.unwrap()
}

#[test]
fn a_client_dies_after_its_tokens_and_readers_fill_all_its_holes_after_one_timeout() {
    for read in [None, Some(stream(1))] {
        run(Shape::mirrored(2), async move |cluster| {
            let user = patient_user(cluster).await;
            let first = leave_holes(cluster, &[stream(1)], 200).await;
            let (offset, began) = (user.append(&[stream(1)]).await.unwrap(), Instant::now());
            assert_eq!(user.reader(read, None).drain().await.unwrap(), [offset]);
            assert!((HOLE_TIMEOUT..HOLE_TIMEOUT * 2).contains(&began.elapsed()));
            assert_eq!(user.read(first).await, Ok(Content::Junk));
        });
    }
}

#[test]
fn a_client_dies_after_the_head_and_a_reader_completes_its_entry() {
    for read in [None, Some(stream(1))] {
        run(chain_of(3), async move |cluster| {
            let (user, offset) =
                (cluster.user().await, die_after_head(cluster, &[stream(1)]).await);
            assert_eq!(user.read(offset).await, Ok(Content::Unwritten));
            assert_eq!(user.reader(read, None).drain().await.unwrap(), [offset]);
            assert!(matches!(user.read(offset).await, Ok(Content::Data(_))));
        });
    }
}

#[test]
fn a_read_only_client_has_a_controller_fill_holes_and_complete_a_part() {
    for read in [None, Some(stream(1))] {
        run(Shape::mirrored(1), async move |cluster| {
            let user = cluster.user_with(|config| config.read_only()).await.unwrap();
            let hole = leave_holes(cluster, &[stream(1)], 3).await;
            let first = die_after_head_with(cluster, &[stream(1)], 4).await;
            assert_eq!(user.reader(read, None).drain().await.unwrap(), consecutive(first, 4));
            assert_eq!(user.read(hole).await, Ok(Content::Junk));
        });
    }
}

pub(crate) async fn lose_to_junk(cluster: &Cluster) {
    let (slow, [head, _]) = (cluster.user().await, first_chain(cluster));
    let meanwhile = async {
        assert_eq!(whole_log(cluster).await, []);
        assert_eq!(cluster.user().await.read(Offset(0)).await, Ok(Content::Junk));
    };
    assert_eq!(interrupt(cluster, (&slow, head), slow.append(&[]), meanwhile).await, Ok(Offset(1)));
}

#[test]
fn a_slow_writer_that_lost_to_junk_appends_again() {
    run(Shape::mirrored(1), lose_to_junk);
}

#[test]
fn a_read_of_one_offset_leaves_a_hole_and_the_next_epochs_controller_fills_it() {
    run(Shape::mirrored(1), async |cluster| {
        let (user, hole) = (cluster.user().await, leave_holes(cluster, &[], 1).await);
        user.append(&[]).await.unwrap();
        assert_eq!(user.read(hole).await, Ok(Content::Unwritten));
        assert_eq!(cluster.coverage().of(Milestone::Fill), 0);
        fail_over(cluster).await;
        cluster.healed().await;
        assert_eq!(user.read(hole).await, Ok(Content::Junk));
    });
}

#[test]
fn all_backpointers_lead_to_junk_and_the_gap_is_resolved_not_taken_for_the_start() {
    run(Shape::mirrored(2), async |cluster| {
        let (user, streams) = (cluster.user().await, [stream(1)]);
        let mut follower = user.reader(Some(stream(1)), None);
        assert_eq!(follower.next().await, Ok(None));
        let (mut offsets, mut hidden) = (Vec::new(), Vec::new());
        for _ in 0..2 {
            offsets.push(user.append(&streams).await.unwrap());
            hidden.push(leave_holes(cluster, &streams, 1).await);
            leave_holes(cluster, &streams, 4).await;
        }
        assert_eq!(follower.drain().await.unwrap(), offsets);
        for hole in hidden {
            assert_eq!(user.read(hole).await, Ok(Content::Junk), "no writer can land behind it");
        }
        assert_eq!(user.reader(Some(stream(1)), None).drain().await.unwrap(), offsets);
    });
}

/// The far entry is still on its way, so no index has it: only the backpointer does. An audit
/// would have to fill the whole distance, which the reader must not.
#[test]
fn a_far_backpointer_is_followed_and_the_holes_that_it_spans_are_left() {
    run_unaudited(Shape::mirrored(1), async |cluster| {
        let (slow, user) = (cluster.user().await, patient_user(cluster).await);
        let (streams, [head, _]) = ([stream(1)], first_chain(cluster));
        let cut = cluster.cut_one_way(&[slow.machine], &[head]);
        let read = async {
            sleep(MOMENT).await;
            while leave_holes(cluster, &[], MAX_TOKENS).await.0 <= u16::MAX.into() {}
            // The sequencer now remembers these, and not the far entry.
            let near = append_many(&user, &streams, 4).await;
            let heal = async {
                sleep(MOMENT).await;
                drop(cut);
            };
            (near, join(user.reader(Some(stream(1)), None).drain(), heal).await.0.unwrap())
        };
        let (far, (near, found)) = join(slow.append(&streams), read).await;
        assert_eq!(far, Ok(Offset(0)));
        assert_eq!(found, [vec![Offset(0)], near].concat());
        assert_eq!(cluster.coverage().of(Milestone::Fill), 0);
    });
}

#[test]
fn a_streams_reader_is_not_held_up_by_another_streams_dead_writer() {
    for chains in [1, 2] {
        run(Shape::mirrored(chains), async |cluster| {
            let (user, mut offsets) = (patient_user(cluster).await, Vec::new());
            let mut follower = user.reader(Some(stream(1)), None);
            for _ in 0..3 {
                leave_holes(cluster, &[stream(2)], 5).await;
                die_after_head(cluster, &[stream(2)]).await;
                let began = Instant::now();
                let (seen, offset) = join(follower.follow(), user.append(&[stream(1)])).await;
                assert!(seen == offset && began.elapsed() < HOLE_TIMEOUT);
                offsets.push(offset.unwrap());
            }
            leave_holes(cluster, &[stream(2)], 5).await;
            let began = Instant::now();
            assert_eq!(user.reader(Some(stream(1)), None).drain().await.unwrap(), offsets);
            assert!(began.elapsed() < HOLE_TIMEOUT);
            assert_eq!(cluster.coverage().of(Milestone::Fill), 0);
        });
    }
}

#[test]
fn a_seek_waits_for_a_hole_at_the_tail_only_if_it_ends_there() {
    run(Shape::mirrored(1), async |cluster| {
        let (user, early) = (patient_user(cluster).await, cluster.date() - SUSPICION * 2);
        let first = append_many(&user, &[], 32).await[0];
        let (hole, late) = (leave_holes(cluster, &[], 1).await, cluster.date() + SUSPICION);
        for (time, offset, timeouts) in [(early, first, 0), (late, hole, 1)] {
            let began = Instant::now();
            assert_eq!(user.offset_at(time).await, Ok(offset));
            assert_eq!(began.elapsed().as_millis() / HOLE_TIMEOUT.as_millis(), timeouts);
        }
    });
}

#[test]
fn a_caller_drops_a_future_in_mid_call_and_the_client_and_its_readers_stay_usable() {
    run(Shape::mirrored(2), async |cluster| {
        let (user, streams) = (cluster.user().await, [stream(1)]);
        let mut readers = [None, Some(stream(1))].map(|it| (user.reader(it, None), Vec::new()));
        let mut dropped = 0;
        for lifetime in (0..12).map(|ticks| TICK * ticks) {
            dropped += u32::from(timeout(lifetime, user.append(&streams)).await.is_err());
            user.append(&streams).await.unwrap();
            for (reader, seen) in &mut readers {
                match timeout(lifetime, reader.follow()).await {
                    Ok(offset) => seen.push(offset.unwrap()),
                    Err(_) => dropped += 1,
                }
            }
        }
        assert!(dropped >= 6);
        let log = whole_log(cluster).await;
        for (mut reader, mut seen) in readers {
            // The first may only finish a pass that began long ago.
            for _ in 0..2 {
                seen.extend(reader.drain().await.unwrap());
            }
            assert_eq!(seen, log);
        }
    });
}
