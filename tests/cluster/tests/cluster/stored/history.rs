//! What the samples of every format hold.

use std::time::Duration;

use milonga_client::{Client, StreamId};
use milonga_local::Endpoint;
use milonga_objects::namespace::server::Txn;
use milonga_objects::namespace::{Grant, Identity, Image, Lifetime, Mode, Op};
use milonga_objects::{
    ColumnBatch, Config, Counter, Envelope, History, Ledger, LockMode, LockRequest, LogMap, Map,
    Runtime,
};

use super::{Objects, Outcome, TWINS};
use crate::support::{connect, eventually, leave_hole};

const TTL: Duration = Duration::from_secs(2);

pub(super) async fn write(endpoint: &Endpoint, client: &Client) -> Outcome {
    let plain = StreamId::named("plain");
    let first = client.append("dropped with the log's start").await?;
    client.multiappend(&[plain], "dropped with its stream").await?;
    let kept = client.multiappend(&[plain], "kept").await?;
    leave_hole(endpoint, &[]).await;
    client.append("bare").await?;
    client.trim(first.next()).await?;
    client.trim_stream(plain, kept).await?;

    let runtime = Runtime::new(client.clone(), Config::default());
    write_strays(&runtime, endpoint).await?;
    // This gives the directory of objects a checkpoint.
    runtime.prepare_trim(client.check().await?).await?;
    runtime.open::<Counter>("deleted").await?.add(1).await?;
    runtime.delete("deleted").await?;
    for twin in TWINS {
        Ledger::create(&runtime, &format!("{twin}-ledger")).await?;
        let objects = Objects::open(&runtime, twin).await?;
        objects.update().await?;
        objects.transact(&runtime, endpoint, twin).await?;
        objects.keep_ledger().await?;
        objects.work_queue().await?;
        objects.edit_namespace().await?;
        objects.outlive_a_holder(endpoint, twin).await?;
        if twin == "checkpointed" {
            objects.checkpoint().await?;
        }
    }
    Ok(())
}

/// What one object of each kind cannot hold at once.
async fn write_strays(runtime: &Runtime, endpoint: &Endpoint) -> Outcome {
    Ledger::create(runtime, "idle").await?.handle().checkpoint().await?;
    Ledger::create(runtime, "closed").await?.writer().await?.close().await?;
    let owned = Ledger::create(runtime, "owned").await?;
    std::mem::forget(owned.writer().await?);
    owned.handle().checkpoint().await?;

    let eager = Runtime::new(connect(endpoint).await, Config::default().checkpoint_after(1));
    let renewed: LogMap<u8, String> = eager.open("renewed").await?;
    for key in [0, 1, 1, 1, 1] {
        renewed.put(&key, "old").await?;
    }
    renewed.handle().checkpoint().await?;
    eager.close().await;
    Ok(())
}

impl Objects {
    async fn update(&self) -> Outcome {
        let key = |name: &str, number| (name.to_owned(), number);
        self.map.put(&key("cleared", 0), &None).await?;
        self.map.clear().await?;
        self.map.put(&key("deleted", 0), &None).await?;
        self.map.delete(&key("deleted", 0)).await?;
        self.map.compare_and_swap(&key("a\0", -300), None, Some(&Some(0.5))).await?;
        self.map.ordered()?.put(&key("b", 0), &None).await?;
        self.log_map.put(&1, "one").await?;
        self.log_map.put(&2, "two").await?;
        self.log_map.delete(&1).await?;
        for member in ['a', 'é'] {
            self.set.insert(&member).await?;
        }
        self.set.remove(&'a').await?;
        self.register.set(&vec![]).await?;
        self.register.compare_and_swap(Some(&vec![]), &vec![true, false]).await?;
        self.counter.add(-3).await?;
        for history in [History::For(TTL), History::Bytes(1), History::All] {
            self.counter.handle().keep_history(history).await?;
        }
        let batch = ColumnBatch::at(10).put("row", "replaced", "0").put("other", "dropped", "0");
        let batch = batch.then_at(20).replace("row", [("deleted", "1"), ("kept", "2")]);
        self.columns.write(batch.then_at(30).delete("row", "deleted").delete_all("other")).await?;
        Ok(self.columns.raise_horizon(5).await?)
    }

    /// One that reads a range, one that aborts, and one that reads from afar.
    async fn transact(&self, runtime: &Runtime, endpoint: &Endpoint, twin: &str) -> Outcome {
        let (mut winner, mut loser) = (runtime.begin(), runtime.begin());
        for tx in [&mut winner, &mut loser] {
            self.map.range_in(tx, ("b".to_owned(), 0)..).await?;
            self.map.put_in(tx, &("c".to_owned(), 7), &Some(2.0))?;
            self.counter.add_in(tx, 10)?;
        }
        winner.commit().await?;
        assert!(loser.commit().await.is_err());

        let server = runtime.listen("127.0.0.1:0").await?;
        server.offer(self.map.handle()).await?;
        let afar = Runtime::new(connect(endpoint).await, Config::default());
        let map: Map<(String, i64), Option<f64>> = afar.open_remote(&format!("{twin}-map")).await?;
        let (counter, mut tx) =
            (afar.open::<Counter>(&format!("{twin}-counter")).await?, afar.begin());
        map.get_in(&mut tx, &("c".to_owned(), 7)).await?;
        counter.add_in(&mut tx, 100)?;
        tx.commit().await?;
        afar.close().await;
        Ok(server.close().await?)
    }

