//! Entries that are appended together, and copies that are written at the same time.

use futures_util::future::{join, join_all, try_join_all};
use milonga_client::Error;
use milonga_protocol::transport::Found;
use milonga_protocol::wire::{Entry, Offset, Wait};
use milonga_sim::cluster::{
    Cluster, Content, Damage, Machine, Milestone, SUSPICION, Shape, User, stream,
};
use tokio::time::{sleep, timeout};

use crate::support::*;

/// The entries of a part.
const COUNT: usize = 6;

/// Has a part go on down the chain while the head's drive is still writing it.
async fn append_past_a_slow_head(cluster: &Cluster, writer: &User) -> Vec<Offset> {
    cluster.bays(cluster.chain(Offset(0))[0])[0].lag.set(SUSPICION * 2);
    let results = writer.append_many(&[stream(1)], &[0; COUNT]).await;
    results.into_iter().map(Result::unwrap).collect()
}

/// Cuts the power of a slow head and of `others`, so that none of what the head took lands.
async fn lose_what_was_taken(cluster: &Cluster, head: Machine, others: &[Machine]) {
    let bay = &cluster.bays(head)[0];
    bay.drive().lose_writes_in_flight();
    cluster.power_cut(&[&[head], others].concat()).await;
    bay.lag.take();
}

async fn holds(cluster: &Cluster, node: Machine, offset: Offset) -> bool {
    matches!(unit(cluster, node).read(offset, Wait::NONE).await, Ok(Found::Entry(_)))
}

async fn lose_a_part_at_the_head(cluster: &Cluster, is_evicted: bool, writer_dies: bool) {
    let (writer, [head, last]) = (cluster.user().await, first_chain(cluster));
    let first = writer.append(&[]).await.unwrap();
    let part = consecutive(first.next(), COUNT);
    let write = async {
        match writer_dies {
            true => drop(timeout(MOMENT, append_past_a_slow_head(cluster, &writer)).await),
            false => assert_eq!(append_past_a_slow_head(cluster, &writer).await, part),
        }
    };
    let crash = async {
        sleep(MOMENT).await;
        assert!(holds(cluster, last, part[0]).await, "the copies overlap");
        let frozen = freeze(cluster);
        lose_what_was_taken(cluster, head, &[]).await;
        if !is_evicted {
            cluster.start(&[head]).await;
            sleep(MOMENT).await;
            assert!(holds(cluster, head, first).await && !holds(cluster, head, part[0]).await);
        }
        drop(frozen);
        if is_evicted {
            eviction(cluster, head).await;
            cluster.start(&[head]).await;
        }
    };
    join(write, crash).await;
    assert_eq!(whole_log(cluster).await, [&[first], &part[..]].concat());
    cluster.healed().await;
    assert_eq!(first_chain(cluster), if is_evicted { [last, head] } else { [head, last] });
    assert!(holds(cluster, head, part[COUNT - 1]).await);
}

#[test]
fn the_head_takes_a_part_and_loses_it_in_a_power_cut_and_the_mirror_keeps_it() {
    for (is_evicted, writer_dies) in [(false, false), (false, true), (true, false), (true, true)] {
        run(chain_of(2), async move |it| {
            lose_a_part_at_the_head(it, is_evicted, writer_dies).await
        });
    }
}

/// Who meets an entry that the head has lost, and that is damaged on the mirror.
#[derive(Clone, Copy)]
enum Finder {
    Fill,
    Settle,
    Reader,
}

async fn damage_a_part_that_the_head_has_lost(cluster: &Cluster, finder: Finder) {
    let (user, [head, last]) = (cluster.user().await, first_chain(cluster));
    let writer = cluster.user_with(|config| config.timeout(MOMENT * 2)).await.unwrap();
    let mut kept = consecutive(writer.append(&[]).await.unwrap(), 1 + COUNT);
    let (frozen, damaged) = (freeze(cluster), kept.remove(3));
    cluster.bays(head)[0].lag.set(SUSPICION * 2);
    let id = match writer.append_many(&[stream(1)], &[0; COUNT]).await.remove(2) {
        Err(Error::OutcomeUnknown { id: Some(id), .. }) => id,
        other => panic!("the outcome is known: {other:?}"),
    };
    assert!(id.offset() == damaged && cluster.damage_proposed(last, damaged, Damage::Body));
    lose_what_was_taken(cluster, head, &[]).await;
    cluster.start(&[head]).await;
    sleep(MOMENT).await;
    assert!(!holds(cluster, head, damaged).await);
    drop(frozen);

    // The head refuses each of these until its doubt has ended.
    match finder {
        Finder::Fill => assert_eq!(user.fill(damaged).await, Ok(Content::Junk)),
        Finder::Settle => assert_eq!(user.settle(id).await, Ok(None)),
        Finder::Reader => assert_eq!(whole_log(cluster).await, kept),
    }
    assert_eq!(first_chain(cluster), [head, last]);
    for node in [head, last] {
        let found = unit(cluster, node).read(damaged, Wait::NONE).await;
        assert_eq!(found.unwrap(), Found::Entry(Entry::junk(damaged)), "on {node}");
    }
    assert_eq!(whole_log(cluster).await, kept);
}

