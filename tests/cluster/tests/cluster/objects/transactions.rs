//! What conflicts and what does not, and transactions while servers are killed.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use futures_util::future::try_join_all;
use milonga_objects::{Config, Counter, Error, Map, Runtime, Transaction};

use super::{World, assert_fails, in_a_world};

in_a_world!(
    a_transaction_conflicts_only_with_what_it_read,
    many_keys_at_once_read_as_each_does,
    the_closure_form_retries_conflicts_and_nothing_else,
    records_share_entries_up_to_the_cap,
    spawned_transfers_outlast_kills,
);

async fn a_transaction_conflicts_only_with_what_it_read(world: &mut World) -> Result<(), Error> {
    let runtime = world.runtime().await;
    let (map, out): (Map<u8, u8>, Counter) = (runtime.open("m").await?, runtime.open("out").await?);
    let rival: Map<u8, u8> = world.runtime().await.open("m").await?;
    let read = async |what, tx: &mut Transaction| match what {
        "present key" => map.get_in(tx, &10).await.map(drop),
        "absent key" => map.get_in(tx, &15).await.map(drop),
        "two keys" => map.get_many_in(tx, &[10, 15]).await.map(drop),
        "range" => map.range_in(tx, 10..20).await.map(drop),
        "first entry" => map.scan_in(tx, .., 1).await.map(drop),
        _ => map.len_in(tx).await.map(drop),
    };
    let mut commits = 0;
    for (what, written, conflicts) in [
        ("present key", 10, true),
        ("present key", 11, false),
        ("absent key", 15, true),
        ("two keys", 10, true),
        ("two keys", 12, false),
        ("two keys", 15, true),
        ("range", 19, true),
        ("range", 20, false),
        ("first entry", 5, true),
        ("first entry", 11, false),
        ("length", 99, true),
    ] {
        map.clear().await?;
        map.put(&10, &0).await?;
        let mut tx = runtime.begin();
        read(what, &mut tx).await?;
        out.add_in(&mut tx, 1)?;
        rival.put(&written, &1).await?;
        assert_eq!(tx.commit().await.err(), conflicts.then_some(Error::Conflict), "{what}");
        commits += i128::from(!conflicts);
    }
    // This view must learn the outcomes without hosting what was read.
    assert_eq!(world.runtime().await.open::<Counter>("out").await?.get().await?, commits);

    let (mut reader, tail) = (runtime.begin(), runtime.now().await?);
    map.get_in(&mut reader, &10).await?;
    assert_eq!((reader.commit().await?, runtime.now().await?), (None, tail));
    Ok(())
}

async fn many_keys_at_once_read_as_each_does(world: &mut World) -> Result<(), Error> {
    let (host, other) = (world.runtime().await, world.runtime().await);
    let (hosted, server): (Map<String, u8>, _) =
        (host.open("m").await?, host.listen("127.0.0.1:0").await?);
    server.offer(hosted.handle()).await?;
    for (runtime, map) in [(&host, hosted.clone()), (&other, other.open_remote("m").await?)] {
        try_join_all([hosted.put("a", &1), hosted.put("c", &3), hosted.put("d", &4)]).await?;
        let keys = ["c", "b", "a", "c"];
        assert_eq!(map.get_many(keys).await?, [Some(3), None, Some(1), Some(3)]);
        assert_eq!(map.get_many(keys.into_iter().take(0)).await?, []);

        let mut tx = runtime.begin();
        assert_eq!(map.get_many_in(&mut tx, keys).await?, [Some(3), None, Some(1), Some(3)]);
        map.delete_in(&mut tx, "c")?;
        map.put_in(&mut tx, "d", &5)?;
        assert_eq!(map.get_many_in(&mut tx, ["a", "c", "d"]).await?, [Some(1), None, Some(5)]);
        // It has not read what it had overwritten.
        hosted.put("d", &6).await?;
        tx.commit().await?;
        assert_eq!(map.get_many(["c", "d"]).await?, [None, Some(5)]);

        let mut tx = runtime.begin();
        map.put_in(&mut tx, "d", &7)?;
        map.get_many_in(&mut tx, ["a", "d"]).await?;
        hosted.put("a", &2).await?;
        assert_fails!(tx.commit().await, Error::Conflict);
    }
    Ok(())
}