    async fn keep_ledger(&self) -> Outcome {
        let mut writer = self.ledger.writer().await?;
        writer.add("first").await?;
        writer.release().await?;
        self.ledger.writer().await?.add("second").await?;
        self.ledger.recover().await?;
        Ok(self.ledger.close().await.map(drop)?)
    }

    async fn work_queue(&self) -> Outcome {
        let (mut settings, worker) = (self.queue.settings().await?, self.queue.worker(TTL)?);
        settings.attempts = 1;
        self.queue.configure(settings).await?;
        let id = self.queue.push(Envelope::group("g").key("once"), "failed").await?;
        worker.claim().await?.put_back().await?;
        worker.claim().await?.fail("why").await?;
        let id = self.queue.requeue(id).await?;
        worker.claim().await?.fail("why").await?;
        self.queue.discard(id).await?;
        self.queue.push(Envelope::default(), "done").await?;
        worker.claim().await?.ack().await?;
        Ok(self.queue.push(Envelope::group("g"), "abandoned").await.map(drop)?)
    }

    async fn edit_namespace(&self) -> Outcome {
        let namespace = &self.namespace;
        namespace.create("/n", "", Mode::default()).await?;
        namespace.create("/n/s", "", Mode::default().sequential()).await?;
        namespace.set("/n", vec![7; 2000], Some(0)).await?;
        namespace.set_acl("/n", Grant::open(), None).await?;
        namespace.create("/container", "", Mode::new(Lifetime::Container)).await?;
        namespace.create("/brief", "", Mode::new(Lifetime::Ttl { millis: 1 })).await?;
        let check = Op::Check { path: "/n".into(), version: Some(1) };
        namespace.multi([check, Op::Delete { path: "/container".into(), version: None }]).await?;
        let swept =
            eventually(async || namespace.stat("/brief").await.unwrap().map_or(Ok(()), Err));
        tokio::select! {
            () = swept => {}
            error = namespace.upkeep(Duration::from_millis(10)) => return Err(error.into()),
        }
        let image = Box::new(Image { acl: Grant::open(), ..Image::default() });
        let restore = Op::Restore { path: "/restored".into(), image };
        namespace.acting_as([Identity::superuser()]).multi([restore]).await?;
        namespace.move_to("/restored", namespace, "/moved").await?;
        namespace.create("/empty", "", Mode::new(Lifetime::Container)).await?;
        let lasting = namespace.session(Duration::from_secs(3600)).await?;
        lasting.create("/e", "", Mode::new(Lifetime::Ephemeral)).await?;
        for update in [Txn::attach(lasting.id(), [0; 16]), Txn::advance_zxid(1000)] {
            namespace.handle().update(update).await?;
        }
        Ok(namespace.session(2 * TTL).await?.close().await?)
    }

    /// Another process renews its leases and dies, and they expire.
    async fn outlive_a_holder(&self, endpoint: &Endpoint, twin: &'static str) -> Outcome {
        let endpoint = endpoint.clone();
        let hold = async move {
            let runtime = Runtime::new(connect(&endpoint).await, Config::default());
            let its = Objects::open(&runtime, twin).await?;
            let guard = its.locks.acquire(LockRequest::new("l", LockMode::Shared).ttl(TTL)).await?;
            let delivery = its.queue.worker(TTL)?.claim().await?;
            let session = its.namespace.session(2 * TTL).await?;
            session.create("/n/e", "", Mode::new(Lifetime::Ephemeral)).await?;
            tokio::time::sleep(2 * TTL).await;
            std::mem::forget((guard, delivery, session, its, runtime));
            Outcome::Ok(())
        };
        let process = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        tokio::task::spawn_blocking(move || process.block_on(hold).unwrap()).await?;

        self.locks.acquire("l").await?.release().await?;
        let held = LockRequest::new("held", LockMode::Exclusive).ttl(Duration::from_secs(3600));
        std::mem::forget(self.locks.acquire(held.label("holder")).await?);
        assert!(self.queue.worker(TTL)?.claim_until_drained().await?.is_none());
        self.queue.push(Envelope::default(), "waiting").await?;
        let _observer = self.namespace.session(2 * TTL).await?;
        eventually(async || self.namespace.stat("/n/e").await.unwrap().map_or(Ok(()), Err)).await;
        Ok(())
    }

    async fn checkpoint(&self) -> Outcome {
        macro_rules! each {
            ($($object:ident),+) => { $(self.$object.handle().checkpoint().await?;)+ };
        }
        each!(map, log_map, set, register, counter, columns, ledger, locks, queue, namespace);
        Ok(())
    }
}