#[test]
fn an_entry_that_the_head_lost_and_the_mirror_has_damaged_becomes_junk_and_its_part_is_kept() {
    for finder in [Finder::Fill, Finder::Settle, Finder::Reader] {
        run(chain_of(2), async move |it| damage_a_part_that_the_head_has_lost(it, finder).await);
    }
}

#[test]
fn a_producer_whose_entry_is_damaged_in_its_only_copy_says_so_and_sends_no_more() {
    run(chain_of(2), async |cluster| {
        let (writer, [head, last]) = (cluster.user().await, first_chain(cluster));
        let mut kept = consecutive(writer.append(&[]).await.unwrap(), 1 + COUNT);
        let (frozen, damaged) = (freeze(cluster), kept.remove(3));
        cluster.bays(head)[0].lag.set(SUSPICION * 2);
        let (mut producer, mut receipts) = (writer.producer(&[stream(1)]), Vec::new());
        for _ in 0..COUNT {
            receipts.push(producer.send(0).await);
        }
        sleep(MOMENT).await;
        receipts.push(producer.send(0).await);
        assert!(cluster.damage_proposed(last, damaged, Damage::Body));
        cluster.set_paused(writer.machine, true);
        lose_what_was_taken(cluster, head, &[]).await;
        cluster.start(&[head]).await;
        sleep(MOMENT).await;
        drop(frozen);
        assert_eq!(whole_log(cluster).await, kept);
        cluster.set_paused(writer.machine, false);

        let mut outcomes = join_all(receipts).await;
        assert_eq!(outcomes.pop(), Some(Err(Error::Abandoned)));
        assert!(matches!(outcomes.remove(2), Err(Error::Corrupt(_))));
        assert_eq!(outcomes, Vec::from_iter(kept[1..].iter().copied().map(Ok)));
        assert_eq!(whole_log(cluster).await, kept);
    });
}

/// Both ends of a chain lack a part below the base, as they would one that can only become junk.
pub(crate) async fn read_while_only_the_middle_has_a_part(cluster: &Cluster) {
    let (user, writer) = (cluster.user().await, cluster.user().await);
    let [head, middle, last] = first_chain(cluster);
    let (streams, first) = ([stream(1)], user.append(&[stream(1)]).await.unwrap());
    let _cut = cluster.cut_one_way(&[writer.machine], &[last]);
    let overtake = async {
        user.append(&streams).await.unwrap();
        cluster.bays(head)[0].lag.set(SUSPICION * 2);
    };
    let write = timeout(MOMENT * 3, writer.append_many(&streams, &[0; COUNT]));
    interrupt(cluster, (&writer, head), write, overtake).await.unwrap_err();
    writer.die();
    assert!(holds(cluster, middle, first.next()).await);

    let epoch = cluster.layout().epoch;
    // A heartbeat that came before it listens again would have it evicted.
    let frozen = freeze(cluster);
    lose_what_was_taken(cluster, head, &[]).await;
    cluster.start(&[head]).await;
    sleep(MOMENT).await;
    drop(frozen);
    cluster.until("the head's restart is noticed", |layout| layout.epoch > epoch).await;
    // The head stays in doubt until a controller hears from the middle.
    let unheard = cluster.cut_one_way(&[middle], &cluster.sequencers());
    let heal = async {
        sleep(MOMENT).await;
        drop(unheard);
    };
    let (found, ()) = join(user.reader(Some(stream(1)), None).drain(), heal).await;
    cluster.healed().await;
    assert_eq!(whole_log(cluster).await, consecutive(first, COUNT + 2));
    assert_eq!(found.unwrap(), consecutive(first, COUNT + 2));
    assert_eq!(first_chain(cluster), [head, middle, last]);
}

