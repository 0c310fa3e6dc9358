//! What a unit knows of streams: their counts and names, and forgetting them at its limit.

use std::collections::{BTreeMap, VecDeque};
use std::ops::{Bound, Range};

use fastrand::Rng;
use milonga_node::Geometry;
use milonga_protocol::wire::limits::{MAX_NAME, PAGE};
use milonga_protocol::wire::object_streams::records;
use milonga_protocol::wire::{
    Chain, Extent, Layout, Offset, Refusal, Reply, StreamId, StreamRange, UnitOp, Usage, WriteMode,
};
use milonga_server::reactor::BLOCK;
use milonga_sim::RigConfig;

use crate::fixture::{
    A_WHILE, Appended, EVERYTHING, Node, UNIT, config, entry, fill, layout, offsets, scan, stream,
    tiny, unit,
};

const NONE: StreamId = StreamId::NONE;

#[track_caller]
fn usage(node: &mut Node) -> BTreeMap<StreamId, Usage> {
    let (mut ids, mut streams) = (StreamRange::new(..), BTreeMap::new());
    loop {
        let reply = node.call(UnitOp::Usage(ids));
        let Reply::Usage(page) = reply else { panic!("{reply:?}") };
        streams.extend(page.streams.iter().copied());
        let Some((last, _)) = page.streams.get(PAGE - 1) else { return streams };
        ids.start = Bound::Excluded(*last);
    }
}

#[track_caller]
fn measure(node: &mut Node, stream: StreamId, mut range: Range<Offset>) -> Option<Usage> {
    let (mut parts, mut to) = (Vec::new(), range.end);
    while !range.is_empty() {
        let reply = node.call(UnitOp::Measure { stream, range: range.start..to });
        let Reply::Measured(measured) = reply else { panic!("{reply:?}") };
        to = measured.end;
        if !measured.is_uneven {
            parts.extend(measured.usage);
            (range.start, to) = (to, range.end);
        }
    }
    Usage::sum(parts)
}

#[track_caller]
fn tell(node: &mut Node, names: &[&str]) {
    let reply = node.call(UnitOp::Name(names.iter().map(|name| (*name).into()).collect()));
    assert!(matches!(reply, Reply::Done | Reply::Confirmed), "{reply:?}");
}

#[track_caller]
fn names(node: &mut Node) -> Vec<String> {
    let reply = node.call(UnitOp::Names(StreamRange::new(..)));
    let Reply::Names(names) = reply else { panic!("{reply:?}") };
    assert!(names.iter().all(|(id, name)| *id == StreamId::named(name)));
    let mut names = Vec::from_iter(names.into_iter().map(|(_, name)| name));
    names.sort();
    names
}

/// The highest mark that a reader of the stream is told of, and the highest that it cannot rule out.
fn marks(node: &mut Node, stream: StreamId) -> (Offset, Offset) {
    let page = node.page(scan(EVERYTHING, Some(stream)));
    (page.trimmed, page.forgotten)
}

/// A node, and all that it has acknowledged.
struct Ledger {
    node: Node,
    entries: BTreeMap<Offset, Appended>,
    marks: BTreeMap<Option<StreamId>, Offset>,
    /// The unit is in both chains of the log, and is the last of those that say so.
    is_last: [bool; 2],
}

impl Ledger {
    const STRIPE: u64 = 3;

    fn new(node: Node) -> Self {
        Self { node, entries: BTreeMap::new(), marks: BTreeMap::new(), is_last: [true; 2] }
    }

    fn layout(&self, base: Offset) -> Layout {
        let chain =
            |is_last| Chain::new(if is_last { vec![unit(9), UNIT] } else { vec![UNIT, unit(9)] });
        let (stripe, chains) = (Self::STRIPE as u32, self.is_last.map(chain).into());
        layout(self.node.epoch.next(), base, vec![Extent { start: Offset(0), stripe, chains }])
    }

    fn reconfigure(&mut self) {
        let base = self.node.seal().max(self.node.next);
        self.node.install(self.layout(base));
        self.node.perform(UnitOp::EndDoubt { complete: false });
    }

    #[track_caller]
    fn append(&mut self, len: usize, streams: &[StreamId]) {
        let appended = self.node.append(len, streams);
        self.entries.insert(appended.0, appended);
    }

    fn trim(&mut self, stream: Option<StreamId>, below: Offset) {
        self.node.trim(stream, below);
        let mark = self.marks.entry(stream).or_default();
        *mark = below.max(*mark);
    }

