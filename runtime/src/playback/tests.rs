//! Playback against the definition: one process that has the whole log, and takes it in order.

use std::collections::BTreeMap;

use fastrand::Rng;
use milonga_protocol::wire::Streams;
use serde::{Deserialize, Serialize};

use super::*;
use crate::ids::ObjectSlot;
use crate::record::{ObjectRead, ObjectWrite, WriterOrder};
use crate::view::TypedView;
use crate::{Keys, Object, encoding};

const OBJECTS: u32 = 3;
const KEYS: u8 = 6;

/// The numbers of the updates that were applied.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Applied(Vec<u32>);

impl Object for Applied {
    const KIND: &str = "applied";
    type Update = u32;
    type Output = ();

    fn apply(&mut self, update: u32, _: Place) {
        self.0.push(update);
    }
}

fn record_of(verdict: CommitVerdict) -> Vec<u8> {
    LogRecord { ticket: None, body: Body::Verdict(verdict) }.encode()
}

fn id(object: u32) -> ObjectId {
    ObjectId { slot: ObjectSlot(object), born: Offset(0) }
}

/// Some keys, both as playback takes them and one by one.
fn keys(rng: &mut Rng) -> (Keys, Vec<u8>) {
    let first = rng.u8(..KEYS);
    match rng.u8(..16) {
        0 => (Keys::all(), (0..KEYS).collect()),
        1 => (Keys::none(), Vec::new()),
        2..5 => {
            let last = rng.u8(first..KEYS);
            (Keys::range([first]..=[last]), (first..=last).collect())
        }
        _ => (Keys::one([first]), vec![first]),
    }
}

/// Writes a log, and knows what each of its records must do.
#[derive(Default)]
struct Oracle {
    entries: Vec<(Streams, Bytes)>,
    written: BTreeMap<(u32, u8), Position>,
    horizons: BTreeMap<u32, Position>,
    writers: BTreeMap<u32, u64>,
    applied: BTreeMap<u32, Vec<u32>>,
    updates: u32,
    aborts: u32,
}

impl Oracle {
    fn append(&mut self, streams: Streams, records: &[Vec<u8>]) {
        let entry = [record::begin_entry(1, 0), records.concat()].concat();
        self.entries.push((streams, entry.into()));
    }

    fn earlier(&self, rng: &mut Rng, position: Position) -> Position {
        let offset = Offset(position.offset.0.saturating_sub(rng.u64(..5)));
        Position { offset, index: rng.u32(..3) }.min(position)
    }

    /// Appends an entry of a few records.
    fn step(&mut self, rng: &mut Rng) {
        let mut position = Position::first_at(Offset(self.entries.len() as u64));
        let mut records = Vec::new();
        for _ in 0..rng.u8(1..4) {
            records.push(if rng.u8(..20) == 0 {
                self.claim(rng, position)
            } else {
                self.commit(rng, position)
            });
            position = position.next();
        }
        self.append((0..OBJECTS).map(|object| ObjectSlot(object).records()).collect(), &records);
    }

    fn claim(&mut self, rng: &mut Rng, position: Position) -> Vec<u8> {
        let (object, horizon) = (rng.u32(..OBJECTS), self.earlier(rng, position));
        let known = self.horizons.entry(object).or_default();
        *known = horizon.max(*known);
        // A horizon may also drop an idle writer, so its next update starts a run.
        self.writers.remove(&object);
        let claim = CheckpointStep::Claim { after: Position::default(), clock: 0, horizon };
        LogRecord { ticket: None, body: Body::Checkpoint(id(object), claim) }.encode()
    }

