//! Ledgers, whose writers are fenced at any moment.

use futures_util::future::{join, join_all};
use milonga_objects::{Config, History, Ledger, LedgerError, LedgerReader};
use milonga_sim::cluster::TICK;
use tokio::time::sleep;

use crate::support::*;

async fn drain(mut reader: LedgerReader) -> Vec<u8> {
    let mut firsts = Vec::new();
    while let Some((_, entry)) = reader.next().await.unwrap() {
        firsts.push(entry[0]);
    }
    firsts
}

#[test]
fn a_fence_in_a_full_pipeline_parts_the_acknowledged_from_the_refused() {
    for fails_over in [false, true] {
        run(async move |cluster| {
            let old = start_with(cluster, Config::default().records_per_entry(2)).await;
            let (new, [head, _]) = (start(cluster).await, chain(cluster));
            let ledger = Ledger::create(&old, "edits").await.unwrap();
            let (rival, mut writer) = (new.open::<Ledger>("edits"), ledger.writer().await.unwrap());
            let rival = rival.await.unwrap();
            let write = async {
                let mut adds = Vec::new();
                for entry in 0..200 {
                    // Some lose their offsets, so the log holds copies that were not applied.
                    let _cut = (entry == 10).then(|| cluster.cut_one_way(&[old.machine], &[head]));
                    adds.push(writer.add([entry]));
                    sleep(if entry == 10 { MOMENT * 4 } else { TICK }).await;
                }
                join_all(adds).await
            };
            let fence = async {
                drain(rival.follow(..30)).await;
                if fails_over {
                    fail_over(cluster).await;
                }
                rival.recover().await.unwrap().unwrap()
            };
            let ((adds, last), followed) = join(join(write, fence), drain(rival.follow(..))).await;

            let (kept, refused) = adds.split_at(last as usize + 1);
            assert_eq!(kept, Vec::from_iter((0..=last).map(Ok)));
            assert!(!refused.is_empty());
            assert!(refused.iter().all(|add| matches!(add, Err(LedgerError::Closed(_)))));
            assert_eq!(followed, Vec::from_iter(0..=last as u8));
            assert_eq!(drain(ledger.read(..).await.unwrap()).await, followed);
            assert_eq!(ledger.recover().await, Ok(Some(last)));
        });
    }
}

#[test]
fn every_range_is_read_after_checkpoints_and_changes_of_writer() {
    run(async |cluster| {
        let process = start(cluster).await;
        let ledger = Ledger::create(&process, "edits").await.unwrap();
        ledger.handle().keep_history(History::Bytes(0)).await.unwrap();
        for entries in [0..3, 3..3, 3..20] {
            let mut writer = ledger.writer().await.unwrap();
            assert!(matches!(ledger.writer().await, Err(LedgerError::Busy(_))));
            for entry in entries {
                assert_eq!(writer.add(vec![entry; 30_000]).await, Ok(entry.into()));
            }
            writer.release().await.unwrap();
            ledger.handle().checkpoint().await.unwrap();
        }
        let reader: Ledger = start(cluster).await.open("edits").await.unwrap();
        for first in 0..22 {
            let read = drain(reader.read(u64::from(first)..u64::from(first) + 2).await.unwrap());
            assert_eq!(read.await, Vec::from_iter(first..20.min(first + 2)));
        }
    });
}
