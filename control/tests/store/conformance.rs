//! What the controller relies on, whichever store it has.

use std::sync::Arc;

use futures_util::future::join_all;
use milonga_control::{LayoutStore, StoreError, Tails};
use milonga_protocol::wire::limits::MAX_LAYOUT;
use milonga_protocol::wire::{ClusterId, Extent, Offset};

use crate::layout;

/// One store, empty at first.
pub(crate) trait Backend {
    /// A handle that shares nothing with the others, like another process's.
    fn open(&self) -> Arc<dyn LayoutStore>;
    /// Changes the text in a slot behind the store's back.
    fn tamper(&self, epoch: u64, edit: impl Fn(&str) -> String);
    /// How many slots it has.
    fn slots(&self) -> usize;
}

/// Makes a test of each case, on a backend of its own.
macro_rules! suite {
    ($backend:expr) => {
        crate::conformance::suite!(
            $backend;
            a_slot_is_written_once,
            the_latest_is_the_highest_whatever_the_gaps_and_the_order,
            old_slots_are_pruned_and_cannot_be_won_again,
            racing_proposers_agree_on_one_winner,
            the_largest_layout_fits,
            a_probe_changes_nothing_and_saved_tails_are_no_slot,
            a_layout_that_could_not_be_read_back_takes_no_slot,
            a_damaged_slot_is_an_error_and_is_never_skipped_or_replaced
        );
    };
    ($backend:expr; $($case:ident),*) => {$(
        #[tokio::test]
        async fn $case() {
            crate::conformance::$case($backend).await;
        }
    )*};
}
pub(crate) use suite;

pub(crate) async fn a_slot_is_written_once(backend: impl Backend) {
    let (first, second) = (backend.open(), backend.open());
    assert_eq!(second.latest().await, Ok(None));
    let winner = Arc::new(layout(1, 10));
    assert_eq!(first.propose(&winner).await, Ok(winner.clone()));
    assert_eq!(second.propose(&layout(1, 20)).await, Ok(winner.clone()));
    assert_eq!(first.propose(&winner).await, Ok(winner.clone()));
    assert_eq!(backend.open().latest().await, Ok(Some(winner)));
}

pub(crate) async fn the_latest_is_the_highest_whatever_the_gaps_and_the_order(
    backend: impl Backend,
) {
    let (writer, reader) = (backend.open(), backend.open());
    let mut highest = 0;
    for epoch in [1, 9, 10, 2, 999, 1000, 9_000, 10_000, 1001, 1 << 40, u64::MAX] {
        highest = epoch.max(highest);
        assert_eq!(*writer.propose(&layout(epoch, 0)).await.unwrap(), layout(highest, 0));
        assert_eq!(reader.latest().await, Ok(Some(layout(highest, 0).into())));
    }
}

pub(crate) async fn old_slots_are_pruned_and_cannot_be_won_again(backend: impl Backend) {
    let (store, sleeper) = (backend.open(), backend.open());
    for epoch in 980..=1020 {
        store.propose(&layout(epoch, 0)).await.unwrap();
    }
    assert_eq!(backend.slots(), 16);
    for (epoch, answer) in [(1, 1020), (990, 1020), (1004, 1020), (1005, 1005), (1019, 1019)] {
        assert_eq!(*sleeper.propose(&layout(epoch, 7)).await.unwrap(), layout(answer, 0));
    }
    assert_eq!(backend.slots(), 16);
}

pub(crate) async fn racing_proposers_agree_on_one_winner(backend: impl Backend) {
    let stores: Vec<_> = (0..8).map(|_| backend.open()).collect();
    for epoch in 990..1010 {
        let race = stores.iter().zip(0..).map(|(store, base)| async move {
            let winner = store.propose(&layout(epoch, base)).await.unwrap();
            assert_eq!(store.latest().await, Ok(Some(winner.clone())));
            winner
        });
        let winners = join_all(race).await;
        assert_eq!(winners[0].epoch.0, epoch);
        assert!(winners.iter().all(|winner| *winner == winners[0]), "{winners:?}");
    }
}

/// Extents of one unit are what grows most in JSON.
pub(crate) async fn the_largest_layout_fits(backend: impl Backend) {
    let mut large = layout(1, 1 << 20);
    let extent = large.extents.remove(0);
    large
        .extents
        .extend((0..10_900).map(|start| Extent { start: Offset(start), ..extent.clone() }));
    assert!((MAX_LAYOUT * 99 / 100..=MAX_LAYOUT).contains(&large.encoded_len()));
    backend.open().propose(&large).await.unwrap();
    assert!(backend.open().latest().await.unwrap() == Some(large.into()));
}

pub(crate) async fn a_layout_that_could_not_be_read_back_takes_no_slot(backend: impl Backend) {
    let store = backend.open();
    let (mut invalid, mut foreign) = (layout(1, 0), layout(1, 0));
    invalid.members.clear();
    foreign.cluster = ClusterId::named("other");
    for wrong in [invalid, foreign] {
        assert!(matches!(store.propose(&wrong).await, Err(StoreError::Refused(_))));
    }
    assert_eq!(store.latest().await, Ok(None));
}

pub(crate) async fn a_damaged_slot_is_an_error_and_is_never_skipped_or_replaced(
    backend: impl Backend,
) {
    type Edit = fn(&str) -> String;
    let edits: [(Edit, &str); 5] = [
        (|_| String::new(), "damaged"),
        (|text| text[..text.len() / 2].into(), "damaged"),
        (|text| text.replace(r#""base":7"#, r#""base":6"#), "checksum"),
        (|_| r#"{"format":3,"other":true}"#.into(), "upgrade"),
        (|text| resealed(&text.replace(r#""stripe":1"#, r#""stripe":0"#)), "invalid layout"),
    ];
    let store = backend.open();
    store.propose(&layout(1, 0)).await.unwrap();
    for (epoch, (edit, expected)) in (2..).zip(edits) {
        store.propose(&layout(epoch, 7)).await.unwrap();
        backend.tamper(epoch, edit);
        for error in [store.propose(&layout(epoch, 8)).await.err(), store.latest().await.err()] {
            match error {
                Some(StoreError::Damaged { problem, .. }) if problem.contains(expected) => {}
                other => panic!("expected {expected:?}, and got {other:?}"),
            }
        }
    }
}

/// The slot with a checksum that fits its layout.
fn resealed(slot: &str) -> String {
    let layout = &serde_json::from_str::<serde_json::Value>(slot).unwrap()["layout"].to_string();
    format!(r#"{{"format":1,"crc32":{},"layout":{layout}}}"#, crc32fast::hash(layout.as_bytes()))
}

pub(crate) async fn a_probe_changes_nothing_and_saved_tails_are_no_slot(backend: impl Backend) {
    let (store, first) = (backend.open(), Arc::new(layout(1, 10)));
    store.propose(&first).await.unwrap();
    assert_eq!(store.tails().await, Ok(Tails::default()));
    for tail in [20, 30] {
        let units = serde_json::json!({ first.members[0].id.to_string(): tail });
        let tails =
            serde_json::from_value(serde_json::json!({ "epoch": 1, "units": units })).unwrap();
        store.save_tails(&tails).await.unwrap();
        assert_eq!((store.probe().await, store.examine().await), (Ok(()), Ok(None)));
        assert_eq!(backend.open().tails().await, Ok(tails));
    }
    assert_eq!(backend.open().latest().await, Ok(Some(first)));
}