    fn mark(&self, stream: StreamId) -> Offset {
        let marks = [None, Some(stream)].into_iter().filter_map(|key| self.marks.get(&key));
        marks.copied().max().unwrap_or_default()
    }

    /// The streams that have not dropped an entry.
    fn holders(&self, (offset, entry): &Appended) -> Vec<StreamId> {
        let streams = entry.streams().chain(entry.streams.is_empty().then_some(NONE));
        streams.filter(|id| *offset >= self.mark(*id)).collect()
    }

    fn usage(&self, range: Range<Offset>) -> BTreeMap<StreamId, Usage> {
        let mut streams = BTreeMap::<_, Usage>::new();
        for appended @ (at, entry) in self.entries.range(range).map(|(_, it)| it) {
            let one = Usage { entries: 1, bytes: entry.body.len() as u64, first: *at, last: *at };
            if self.is_last[(at.0 / Self::STRIPE % 2) as usize] {
                for id in self.holders(appended) {
                    streams.entry(id).and_modify(|sum| sum.add(one)).or_insert(one);
                }
            }
        }
        streams
    }

    /// The log has just the live entries.
    #[track_caller]
    fn check_log(&mut self) {
        let live = self.entries.values().filter(|it| !self.holders(it).is_empty());
        let live = Vec::from_iter(live.map(|(offset, _)| *offset));
        let mut found = offsets(&self.node.scan(None).entries);
        found.retain(|offset| self.entries.contains_key(offset));
        assert_eq!(found, live);
    }

    /// A stream has just its live entries, and its reader can tell if it was overtaken.
    #[track_caller]
    fn check_stream(&mut self, id: StreamId) {
        let live = self.entries.values().filter(|it| self.holders(it).contains(&id));
        let live = Vec::from_iter(live.map(|(offset, _)| *offset));
        assert_eq!(offsets(&self.node.scan(Some(id)).entries), live, "{id}");
        let (trimmed, forgotten) = marks(&mut self.node, id);
        assert!(trimmed <= self.mark(id) && trimmed.max(forgotten) >= self.mark(id), "{id}");
    }
}

/// Long streams with retention, and more short ones than the shards can know, some of which return.
fn churn(geometry: Geometry, config: RigConfig, seed: u64) {
    let (mut ledger, mut rng) =
        (Ledger::new(Node::new(geometry, config, seed)), Rng::with_seed(seed));
    let long = [stream(1), stream(2), records(1), NONE];
    let (mut short, mut made, mut holes) = (VecDeque::new(), 10, Vec::new());
    ledger.reconfigure();
    for step in 0..2500 {
        let (next, len) = (ledger.node.next, [0, 10, 300, BLOCK][rng.usize(..4)]);
        let (some, near) = (long[rng.usize(..4)], Offset(next.0.saturating_sub(rng.u64(..300))));
        match rng.u32(..100) {
            0..30 => ledger.append(len, Some(some).filter(|id| *id != NONE).as_slice()),
            30..65 => {
                made += 1;
                let id = stream(if rng.u32(..10) == 0 { rng.u64(10..made) } else { made });
                let shared = (rng.u32(..8) == 0).then_some(stream(1));
                ledger.append(len, &Vec::from_iter(shared.into_iter().chain([id])));
                short.push_back(id);
            }
            65..75 => {
                let old = short.drain(..short.len().saturating_sub(40));
                old.for_each(|id| ledger.trim(Some(id), next));
            }
            75..80 => ledger.trim(Some(some), near),
            80 if seed % 2 == 1 => ledger.trim(None, Offset(next.0.saturating_sub(1200))),
            81..83 => {
                holes.push((next, entry(next, ledger.node.epoch, len, &[stream(2)])));
                ledger.node.next = next.next();
            }
            83..86 => match holes.pop().filter(|(offset, _)| *offset >= ledger.mark(stream(0))) {
                Some((offset, _)) if rng.bool() => drop(ledger.node.call(fill(offset))),
                Some((offset, late)) if offset >= ledger.mark(stream(2)) => {
                    assert_eq!(
                        ledger.node.write(offset, WriteMode::Copy, &late),
                        Reply::Held(late.stamp)
                    );
                    ledger.entries.insert(offset, (offset, late));
                }
                _ => {}
            },
            86 => {
                ledger.is_last = [rng.bool(), rng.bool()];
                ledger.reconfigure();
            }
            87 if rng.bool() => {
                // The power fails in the middle of a count, and of whatever else is going on.
                ledger.node.send(UnitOp::Usage(StreamRange::new(..)));
                ledger.node.rig.advance(A_WHILE);
                (0..rng.u32(..20)).for_each(|_| _ = ledger.node.rig.step());
                ledger.node.reboot();
                ledger.reconfigure();
            }
            88 => ledger.check_log(),
            89..92 => ledger.check_stream(stream(rng.u64(1..=made))),
            92..94 => {
                let range = near..near.plus(rng.usize(1..300));
                let expected = ledger.usage(range.clone()).remove(&some);
                assert_eq!(
                    measure(&mut ledger.node, some, range),
                    expected,
                    "seed {seed}, step {step}"
                );
            }
            _ => {
                let reads = ledger.node.status().reads;
                assert_eq!(
                    usage(&mut ledger.node),
                    ledger.usage(EVERYTHING),
                    "seed {seed}, step {step}"
                );
                assert_eq!(ledger.node.status().reads, reads);
            }
        }
    }
    ledger.check_log();
    assert!(made > 2 * geometry.max_streams() as u64);
    assert!(marks(&mut ledger.node, stream(0)).1 > Offset(0) || seed % 2 == 1, "seed {seed}");
}

