//! The transactions that a client makes: once, until they commit, in a crowd, or from a snapshot.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::{join, join_all};
use milonga_runtime::{Error, Transaction};
use tokio::time::{Instant, sleep};

use super::model::{Change, KEYS, OpId, Query, Step};
use super::session::Session;
use super::site::Site;
use super::table::{Update, has};
use super::{Bug, Milestone, WriteKind};
use crate::cluster::seed::pick;
use crate::cluster::{SUSPICION, TICK};

enum Action {
    /// With the pause after it.
    Read(Query, Duration),
    Write(Change),
}

/// What each attempt at a transaction does.
type Plan = [(Site, Action)];

fn tables(plan: &Plan) -> usize {
    BTreeSet::from_iter(plan.iter().map(|(site, _)| site.id)).len()
}

/// None if it only reads.
fn write_kind(plan: &Plan) -> Option<WriteKind> {
    let writes = plan.iter().any(|(_, action)| matches!(action, Action::Write(_)));
    writes.then(|| if tables(plan) > 1 { WriteKind::WideCommit } else { WriteKind::Commit })
}

fn milestone(plan: &Plan) -> Milestone {
    write_kind(plan).map_or(Milestone::Read, Milestone::Done)
}

impl Session<'_> {
    /// Mostly reads and then writes, but in any order, and sometimes only one or the other.
    fn any_plan(&self, rng: &mut Rng) -> Box<Plan> {
        let mut reads = [vec![true; rng.usize(..=3)], vec![false; rng.usize(..=3)]].concat();
        if rng.u32(..3) == 0 {
            rng.shuffle(&mut reads);
        }
        let mut last = None;
        let plan = reads.into_iter().map_while(|is_read| {
            last = last.take().filter(|_| rng.bool()).or_else(|| self.any_site(rng));
            let site = last.clone()?;
            let action = match is_read {
                true => Action::Read(site.kind.query(rng), TICK * pick(rng, &[0, 0, 0, 0, 2, 20])),
                false => Action::Write(self.draw(&site, rng)),
            };
            Some((site, action))
        });
        plan.collect()
    }

    /// Reads of hosted tables, so slow that writers often get between them.
    fn slow_reads(&self, rng: &mut Rng) -> Box<Plan> {
        let plan = (0..rng.usize(2..=5)).filter_map(|_| {
            let site = self.any_site(rng).filter(|site| site.is_hosted)?;
            let read = Action::Read(site.kind.query(rng), TICK * pick(rng, &[0, 4, 20]));
            Some((site, read))
        });
        plan.collect()
    }

    /// Mostly reads key 0 of a [`Table`](super::table::Table), and often writes it.
    fn hot_plan(&self, site: &Site, rng: &mut Rng) -> Box<Plan> {
        let (read, any) = (pick(rng, &[0, 0, 0, 1]), rng.u8(1..KEYS));
        let written = Change::Add(pick(rng, &[0, 0, any]), self.scene.new_value());
        let actions = [Action::Read(Query::Get(read), Duration::ZERO), Action::Write(written)];
        let other = self.any_site(rng).filter(|_| rng.u32(..6) == 0);
        let other = other.map(|other| (other.clone(), Action::Write(self.draw(&other, rng))));
        actions.into_iter().map(|action| (site.clone(), action)).chain(other).collect()
    }

    async fn perform(&self, op: OpId, plan: &Plan, tx: &mut Transaction) -> Result<(), Error> {
        for (site, action) in plan {
            match *action {
                Action::Read(query, pause) => {
                    let rows = site.read_in(tx, query).await?;
                    self.scene.history().step(op, Step::Read(site.id, query, rows));
                    sleep(pause).await;
                }
                Action::Write(change) => {
                    self.scene.history().step(op, Step::Write(site.id, change));
                    site.write_in(tx, Update { op, table: site.id, change })?;
                }
            }
        }
        Ok(())
    }

    /// Does all but commit. Gives none if that fails.
    async fn prepare<'p>(&self, plan: &'p Plan) -> Option<(OpId, &'p Plan, Transaction)> {
        let (op, mut tx) = (self.scene.history().begin(), self.process.begin());
        let result = self.perform(op, plan, &mut tx).await;
        result.map_err(|error| self.scene.history().end(op, Err(error))).ok()?;
        Some((op, plan, tx))
    }

    async fn commit(&self, (op, plan, tx): (OpId, &Plan, Transaction)) {
        write_kind(plan).inspect(|kind| self.scene.history().send(op, *kind));
        let result = tx.commit().await;
        self.scene.history().end(op, result.map(|_| milestone(plan)));
    }

    pub(super) async fn transact_once(&self, rng: &mut Rng) {
        let plan = self.any_plan(rng);
        let Some(prepared) = self.prepare(&plan).await else { return };
        let _cut = self.sometimes_cut(24, rng);
        self.commit(prepared).await;
    }

    /// Commits several transactions on a hot key together, and an update, so that they share an
    /// entry. Once enough have aborted, the runtime sorts such entries.
    pub(super) async fn crowd(&self, rng: &mut Rng) {
        let Some(site) = self.sites.borrow().values().next().cloned() else { return };
        let plans = Vec::from_iter((0..rng.usize(3..=7)).map(|_| self.hot_plan(&site, rng)));
        if rng.u32(..8) == 0 {
            join_all(plans.iter().map(|plan| self.retry(plan))).await;
            return;
        }
        let prepared = join_all(plans.iter().map(|plan| self.prepare(plan))).await;
        let ops = prepared.iter().flatten().map(|(op, ..)| *op).collect();
        self.scene.history().crowds.push(ops);
        let _cut = self.sometimes_cut(16, rng);
        let commits = join_all(prepared.into_iter().flatten().map(|it| self.commit(it)));
        _ = join(self.update(&site, rng), commits).await;
    }

    pub(super) async fn transact(&self, rng: &mut Rng) {
        let plan = if rng.u32(..3) == 0 { self.any_plan(rng) } else { self.slow_reads(rng) };
        self.retry(&plan).await;
    }

    /// Each attempt is a call of the history.
    async fn retry(&self, plan: &Plan) {
        let is_reader = write_kind(plan).is_none() && plan.iter().all(|(site, _)| site.is_hosted);
        let (latest, attempts) = (Cell::new(self.scene.history().begin()), Cell::new(0));
        let (next, losses) = (Cell::new(latest.get()), Cell::new(0));
        let since = Cell::new(Instant::now());
        let body = async |tx: &mut Transaction| {
            let (last, op) = (latest.replace(next.get()), next.get());
            if last != op {
                self.scene.history().abandon(last);
            }
            attempts.update(|attempts| attempts + 1);
            let result = self.perform(op, plan, tx).await;
            let took = since.replace(Instant::now()).elapsed();
            if is_reader && result == Err(Error::Conflict) {
                // Each conflict adds a table to the snapshot, unless that could not be taken.
                losses.set(if self.may_lack_snapshot(plan, took) { 1 } else { losses.get() + 1 });
                if losses.get() > tables(plan) {
                    self.scene.history().starved.push(op);
                }
            }
            if let (Ok(()), Some(kind)) = (&result, write_kind(plan)) {
                self.scene.history().send(op, kind);
            }
            // The next attempt's snapshot is taken before its body is called.
            next.set(self.scene.history().begin());
            result
        };
        let result = match is_reader && has(Bug::RetriesUnforked) {
            true => loop {
                match body(&mut self.process.begin()).await {
                    Err(Error::Conflict) => {}
                    result => break result,
                }
            },
            false => self.process.transact(body).await,
        };
        let mut history = self.scene.history();
        match result {
            Err(Error::Conflict) => return history.abandon(latest.get()),
            Ok(()) if attempts.get() == 1 => {}
            Ok(()) if is_reader => history.note(Milestone::ReaderRetried),
            Ok(()) => history.note(Milestone::WriterRetried),
            Err(_) => {}
        }
        history.end(latest.get(), result.map(|()| milestone(plan)));
    }

    /// Whether an attempt met a deletion, or took so long that it may have met an outage.
    fn may_lack_snapshot(&self, plan: &Plan, took: Duration) -> bool {
        let pause = |(_, action): &(_, Action)| match action {
            Action::Read(_, pause) => *pause,
            Action::Write(_) => Duration::ZERO,
        };
        // A reader conflicts in a read, so it makes no pause after its last.
        let pauses: Duration = plan.iter().rev().skip(1).map(pause).sum();
        took > pauses + SUSPICION / 2
            || plan.iter().any(|(site, _)| self.scene.history().doomed.contains_key(&site.id))
    }

    /// In the history the call ends when the snapshot is taken, however late its reads are.
    pub(super) async fn read_snapshot(&self, rng: &mut Rng) -> Result<(), Error> {
        let plan = self.slow_reads(rng);
        let objects = Vec::from_iter(plan.iter().map(|(site, _)| site.as_handle()));
        let take = async || {
            let objects = if has(Bug::SnapshotUnforked) { &[] } else { &objects[..] };
            let snapshot = self.process.snapshot(objects).await?;
            Ok::<_, Error>((snapshot, self.scene.history().tick()))
        };
        let mut op = self.scene.history().begin();
        let (mut snapshot, mut taken) = take().await?;
        if has(Bug::SnapshotStale) {
            sleep(SUSPICION).await;
            op = self.scene.history().begin();
            taken = self.scene.history().tick();
        }
        for read in plan.chunks(1) {
            if has(Bug::SnapshotsApart) {
                (snapshot, taken) = take().await?;
            }
            let result = self.perform(op, read, &mut snapshot).await;
            self.scene.history().ops[op].ended = taken;
            if result == Err(Error::Conflict) {
                self.scene.history().starved.push(op);
                return Ok(());
            }
            result?;
        }
        snapshot.commit().await?;
        if tables(&plan) > 1 {
            self.scene.history().note(Milestone::WideSnapshot);
        }
        Ok(())
    }
}