    fn commit(&mut self, rng: &mut Rng, position: Position) -> Vec<u8> {
        let snapshot = self.earlier(rng, position);
        let is_ordered = rng.u8(..5) == 0;
        let read: Vec<_> = (0..OBJECTS).filter(|_| !is_ordered && rng.u8(..5) < 2).collect();
        let reads: Vec<_> = read.into_iter().map(|object| (object, keys(rng))).collect();
        let write = |_| {
            self.updates += 1;
            (rng.u32(..OBJECTS), keys(rng), self.updates)
        };
        let writes: Vec<_> =
            (0..if is_ordered { 1 } else { 1 + position.index % 2 }).map(write).collect();

        let mut holds = reads.iter().all(|(object, (_, keys))| {
            let horizon = self.horizons.get(object).copied().unwrap_or_default();
            let is_unchanged =
                |key: &u8| self.written.get(&(*object, *key)).is_none_or(|at| *at < snapshot);
            keys.iter().all(|key| is_unchanged(key) && snapshot >= horizon)
        });
        let order = is_ordered.then(|| {
            let last = self.writers.get(&writes[0].0).copied();
            let number = last.unwrap_or(0) + rng.u64(1..3);
            holds = last.is_none_or(|last| number == last + 1);
            self.writers.extend(holds.then_some((writes[0].0, number)));
            WriterOrder { writer: 7, number, starts_run: last.is_none() }
        });
        self.aborts += u32::from(!holds);
        for (object, (_, keys), update) in writes.iter().filter(|_| holds) {
            self.written.extend(keys.iter().map(|key| ((*object, *key), position)));
            self.applied.entry(*object).or_default().push(*update);
        }

        let payloads: Vec<_> =
            writes.iter().map(|write| encoding::encode(&write.2).unwrap()).collect();
        let reads = reads.iter().map(|(object, (keys, _))| ObjectRead {
            object: id(*object),
            remote: false,
            keys: keys.packed(),
        });
        let writes =
            writes.iter().zip(&payloads).map(|((object, (keys, _), _), update)| ObjectWrite {
                object: id(*object),
                keys: keys.packed(),
                version: Default::default(),
                update: Some(update),
                class: Default::default(),
            });
        let commit = Commit { order, snapshot, reads: reads.collect(), writes: writes.collect() };
        LogRecord { ticket: None, body: Body::Commit(commit) }.encode()
    }
}

/// The playback of one object, which takes one random step at a time.
struct Host {
    object: u32,
    playback: Playback,
    next: usize,
}

impl Host {
    fn new(object: u32, image: ObjectSnapshot) -> Self {
        let next = image.cursor.position.offset.0 as usize;
        Self { object, playback: Playback::new(id(object), 0, image, Position::END), next }
    }

    fn read(&mut self, log: &Oracle) {
        if let Some((streams, entry)) = log.entries.get(self.next) {
            if streams.contains(&ObjectSlot(self.object).records()) {
                self.playback.feed(Offset(self.next as u64), entry).unwrap();
            }
            self.next += 1;
        }
    }

    fn pay(&mut self, log: &mut Oracle) {
        for (commit, owed) in self.playback.owed().clone() {
            let verdict =
                CommitVerdict { commit, object: Some(id(self.object)), holds: owed.holds };
            log.append(owed.streams, &[record_of(verdict)]);
            self.playback.recorded(commit);
        }
    }

    fn decide(&mut self, log: &mut Oracle) {
        for decision in self.playback.take_decisions() {
            log.append(decision.streams, &[record_of(decision.verdict)]);
        }
    }

    fn restart_from_a_checkpoint(&mut self, log: &mut Oracle) {
        self.pay(log);
        let mut image = self.playback.snapshot();
        image.state = encoding::decode(&encoding::encode(&image.state).unwrap()).unwrap();
        *self = Self::new(self.object, image);
    }

    fn applied(&self) -> &[u32] {
        &self.playback.view.as_deref().unwrap().typed::<Applied>().object.0
    }
}

fn consult(hosts: &mut [Host], asker: usize) {
    let find = |(commit, object): (Position, ObjectId)| {
        let holds = hosts[object.slot.0 as usize].playback.owed().get(&commit)?.holds;
        Some(CommitVerdict { commit, object: Some(object), holds })
    };
    let verdicts: Vec<_> = hosts[asker].playback.missing(Position::END).filter_map(find).collect();
    hosts[asker].playback.learn(verdicts).unwrap();
}