/// Set MILONGA_SEEDS to search further.
#[test]
fn counts_are_exact_and_no_dead_entry_returns_whatever_befalls_the_streams() {
    for seed in 0..std::env::var("MILONGA_SEEDS").map_or(4, |seeds| seeds.parse().unwrap()) {
        let index_cache_bytes = if seed % 4 < 2 { 0 } else { 1 << 20 };
        let geometry = if seed % 3 == 0 { tiny(2, 48) } else { tiny(1, 64) };
        churn(geometry, RigConfig { index_cache_bytes, ..config(2) }, seed);
    }
}

#[test]
fn a_count_reads_only_the_indexes_that_have_changed() {
    let mut node = Node::new(tiny(1, 128), RigConfig { index_cache_bytes: 0, ..config(1) }, 0);
    node.append_many(700, &[stream(1)]);
    node.crash();
    let index_reads = |node: &mut Node| {
        let (call, mut reads) = (node.send(UnitOp::Usage(StreamRange::new(..))), 0);
        let mut last = None;
        while node.rig.step() {
            let reading = node.rig.in_flight().find(|io| !io.write).map(|io| io.position);
            reads += usize::from(reading.is_some() && reading != last);
            last = reading;
        }
        assert!(matches!(node.rig.take_reply(call), Some(Reply::Usage(_))));
        reads
    };
    assert!(index_reads(&mut node) >= 80);
    assert_eq!(index_reads(&mut node), 0);
    node.trim(Some(stream(1)), Offset(10));
    assert_eq!(index_reads(&mut node), 1);
}

#[test]
fn a_count_that_takes_long_says_so_and_goes_on() {
    let mut node = Node::small();
    node.append_many(20, &[stream(1)]);
    node.reboot();
    assert_eq!(node.call(UnitOp::Usage(StreamRange::new(..))), Refusal::InDoubt.into());
    node.reconfigure_and_end_doubt();
    node.rig.hold(|io| !io.write);
    let call = node.send(UnitOp::Usage(StreamRange::new(..)));
    node.rig.settle();
    node.idle();
    assert_eq!(node.rig.take_reply(call), Some(Reply::Counting));
    node.rig.hold(|_| false);
    assert_eq!(usage(&mut node)[&stream(1)].entries, 20);
}

#[test]
fn counts_follow_repairs_copies_and_discards() {
    let mut node = Node::small();
    let entries = node.append_many(20, &[stream(1)]);
    let count = |node: &mut Node| usage(node)[&stream(1)].entries;
    assert_eq!(count(&mut node), 20);
    node.damage(node.position_of(&entries[2]));
    assert_eq!(node.write(entries[2].0, WriteMode::Repair, &entries[2].1), node.held());
    assert_eq!(count(&mut node), 20);

    node.evict(node.next);
    node.perform(UnitOp::Discard(vec![Offset(5)..Offset(8)]));
    node.install_at(Offset(20));
    assert_eq!(count(&mut node), 17);
    node.perform(UnitOp::Cover(Offset(0)..Offset(20)));
    assert_eq!(count(&mut node), 17);
    node.write(entries[6].0, WriteMode::Copy, &entries[6].1);
    assert_eq!(count(&mut node), 18);
}

