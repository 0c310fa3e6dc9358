//! The calls that a client makes, and how each goes into the history.

use std::future::pending;

use fastrand::Rng;
use futures_util::FutureExt;
use futures_util::future::join_all;
use milonga_runtime::{Error, Handle, History as Kept, Offset};
use tokio::time::{Instant, sleep, timeout};

use super::history::{Glimpse, Moment, Watch};
use super::model::{Change, OpId, Query, Rows, Step, TableId};
use super::session::Session;
use super::site::{Kind, Site, row};
use super::table::{Table, Update, has};
use super::{Bug, Milestone, WriteKind};
use crate::cluster::seed::pick;
use crate::cluster::seeded::storm::span;
use crate::cluster::{SUSPICION, TICK};

impl Session<'_> {
    /// Makes one call. The caller finds the cause of an error that is returned.
    pub(super) async fn call(&self, rng: &mut Rng) -> Result<(), Error> {
        let Some(site) = self.any_site(rng) else { return Ok(()) };
        let is_behind = |(machine, id)| machine != self.process.machine && id == site.id;
        if site.is_hosted && self.scene.laggard.get().is_some_and(is_behind) {
            self.scene.laggard.set(None);
            self.update(&site, rng).await?;
            return site.checkpoint().await;
        }
        if self.scene.is_crowded && rng.u32(..3) == 0 {
            self.crowd(rng).await;
            return Ok(());
        }
        match (rng.u32(..120), site.table()) {
            (0..3, Some(table)) => self.write_in_order(&site, table, rng).await?,
            (3..7, Some(_)) => self.look_back(site.id, rng).await?,
            (7..10, Some(table)) => self.watch(site.id, table, rng).await?,
            (10..12, Some(_)) => self.turn_scratch_over().await?,
            (12..18, Some(_)) => self.adopt_scratch(rng).await?,
            (18..20, _) if site.is_hosted => site.checkpoint().await?,
            (20, _) if has(Bug::WaitsForEver) => pending().await,
            (20, _) if has(Bug::LogTrimmed) => {
                self.process.client().trim_destroying_objects(self.process.now().await?).await?;
            }
            (..32, _) => self.read(&site, site.kind.query(rng)).await?,
            (..48, _) => {
                let _cut = self.sometimes_cut(12, rng);
                self.update(&site, rng).await?;
            }
            (..53, _) => self.read_snapshot(rng).await?,
            (..59, _) => self.follow_awhile(&site, rng).await?,
            (..62, _) => self.settle_latest().await?,
            (..68, _) => self.transact(rng).await,
            _ => self.transact_once(rng).await,
        }
        Ok(())
    }

    pub(super) fn any_site(&self, rng: &mut Rng) -> Option<Site> {
        let (mut sites, history) = (self.sites.borrow_mut(), self.scene.history());
        // The handles of a deleted table stay in use for a while.
        sites.retain(|id, _| !history.doomed.contains_key(id) || rng.u32(..16) > 0);
        rng.choice(sites.values()).cloned()
    }

    pub(super) fn draw(&self, site: &Site, rng: &mut Rng) -> Change {
        site.kind.change(rng, self.scene.new_value())
    }

    pub(super) async fn read(&self, site: &Site, query: Query) -> Result<(), Error> {
        let op = self.scene.history().begin();
        let result = site.read(query).await.map(|rows| {
            self.scene.history().step(op, Step::Read(site.id, query, rows));
            if site.is_hosted { Milestone::Read } else { Milestone::RemoteRead }
        });
        self.scene.history().end(op, result.clone());
        result.map(drop)
    }

    fn begin_update(&self, site: &Site, kind: WriteKind, rng: &mut Rng) -> Update {
        let (change, mut history) = (self.draw(site, rng), self.scene.history());
        let op = history.begin();
        history.step(op, Step::Write(site.id, change));
        history.send(op, kind);
        Update { op, table: site.id, change }
    }

    fn end_update(&self, update: Update, kind: WriteKind, before: Result<Option<Rows>, Error>) {
        let mut history = self.scene.history();
        if let (Ok(Some(rows)), Some(key)) = (&before, update.change.key()) {
            let read = Step::Read(update.table, Query::Get(key), rows.clone());
            history.ops[update.op].steps.insert(0, read);
        }
        history.end(update.op, before.map(|_| Milestone::Done(kind)));
    }

    pub(super) async fn update(&self, site: &Site, rng: &mut Rng) -> Result<OpId, Error> {
        let kind = if site.is_hosted { WriteKind::Update } else { WriteKind::RemoteUpdate };
        let update = self.begin_update(site, kind, rng);
        let before = site.write(update).await;
        self.end_update(update, kind, before.clone());
        before.map(|_| update.op)
    }

    async fn write_in_order(
        &self,
        site: &Site,
        table: &Handle<Table>,
        rng: &mut Rng,
    ) -> Result<(), Error> {
        let (mut writer, mut outputs) = (table.ordered()?, Vec::new());
        let run = self.scene.history().runs.len();
        self.scene.history().runs.push(Vec::new());
        let _cut = self.sometimes_cut(3, rng);
        for _ in 0..rng.usize(2..10) {
            let update = self.begin_update(site, WriteKind::OrderedUpdate, rng);
            self.scene.history().runs[run].push(update.op);
            let output = match has(Bug::OrderUnasked) {
                true => {
                    sleep(TICK * rng.u32(..3)).then(move |()| table.update(update)).left_future()
                }
                false => writer.send(update).right_future(),
            };
            outputs.push(async move {
                let before = output.await.map(|old| update.change.key().map(|key| row(key, old)));
                self.end_update(update, WriteKind::OrderedUpdate, before);
            });
            sleep(TICK * pick(rng, &[0, 0, 1])).await;
        }
        join_all(outputs).await;
        Ok(())
    }

    /// The present, or some offset before it at which the lasting tables were there.
    pub(super) async fn any_past_offset(&self, rng: &mut Rng) -> Result<Offset, Error> {
        let (began, time) = (self.scene.history().tick(), Instant::now());
        let now = self.process.now().await?;
        self.scene.history().tails.push((time, now));
        self.scene.history().nows.push((began, now));
        let born = self.scene.history().nows[0].1.0;
        let distance = pick(rng, &[0, 20, now.0]);
        Ok(Offset(rng.u64(now.0.saturating_sub(distance)..=now.0).max(born)))
    }

    async fn look_back(&self, table: TableId, rng: &mut Rng) -> Result<(), Error> {
        let Some((_, kept)) = self.scene.tables.get(usize::from(table)) else { return Ok(()) };
        let offset = self.any_past_offset(rng).await?;
        let asked = Offset(offset.0 - u64::from(has(Bug::PastTooEarly)));
        let read = async {
            let past: Handle<Table> = self.process.open_at(&table.to_string(), asked).await?;
            past.read(|view| view.rows.clone()).await
        };
        match read.await {
            Err(Error::Forgotten(_)) if self.scene.history().may_forget(*kept, offset) => {
                self.scene.history().note(Milestone::Forgotten);
            }
            rows => {
                self.scene.history().glimpses.push(Glimpse { table, offset, rows: rows? });
                self.scene.history().note(Milestone::Past);
            }
        }
        Ok(())
    }

    async fn watch(&self, id: TableId, table: &Handle<Table>, rng: &mut Rng) -> Result<(), Error> {
        let (start, mut changes) = table.subscribe(Table::clone).await?;
        if has(Bug::SubscribesLate) {
            changes = table.subscribe(|_| ()).await?.1;
        }
        let watch = self.scene.history().watches.len();
        self.scene.history().watches.push(Watch { table: id, start, changes: Vec::new() });
        let listen = async {
            loop {
                let change = match changes.next().await {
                    Ok(change) => (change.place, change.update, change.output),
                    Err(error) => return error,
                };
                self.scene.history().watches[watch].changes.push(change);
                self.scene.history().note(Milestone::Change);
            }
        };
        // A client that is cut off for a while is one that a trim can overtake.
        let cut =
            rng.bool().then(|| self.cluster.cut(&[self.process.machine], &self.cluster.nodes()));
        if cut.is_some() {
            self.scene.laggard.set(Some((self.process.machine, id)));
        }
        sleep(span(rng, SUSPICION * 4)).await;
        drop(cut);
        match timeout(span(rng, SUSPICION * 2), listen).await {
            Ok(Error::Lagged(_)) => self.scene.history().note(Milestone::Overtaken),
            Ok(error) => return Err(error),
            Err(_) => {}
        }
        Ok(())
    }

    /// Deletes the scratch table, if there is one, and creates the next.
    async fn turn_scratch_over(&self) -> Result<(), Error> {
        let scene = self.scene;
        if let Some(id) = scene.scratch.take() {
            scene.history().doomed.insert(id, Moment::MAX);
            self.process.delete(&id.to_string()).await?;
            let now = scene.history().tick();
            scene.history().doomed.insert(id, now);
            scene.history().note(Milestone::Deletion);
        }
        let id = scene.next_table.replace(scene.next_table.get() + 1);
        let site = Site::open(&self.process, id, Kind::Table, true).await?;
        site.keep(Kept::Bytes(0)).await?;
        if scene.scratch.get().is_none() {
            scene.scratch.set(Some(id));
            self.sites.borrow_mut().insert(id, site);
        }
        Ok(())
    }

    async fn adopt_scratch(&self, rng: &mut Rng) -> Result<(), Error> {
        match self.scene.scratch.get() {
            Some(id) => self.adopt(id, Kind::Table, rng).await,
            None => Ok(()),
        }
    }
}