#[test]
fn hosts_agree_with_a_serial_replay_however_verdicts_travel() {
    let (mut aborts, mut updates, mut blocked) = (0, 0, 0);
    for seed in 0..300 {
        let (mut rng, mut log) = (Rng::with_seed(seed), Oracle::default());
        let blank = || ObjectSnapshot {
            view: Some(TypedView::<Applied>::blank()),
            ..ObjectSnapshot::default()
        };
        let mut hosts: Vec<_> = (0..OBJECTS).map(|object| Host::new(object, blank())).collect();
        for _ in 0..400 {
            let host = rng.usize(..hosts.len());
            match rng.u8(..40) {
                0 => hosts[host].restart_from_a_checkpoint(&mut log),
                1 => hosts[host].pay(&mut log),
                2 => hosts[host].decide(&mut log),
                3..6 => consult(&mut hosts, host),
                6..12 => log.step(&mut rng),
                _ => hosts[host].read(&log),
            }
            let expected = log.applied.entry(host as u32).or_default();
            assert!(expected.starts_with(hosts[host].applied()), "seed {seed}");
            blocked += u32::from(hosts[host].playback.is_blocked());
        }
        // From here on, verdicts travel only through the log.
        while hosts
            .iter()
            .any(|host| host.next < log.entries.len() || !host.playback.owed().is_empty())
        {
            for host in &mut hosts {
                host.read(&log);
                host.pay(&mut log);
            }
        }
        for host in &hosts {
            assert!(!host.playback.is_blocked(), "seed {seed}");
            assert_eq!(host.applied(), *log.applied.entry(host.object).or_default(), "seed {seed}");
        }
        (aborts, updates) = (aborts + log.aborts, updates + log.updates);
    }
    assert!(
        aborts > updates / 10 && aborts < updates / 2 && blocked > 10_000,
        "{aborts} {updates} {blocked}"
    );
}

#[test]
fn a_verdict_does_not_wait_for_an_undecided_commit_on_other_keys() {
    let (key, other, update) = (Keys::one("a"), Keys::one("b"), encoding::encode(&1).unwrap());
    let crossing = |from, to, read: &Keys| {
        let write = ObjectWrite {
            object: id(to),
            keys: key.packed(),
            version: Default::default(),
            update: Some(&update),
            class: Default::default(),
        };
        let mut commit = Commit::of(write);
        commit.reads.push(ObjectRead { object: id(from), remote: false, keys: read.packed() });
        LogRecord { ticket: None, body: Body::Commit(commit) }.encode()
    };
    let mut log = Oracle::default();
    let records = [crossing(1, 0, &key), crossing(0, 1, &other), crossing(0, 1, &key)];
    log.append([ObjectSlot(0).records()].into_iter().collect(), &records);
    let mut host = Host::new(0, ObjectSnapshot::default());
    host.read(&log);
    let given: Vec<_> = host.playback.owed().keys().map(|commit| commit.index).collect();
    assert_eq!(given, [1]);
}

#[test]
fn no_change_to_an_entry_can_panic_playback() {
    let (mut rng, mut refused) = (Rng::with_seed(0), 0);
    for _ in 0..20_000 {
        let mut log = Oracle::default();
        log.step(&mut rng);
        let mut entry = log.entries[0].1.to_vec();
        let at = rng.usize(..entry.len());
        if rng.bool() {
            entry[at] = rng.u8(..)
        } else {
            entry.truncate(at)
        }
        let image = ObjectSnapshot {
            view: Some(TypedView::<Applied>::blank()),
            ..ObjectSnapshot::default()
        };
        let result = Host::new(0, image).playback.feed(Offset(0), &entry.into());
        refused += u32::from(matches!(result, Err(Error::Decode(_))));
    }
    assert!(refused > 10_000, "{refused}");
}

#[test]
fn writers_can_learn_of_a_version_before_anyone_sees_a_value_of_it() {
    let snapshot = ObjectSnapshot { view: Some(TypedView::<Applied>::blank()), ..<_>::default() };
    let mut playback = Playback::new(id(0), 0, snapshot, Position::END);
    let (version, (tell, told)) =
        (playback.taps.values_version.clone(), std::sync::mpsc::channel());
    let observe = move |_: &Applied, (): &()| tell.send(version.load(Ordering::Acquire)).unwrap();
    let _observer = playback.view.as_deref().unwrap().typed().observers.add(Box::new(observe));
    let records = [1, 3, 2].map(|values| {
        let mut update = record::Encoded::new::<Applied>(&7).unwrap();
        update.version.values = values;
        LogRecord { ticket: None, body: Body::Commit(Commit::of(update.write(id(0)))) }.encode()
    });
    let entry = [record::begin_entry(1, 0), records.concat()].concat();
    playback.feed(Offset(0), &entry.into()).unwrap();
    assert_eq!(Vec::from_iter(told.try_iter()), [1, 3, 3]);
}