#[test]
fn more_streams_than_a_page_has_are_all_counted() {
    let geometry = Geometry { journal_bytes: 1 << 20, zone_bytes: 1 << 20, block: 1, ..tiny(3, 8) };
    let mut node = Node::new(geometry, config(2), 0);
    let ids = Vec::from_iter((0..2 * PAGE as u64).map(stream));
    (0..2).for_each(|_| ids.chunks(1024).for_each(|ids| _ = node.append(5, ids)));
    let counted = usage(&mut node);
    assert!(counted.keys().eq(&ids));
    assert!(counted.values().all(|usage| (usage.entries, usage.bytes) == (2, 10)));
}

#[test]
fn the_mark_of_no_stream_drops_only_what_is_on_none_and_nothing_can_be_on_it() {
    let mut node = Node::small();
    let (loose, kept) = (node.append_many(20, &[]), node.append_many(2, &[stream(1)]));
    let free = node.status().free_bytes;
    node.trim(Some(NONE), node.next);
    assert!(node.status().free_bytes > free);
    assert_eq!(node.read(loose[19].0), Reply::Trimmed);
    node.assert_scans(None, &kept);
    for reply in [
        node.try_append(0, &[NONE]).unwrap_err(),
        node.call(UnitOp::Scan(scan(EVERYTHING, Some(NONE)))),
    ] {
        assert!(matches!(reply, Reply::Refused(Refusal::Invalid(_))), "{reply:?}");
    }
}

#[test]
fn a_name_is_kept_for_as_long_as_its_stream_has_entries() {
    let mut node = Node::new(tiny(1, 32), config(1), 0);
    let [before, after] = ["before", "after"].map(StreamId::named);
    tell(&mut node, &["before", "unused"]);
    node.append(0, &[before, after]);
    tell(&mut node, &["after"]);
    node.crash();
    assert_eq!(names(&mut node), ["after", "before"]);

    // Its only entry is in the open segment, through a snapshot of the catalog.
    let kept = node.append(0, &[after]).0;
    node.trim(None, kept);
    (0..8).for_each(|_| node.install_at(node.next));
    node.append_many(40, &[]);
    node.restart();
    assert_eq!(names(&mut node), ["after"]);
    let reply = node.call(UnitOp::Name(vec!["n".repeat(MAX_NAME + 1)]));
    assert!(matches!(reply, Reply::Refused(Refusal::Invalid(_))), "{reply:?}");
}

#[test]
fn names_take_only_their_share_of_the_journal() {
    let mut node = Node::new(tiny(1, 64), config(1), 0);
    for number in 0..node.geometry.max_streams() {
        let name = format!("{number:0>MAX_NAME$}");
        tell(&mut node, &[&name]);
        node.append(0, &[StreamId::named(name)]);
    }
    node.restart();
    assert_eq!(names(&mut node).len(), node.geometry.journal_bytes as usize / 4 / MAX_NAME);
    assert!(!node.status().full);
}

/// As many streams as a shard can know, in a segment that an old stream keeps.
fn at_the_limit() -> (Ledger, u64) {
    let geometry = Geometry { zone_bytes: 1 << 20, ..tiny(1, 16) };
    let (mut ledger, limit) =
        (Ledger::new(Node::new(geometry, config(1), 0)), geometry.max_streams() as u64);
    ledger.append(10, &[stream(0)]);
    let ids = Vec::from_iter((1..limit).map(stream));
    ids.chunks(4).for_each(|ids| ledger.append(10, ids));
    assert_eq!(ledger.node.try_append(0, &[stream(limit)]), Err(Refusal::StreamLimit.into()));
    let status = ledger.node.status();
    assert_eq!([status.streams, status.stream_limit], [limit as u32; 2]);
    (ledger, limit)
}

#[test]
fn a_stream_is_forgotten_only_when_every_stream_of_its_entries_has_dropped_them() {
    let (mut ledger, limit) = at_the_limit();
    (1..4).for_each(|number| ledger.trim(Some(stream(number)), Offset(2)));
    assert_eq!(ledger.node.try_append(0, &[stream(limit)]), Err(Refusal::StreamLimit.into()));
    ledger.trim(Some(stream(4)), Offset(2));
    ledger.append(0, &[stream(limit)]);
    ledger.append(0, &[stream(1)]);
    for _ in 0..2 {
        (0..6).for_each(|number| ledger.check_stream(stream(number)));
        ledger.check_log();
        assert_eq!(ledger.node.read(Offset(1)), Reply::Trimmed);
        let marks = [0, 1, 2].map(|number| marks(&mut ledger.node, stream(number)));
        assert_eq!(
            marks.map(|(trimmed, forgotten)| (trimmed.0, forgotten.0)),
            [(0, 0), (0, 2), (0, 2)]
        );
        ledger.node.crash();
    }
}

