//! Views that outlive their handles.

use std::sync::{Arc, Weak};
use std::time::Duration;

use milonga_runtime::{Config, Handle};
use milonga_sim::cluster::{SUSPICION, TICK};
use tokio::time::{sleep, timeout};

use crate::support::*;

const KEPT: Duration = SUSPICION.saturating_mul(4);

/// Something that lives as long as the view does.
fn life(tally: &Handle<Tally>) -> Weak<()> {
    tally.read_stale(|tally| Arc::downgrade(&tally.life)).unwrap()
}

#[test]
fn a_view_that_is_opened_again_in_time_reads_no_history() {
    run(async |cluster| {
        let process = start_with(cluster, Config::default().keep_views_for(KEPT)).await;
        let theirs = tally(&start(cluster).await, "tally").await;
        let first = life(&tally(&process, "tally").await);
        // Each handle starts the time anew.
        for count in 1..=3 {
            theirs.update("a".into()).await.unwrap();
            sleep(KEPT / 2).await;
            let ours = tally(&process, "tally").await;
            assert_eq!(ours.read(|tally| tally.count).await, Ok(count));
            assert!(life(&ours).ptr_eq(&first), "the view was built anew");
        }
    });
}

#[test]
fn a_kept_view_goes_when_its_time_is_up() {
    for kept in [Duration::ZERO, KEPT] {
        run(async move |cluster| {
            let process = start_with(cluster, Config::default().keep_views_for(kept)).await;
            let (one, other) = (tally(&process, "tally").await, tally(&process, "tally").await);
            one.update("a".into()).await.unwrap();
            let view = life(&one);
            drop(one);
            sleep(KEPT * 2).await;
            assert_eq!(other.read(|tally| tally.count).await, Ok(1));

            drop(other);
            sleep(kept.saturating_sub(TICK)).await;
            assert!(kept.is_zero() || view.upgrade().is_some());
            sleep(MOMENT).await;
            assert!(view.upgrade().is_none());
            assert_eq!(tally(&process, "tally").await.read(|tally| tally.count).await, Ok(1));
        });
    }
}

#[test]
fn a_kept_view_goes_with_its_runtime() {
    for closes in [false, true] {
        run(async move |cluster| {
            let process = start_with(cluster, Config::default().keep_views_for(NEVER)).await;
            let view = life(&tally(&process, "tally").await);
            if closes {
                timeout(MOMENT, process.close()).await.expect("it waits for no kept view");
            } else {
                drop(process);
            }
            sleep(MOMENT).await;
            assert!(view.upgrade().is_none());
        });
    }
}

#[test]
fn a_kept_view_does_not_stand_in_for_a_new_object_of_its_name() {
    run(async |cluster| {
        let (process, other) = (start(cluster).await, start(cluster).await);
        tally(&process, "tally").await.update("a".into()).await.unwrap();
        other.delete("tally").await.unwrap();
        assert_eq!(tally(&process, "tally").await.update("a".into()).await, Ok(1));
    });
}