#[test]
fn a_reader_does_not_pass_a_part_that_a_head_in_doubt_has_lost() {
    run(chain_of(3), read_while_only_the_middle_has_a_part);
}

pub(crate) async fn read_what_only_the_last_unit_holds(cluster: &Cluster) {
    let (user, writer) = (cluster.user().await, cluster.user().await);
    let (first, [head, last]) = (user.append(&[]).await.unwrap(), first_chain(cluster));
    timeout(MOMENT, append_past_a_slow_head(cluster, &writer)).await.unwrap_err();
    writer.die();
    assert!(holds(cluster, last, first.next()).await);
    let mut reader = user.reader(Some(stream(1)), None);
    let reads = join(timeout(MOMENT, user.read(first.next())), timeout(MOMENT, reader.next()));
    let (read, next) = reads.await;

    lose_what_was_taken(cluster, head, &[last]).await;
    cluster.start(&[head]).await;
    eviction(cluster, last).await;
    assert_eq!(user.append(&[]).await, Ok(first.next()), "the part is gone");
    assert!(!matches!(read, Ok(Ok(Content::Data(_)))) && next.is_err());
    cluster.start(&[last]).await;
    cluster.healed().await;
}

#[test]
fn a_part_that_only_the_last_unit_holds_is_not_read_since_it_may_yet_be_lost() {
    run(chain_of(2), read_what_only_the_last_unit_holds);
}

pub(crate) async fn fill_one_entry_of_a_part(cluster: &Cluster) {
    let (user, [head, _]) = (cluster.user().await, first_chain(cluster));
    let first = die_after_head_with(cluster, &[stream(1)], COUNT).await;
    assert!(matches!(user.fill(first.plus(2)).await, Ok(Content::Data(_))));
    cluster.power_cut(&[head]).await;
    eviction(cluster, head).await;
    for _ in 0..COUNT {
        user.append(&[]).await.unwrap();
    }
    assert_eq!(
        user.reader(Some(stream(1)), None).drain().await.unwrap(),
        consecutive(first, COUNT)
    );
}

#[test]
fn a_fill_of_one_entry_copies_its_whole_part() {
    run(chain_of(2), fill_one_entry_of_a_part);
}

#[test]
fn a_part_that_meets_junk_at_one_offset_goes_again_whole() {
    run(Shape::mirrored(1), async |cluster| {
        let (slow, other, [head, _]) =
            (cluster.user().await, cluster.user().await, first_chain(cluster));
        let meanwhile = async { assert_eq!(other.fill(Offset(3)).await, Ok(Content::Junk)) };
        let results =
            interrupt(cluster, (&slow, head), slow.append_many(&[], &[0; COUNT]), meanwhile).await;
        let again = consecutive(Offset(COUNT as u64), COUNT);
        assert_eq!(results.into_iter().collect::<Result<Vec<_>, _>>().unwrap(), again);
        assert_eq!(whole_log(cluster).await, again);
    });
}

#[test]
fn a_writer_that_settles_a_part_of_an_older_epoch_leaves_no_junk_from_the_base_on() {
    run(Shape::mirrored(1), async |cluster| {
        let (slow, other, [head, _]) =
            (cluster.user().await, cluster.user().await, first_chain(cluster));
        let first = slow.append(&[]).await.unwrap();
        let (filled, base) = (first.plus(COUNT / 2), first.plus(COUNT / 2 + 1));
        let meanwhile = async {
            assert_eq!(other.fill(filled).await, Ok(Content::Junk));
            // It breaks the connection, so the writer cannot tell that its part never arrived.
            reboot(cluster, &[head]).await;
            cluster.healed().await;
            assert_eq!(cluster.layout().base, base);
        };
        let results =
            interrupt(cluster, (&slow, head), slow.append_many(&[], &[0; COUNT]), meanwhile).await;
        let offsets = Vec::from_iter(results.into_iter().map(Result::unwrap));
        assert_eq!(offsets, consecutive(base, COUNT));
    });
}

#[test]
fn concurrent_appends_on_any_streams_share_parts() {
    run(Shape::mirrored(1), async |cluster| {
        let user = cluster.user().await;
        let streams = Vec::from_iter((0..30).map(|number| [stream(number % 3)]));
        try_join_all(streams.iter().map(|streams| user.append(streams))).await.unwrap();
        assert_eq!(cluster.coverage().of(Milestone::MixedPart), 1);
    });
}