#[test]
fn a_slow_writer_cannot_land_below_a_mark_that_is_forgotten() {
    let (mut ledger, limit) = at_the_limit();
    let slow = ledger.node.grant(&[(0, &[stream(1)]), (0, &[stream(0)])]);
    (1..5).for_each(|number| ledger.trim(Some(stream(number)), ledger.node.next));
    ledger.append(0, &[stream(limit)]);
    let replies = slow.iter().map(|(at, entry)| ledger.node.write(*at, WriteMode::Propose, entry));
    assert_eq!(Vec::from_iter(replies), [Reply::Trimmed, ledger.node.held()]);
}

#[test]
fn a_power_cut_at_any_step_of_forgetting_brings_no_entry_back() {
    let (mut ledger, limit) = at_the_limit();
    (1..8).for_each(|number| ledger.trim(Some(stream(number)), Offset(3)));
    // That leaves the first entry of those streams dead, and the second live.
    let (call, _) = ledger.node.begin_append(0, &[stream(limit)]);
    let mut cuts = 0;
    while ledger.node.rig.step() {
        let Node { drive, geometry, config, epoch, next, .. } = &ledger.node;
        let copy = drive.deep_copy(cuts);
        copy.power_cut();
        let mut node = Node::on(copy, UNIT, *geometry, *config, cuts);
        (node.epoch, node.next) = (*epoch, *next);
        node.reconfigure_and_end_doubt();
        let mut fork =
            Ledger { node, entries: ledger.entries.clone(), marks: ledger.marks.clone(), ..ledger };
        (0..8).for_each(|number| fork.check_stream(stream(number)));
        assert_eq!(fork.node.read(Offset(1)), Reply::Trimmed);
        cuts += 1;
    }
    assert!(cuts > 8, "only {cuts} cuts");
    assert_eq!(ledger.node.rig.take_reply(call), Some(ledger.node.held()));
}

#[test]
fn a_shard_forgets_nothing_below_its_limit_and_by_itself_at_it() {
    let (mut ledger, limit) = at_the_limit();
    (1..limit).for_each(|number| ledger.trim(Some(stream(number)), ledger.node.next));
    ledger.node.idle();
    assert!(ledger.node.status().streams < limit as u32);

    let mut node = Node::new(tiny(1, 32), config(1), 0);
    for id in (1..limit).map(stream) {
        node.append(0, &[id]);
        node.trim(Some(id), node.next);
    }
    node.idle();
    assert_eq!(marks(&mut node, stream(1)), (Offset(1), Offset(0)));
}

#[test]
fn at_the_limit_any_trim_works_and_objects_have_room_and_keep_their_marks() {
    let (mut ledger, limit) = at_the_limit();
    ledger.append(0, &[records(1)]);
    ledger.trim(Some(records(1)), ledger.node.next);
    let unknown = Vec::from_iter((limit..4 * limit).map(stream));
    let below = ledger.node.next;
    let calls =
        unknown.iter().map(|id| ledger.node.send(UnitOp::Trim { stream: Some(*id), below }));
    let calls = Vec::from_iter(calls);
    ledger.node.idle();
    assert!(calls.into_iter().all(|call| ledger.node.rig.take_reply(call) == Some(Reply::Done)));
    for id in unknown {
        let (trimmed, forgotten) = marks(&mut ledger.node, id);
        assert_eq!(trimmed.max(forgotten), below);
    }
    assert_eq!(marks(&mut ledger.node, records(1)), (below, Offset(0)));
    ledger.check_log();
}

#[test]
fn a_head_takes_no_more_streams_than_the_smallest_drive_could_mirror() {
    for (streams, drive_streams, limit) in [(10, 100, 10), (30, 30, 15)] {
        let mut node = Node::new(tiny(2, 16), config(1), 0);
        let mut layout = node.next_layout(Offset(0));
        (layout.parts.streams, layout.parts.drive_streams) = (streams, drive_streams);
        node.install(layout);
        (0..limit).for_each(|number| _ = node.append(0, &[stream(number)]));
        assert_eq!(node.try_append(0, &[stream(limit)]), Err(Refusal::StreamLimit.into()));
    }
}
