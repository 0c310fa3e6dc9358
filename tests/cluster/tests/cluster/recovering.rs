//! `cluster recover`.

use std::fs;

use milonga_client::Slot;
use milonga_control::State;
use milonga_protocol::wire::{Address, Offset};

use crate::support::{Ledger, Site, connect, state_of};

/// Checks that `command` is refused and changes nothing, and gives the risks that it names.
async fn refused(site: &Site, command: &str, remedy: &str) -> String {
    let before = site.file.store(None).unwrap().latest().await.unwrap();
    let risks = site.cli.run(command).await.fails(3, remedy);
    assert_eq!(site.file.store(None).unwrap().latest().await.unwrap(), before);
    risks
}

/// Checks that the entries from `lost_from` on read as one of `gone`, and the rest as they were
/// written.
async fn assert_lost_from(site: &Site, ledger: &Ledger, lost_from: Offset, gone: &[Slot]) {
    let client = connect(&site.endpoint()).await;
    for (offset, payload) in ledger.entries() {
        let expected = if offset < lost_from { &[Slot::Data(payload)] } else { gone };
        let slot = client.read(offset).await.unwrap();
        assert!(expected.contains(&slot), "offset {offset}: {slot:?}");
    }
    site.cli.until(|status| status.writable).await;
    let (last, _) = ledger.entries().pop().unwrap();
    assert!(client.append("new").await.unwrap() > last, "a lost offset was granted again");
}

/// A mirrored pair whose chain may go on with one copy.
async fn lenient_pair() -> (Site, [Address; 2]) {
    let (site, nodes) = Site::with_nodes().await;
    site.cli.run("cluster set --min-copies 1").await.ok();
    (site, nodes)
}

#[tokio::test]
async fn a_lost_layout_store_is_rebuilt_from_the_servers() {
    let (mut site, [_, _]) = Site::with_nodes().await;
    let ledger = site.ledger().await;
    assert!(site.cli.run("cluster recover").await.ok().starts_with("nothing to recover"));

    ledger.during(async { fs::remove_dir_all(site.path("layouts")).unwrap() }).await;
    for command in ["cluster set --min-copies 1", "cluster init"] {
        site.cli.run(command).await.fails(3, "milonga cluster recover");
    }
    let recovered = ledger.during(site.cli.run("cluster recover")).await.ok();
    assert!(recovered.starts_with("recovered, with the layout store rebuilt"), "{recovered}");

    // A new sequencer needs a new epoch, and so the store.
    site.kill(&site.sequencer());
    site.start(&site.sequencer()).await;
    ledger.append(100).await;
    ledger.verify().await;
}

#[tokio::test]
async fn an_evicted_copy_serves_only_once_it_is_accepted() {
    let (mut site, [stale, last]) = lenient_pair().await;
    let ledger = site.ledger().await;
    ledger.append(200).await;
    let evicted_at = ledger.entries().pop().unwrap().0.next();
    let before = site.cli.healthy().await.epoch;
    site.kill(&stale);
    site.cli.until(|status| status.epoch > before && status.writable).await;
    ledger.append(2000).await;
    site.kill(&last);
    site.start(&stale).await;

    let risks = refused(&site, "cluster recover", "--accept-copy").await;
    assert!(risks.contains(&format!("at risk: offsets from {evicted_at} on")), "{risks}");
    assert_eq!(state_of(&site.cli.until(|_| true).await, &stale), Some(State::Down));

    site.cli.run("cluster recover --accept-copy").await.ok();
    // The controller may fill some before the command has written them off.
    assert_lost_from(&site, &ledger, evicted_at, &[Slot::Trimmed, Slot::Junk]).await;
}

#[tokio::test]
async fn a_chain_with_no_copy_is_given_up_only_once_that_is_accepted() {
    let (mut site, [first, second]) = lenient_pair().await;
    let ledger = site.ledger().await;
    ledger.append(2000).await;
    let empty = site.list_node(&["empty"]);
    site.commission(&empty).await;
    site.cli.run(&format!("cluster add {empty}")).await.ok();
    // With no controller, neither is evicted before the other is lost too.
    site.stop(&site.sequencer()).await;
    site.kill(&first);
    site.kill(&second);

    for command in ["cluster recover", "cluster recover --accept-copy"] {
        let risks = refused(&site, command, "--accept-loss").await;
        assert!(risks.starts_with("at risk: offsets from 0 on"), "{risks}");
    }
    site.cli.run("cluster recover --accept-loss").await.ok();
    site.start(&site.sequencer()).await;
    assert_lost_from(&site, &ledger, Offset(0), &[Slot::Trimmed]).await;
}
