//! Holes, lost offsets and dropped calls, as objects meet them.

use futures_util::future::{join, join_all};
use milonga_protocol::wire::limits::MAX_TOKENS;
use milonga_runtime::{Config, Error, Handle, Object, Place};
use milonga_sim::cluster::{Cluster, Machine, Milestone, TICK};
use milonga_sim::objects::Process;
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};

use crate::support::*;

/// Has a process die with `count` entries of the list in flight, which `unreached` never get.
async fn die_writing(cluster: &Cluster, count: u32, unreached: &[Machine]) {
    let writer = start_with(cluster, Config::default().records_per_entry(1)).await;
    let list: Handle<List> = writer.open_remote("list").await.unwrap();
    let _cut = cluster.cut_one_way(&[writer.machine], unreached);
    let writes = join_all((0..count).map(|item| list.write(100 + item)));
    timeout(MOMENT, writes).await.expect_err("the writes are stuck");
    writer.power_cut();
}

#[test]
fn a_client_dies_after_its_token_or_after_the_head() {
    run(async |cluster| {
        let (process, [head, last]) = (start(cluster).await, chain(cluster));
        let view = list(&process).await;
        die_writing(cluster, 3, &[head]).await;
        assert_eq!(view.update(1).await, Ok(0));
        die_writing(cluster, 1, &[last]).await;
        assert_eq!(view.update(2).await, Ok(2));
        assert_eq!(items(&list(&start(cluster).await).await).await, [1, 100, 2]);
    });
}

#[test]
fn a_fill_or_a_failover_in_the_middle_of_an_ordered_writers_full_pipeline() {
    for fails_over in [false, true] {
        run(async move |cluster| {
            let process = start_with(cluster, Config::default().records_per_entry(2)).await;
            let (reader, [head, _]) = (list(&start(cluster).await).await, chain(cluster));
            let (mut writer, began) =
                (list(&process).await.ordered().unwrap(), tail(&process).await);
            let mut outputs = Vec::new();
            // The first half lose their offsets, and take new ones after the second half.
            let cut = cluster.cut_one_way(&[process.machine], &[head]);
            outputs.extend((0..20).map(|item| writer.send(item)));
            sleep(MOMENT).await;
            match fails_over {
                true => fail_over(cluster).await,
                false => assert_eq!(items(&reader).await, [0; 0]),
            }
            outputs.extend((20..40).map(|item| writer.send(item)));
            sleep(MOMENT / 4).await;
            drop(cut);

            assert_eq!(join_all(outputs).await, Vec::from_iter((0..40).map(Ok)));
            assert_eq!(items(&reader).await, Vec::from_iter(0..40));
            assert!(fails_over || tail(&process).await.0 - began.0 > 30, "none was sent again");
        });
    }
}

#[test]
fn all_backpointers_lead_to_junk() {
    run(async |cluster| {
        let process = start(cluster).await;
        let writer: Handle<List> = process.open_remote("list").await.unwrap();
        for item in 0..2 {
            writer.write(item).await.unwrap();
            die_writing(cluster, 12, &chain(cluster)).await;
        }
        assert_eq!(items(&list(&process).await).await, [0, 1]);
        assert!(cluster.coverage().of(Milestone::Fill) > 12, "both writers' holes are filled");
    });
}

#[test]
fn a_far_backpointer() {
    run(async |cluster| {
        let (process, view) = (start(cluster).await, cluster.routes());
        let writer = list(&process).await;
        for item in 0..3 {
            writer.update(item).await.unwrap();
            let sequencer = view.sequencer.as_ref().unwrap();
            sequencer.tokens(view.layout.epoch_id(), MAX_TOKENS, &[]).await.unwrap();
        }
        assert_eq!(items(&list(&start(cluster).await).await).await, [0, 1, 2]);
    });
}

/// A later build of [`List`], whose updates the earlier one cannot read.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Words(Vec<u32>);

impl Object for Words {
    const KIND: &'static str = List::KIND;
    type Update = String;
    type Output = ();

    fn apply(&mut self, _: String, _: Place) {}
}

#[test]
fn an_update_that_this_build_cannot_decode_or_an_object_opened_as_another_type() {
    run(async |cluster| {
        let (old, new) = (start(cluster).await, start(cluster).await);
        let view = list(&old).await;
        assert!(matches!(new.open::<Table>("list").await, Err(Error::WrongKind { .. })));
        let words: Handle<Words> = new.open("list").await.unwrap();
        let offset = words.write("word".into()).await.unwrap();

        let Err(Error::Decode(why)) = view.read(|_| ()).await else { panic!("it was skipped") };
        assert!(why.contains(&format!("offset {offset}")), "{why}");
        assert!(matches!(view.update(1).await, Err(Error::Decode(_))));
        assert!(matches!(old.open::<Handle<List>>("list").await, Err(Error::Decode(_))));
        assert_eq!(words.read(|_| ()).await, Ok(()));
    });
}

async fn call_everything(process: &Process, a: &Table, b: &Table, round: u64) {
    let open = async {
        drop(table(process, "c").await);
        a.handle().checkpoint().await.unwrap();
    };
    let transact = process.transact(async |transaction| {
        let sum = a.get_in(transaction, &0).await?.unwrap_or(0) + 1;
        a.put_in(transaction, &0, &sum)?;
        b.put_in(transaction, &0, &sum)
    });
    let (transacted, (put, got)) =
        join(join(open, transact), join(a.put(&1, &round), b.get(&0))).await;
    transacted.1.and(put).and(got).unwrap();
}

#[test]
fn a_caller_drops_a_future_in_mid_call() {
    run(async |cluster| {
        let process = start(cluster).await;
        let (a, b) = (forgetful_table(&process, "a").await, table(&process, "b").await);
        for ticks in 0..24 {
            let calls = Box::pin(call_everything(&process, &a, &b, ticks.into()));
            timeout(TICK * ticks, calls).await.expect_err("the calls take longer");
        }
        call_everything(&process, &a, &b, 99).await;
        sleep(MOMENT).await;
        let sum = b.get(&0).await.unwrap().unwrap();
        assert_eq!(a.range(..).await.unwrap(), [(0, sum), (1, 99)]);
        assert_eq!(rows(cluster, "a").await, [(0, sum), (1, 99)]);
    });
}

#[test]
fn closing_a_runtime_finishes_what_its_ordered_writers_were_given() {
    run(async |cluster| {
        let process = start(cluster).await;
        let mut writer = list(&process).await.ordered().unwrap();
        (0..100).for_each(|item| drop(writer.send(item)));
        process.close().await;
        assert_eq!(writer.send(100).await, Err(Error::Closed));
        assert_eq!(items(&list(&start(cluster).await).await).await, Vec::from_iter(0..100));
    });
}