#[derive(Debug, PartialEq)]
enum Refusal {
    Overdrawn,
    Failed(Error),
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

async fn the_closure_form_retries_conflicts_and_nothing_else(
    world: &mut World,
) -> Result<(), Error> {
    let runtime = world.runtime().await;
    let (counter, attempts): (Counter, _) = (runtime.open("c").await?, AtomicU32::new(0));
    let double = runtime.transact(async |tx| {
        let seen = counter.get_in(tx).await?;
        if attempts.fetch_add(1, Ordering::Relaxed) < 3 {
            counter.add(1).await?;
        }
        counter.add_in(tx, seen as i64).map(|()| seen)
    });
    assert_eq!((double.await?, counter.get().await?, attempts.into_inner()), (3, 6, 4));

    let refused = runtime.transact(async |tx| {
        counter.add_in(tx, -7)?;
        if counter.get_in(tx).await? < 0 { Err(Refusal::Overdrawn) } else { Ok(()) }
    });
    assert_eq!((refused.await, counter.get().await?), (Err(Refusal::Overdrawn), 6));

    let config = Config::default().retry_for(std::time::Duration::ZERO);
    let hasty = Runtime::new(runtime.client().clone(), config);
    let same: Counter = hasty.open("c").await?;
    let hopeless = hasty.transact(async |tx| {
        same.get_in(tx).await?;
        counter.add(1).await?;
        same.add_in(tx, 100)
    });
    assert_fails!(hopeless.await, Error::Conflict);
    assert_eq!(counter.get().await?, 7);
    Ok(())
}

async fn records_share_entries_up_to_the_cap(world: &mut World) -> Result<(), Error> {
    let runtime = world.runtime_with(Config::default().records_per_entry(4)).await;
    let counter: Counter = runtime.open("c").await?;
    let mut offsets = try_join_all((0..200).map(|_| counter.add_blind(1))).await?;
    offsets.sort_unstable();
    assert_eq!(offsets.chunk_by(|a, b| a == b).map(<[_]>::len).max(), Some(4));
    Ok(())
}

const ACCOUNTS: u8 = 4;

/// Money in two maps, and a receipt for each transfer between them.
#[derive(Clone)]
struct Bank {
    runtime: Runtime,
    from: Map<u8, i64>,
    to: Map<u8, i64>,
    receipts: Map<(u8, i64), ()>,
}

impl Bank {
    async fn open(runtime: Runtime) -> Result<Self, Error> {
        let (from, to) = (runtime.open("from").await?, runtime.open("to").await?);
        Ok(Self { from, to, receipts: runtime.open("receipts").await?, runtime })
    }

    /// Transfers until told to stop, and gives the receipts that it was promised.
    async fn work(self, teller: u8, stop: Arc<AtomicBool>) -> Result<Vec<(u8, i64)>, Error> {
        let mut promised = Vec::new();
        for amount in (1..).take_while(|_| !stop.load(Ordering::Relaxed)) {
            let account = (amount as u8).wrapping_add(teller) % ACCOUNTS;
            let transfer = self.runtime.transact(async |tx| {
                let from = self.from.get_in(tx, &account).await?.unwrap_or(0);
                let to = self.to.get_in(tx, &account).await?.unwrap_or(0);
                assert_eq!(from + to, 0, "every attempt reads one state");
                self.from.put_in(tx, &account, &(from - amount))?;
                self.to.put_in(tx, &account, &(to + amount))?;
                self.receipts.put_in(tx, &(teller, amount), &())
            });
            match transfer.await {
                Ok(()) => promised.push((teller, amount)),
                Err(Error::OutcomeUnknown(_)) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(promised)
    }

    async fn await_more_receipts(&self) -> Result<(), Error> {
        let (_, mut receipts) = self.receipts.subscribe(..).await?;
        for _ in 0..20 {
            receipts.next().await?;
        }
        Ok(())
    }
}

async fn spawned_transfers_outlast_kills(world: &mut World) -> Result<(), Error> {
    let (stop, mut tellers) = (Arc::new(AtomicBool::new(false)), Vec::new());
    for pair in 0..2 {
        let bank =
            Bank::open(world.runtime_with(Config::default().checkpoint_after(4096)).await).await?;
        tellers.extend([0, 2].map(|n| tokio::spawn(bank.clone().work(pair + n, stop.clone()))));
    }
    let watcher = Bank::open(world.runtime().await).await?;
    let file = world.cluster.cluster_file();
    let victims = [file.sequencers[0].address.clone(), file.nodes[0].address.clone()];
    for victim in &victims {
        watcher.await_more_receipts().await?;
        world.cluster.server(victim).kill();
        world.cluster.server(victim).restart().await.unwrap();
        world.cluster.healthy().await.unwrap();
    }
    watcher.await_more_receipts().await?;
    world.cluster.kill_all();
    world.cluster.start_all().await.unwrap();
    watcher.await_more_receipts().await?;
    stop.store(true, Ordering::Relaxed);
    let mut promised = Vec::new();
    for teller in tellers {
        promised.extend(teller.await.unwrap()?);
    }

    let audit = Bank::open(world.runtime().await).await?;
    let receipts: Vec<_> =
        audit.receipts.range(..).await?.into_iter().map(|(key, ())| key).collect();
    assert!(promised.iter().all(|receipt| receipts.binary_search(receipt).is_ok()));
    let moved: i64 = receipts.iter().map(|(_, amount)| amount).sum();
    let total = |accounts: Vec<(u8, i64)>| accounts.iter().map(|(_, money)| money).sum::<i64>();
    assert_eq!(
        [total(audit.from.range(..).await?), total(audit.to.range(..).await?)],
        [-moved, moved]
    );
    Ok(())
}
