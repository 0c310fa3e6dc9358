//! A layout stays small through any number of restarts, and serves when it is not.

use std::ops::RangeInclusive;

use milonga_protocol::wire::{Merge, ProcessId};

use super::*;
use crate::fixtures::address;
use crate::reconfigure::assert_follows;

/// Extents of these sizes, which have both chains of `a1 b1 c2 d2` and only the first in turn.
fn restarted(sizes: impl IntoIterator<Item = u64>) -> Layout {
    let mut layout = layout("a1 b1 c2 d2");
    let both = layout.extents.remove(0);
    for (index, size) in sizes.into_iter().enumerate() {
        let chains = both.chains[..2 - index % 2].to_vec();
        layout.extents.push(Extent { start: layout.base, chains, ..both });
        layout.base.0 += size;
    }
    layout
}

#[test]
fn a_small_extent_is_merged_into_its_larger_neighbour_once_there_are_many() {
    let few = restarted([900, 5, 100, 100, 100, 100, 100]);
    assert_eq!(plan(&few, &facts(&few, ""), few.base).unwrap().reasons, [""; 0]);

    let many = restarted([900, 5, 100, 100, 100, 100, 100, 100, 100]);
    let merging = next(&many, &facts(&many, ""), many.base.0);
    assert_eq!(merging.merge, Some(Merge { from: 1, into: 0 }));
    assert_eq!(sketch(&merging), sketch(&many), "nothing serves what it has not been given");
    assert!(!unneeded_ranges(&merging, unit('b')).iter().any(|it| it.contains(&Offset(900))));

    let done = |down| Facts { merged: true, ..facts(&merging, down) };
    let merged = next(&merging, &done(""), many.base.0);
    assert!(sketch(&merged).starts_with("0: ac bd | 1005: ac |") && merged.merge.is_none());
    assert!(sketch(&next(&merging, &done("b"), many.base.0)).contains("| 900: ac |"));
    let failed = Facts { unmergeable: [Offset(900)].into(), ..facts(&merging, "") };
    assert_eq!(next(&merging, &failed, many.base.0).merge, None);
}

#[test]
fn a_layout_at_its_limit_still_fails_over_and_then_shrinks() {
    let mut full = restarted([10; 201]);
    full.members[0].path = "a".repeat(MAX_LAYOUT - 20_000);
    full.why = "a".repeat(MAX_WHY);
    let spare = MAX_LAYOUT - full.encoded_len();
    full.members[0].path += &"a".repeat(spare);
    assert!(is_near_limit(&full));

    let sequencer =
        Some(Sequencer { address: address('q'), process: ProcessId::from_bytes([1; 16]) });
    let failure = Facts { sequencer, overdue: [unit('d')].into(), ..facts(&full, "d") };
    rehearse(&full, &failure).unwrap();
    let halted = next(&full, &failure, full.base.0 + 10);
    assert_eq!((halted.halt, halted.extents.len()), (Some(Halt::TooFewUnits), 201));

    let back = Facts { reconciled: [unit('d')].into(), ..facts(&halted, "") };
    let whole = finish_copies(&next(&halted, &back, halted.base.0), "");
    assert_eq!(whole.halt, None);
    let merged = next(&whole, &Facts { merged: true, ..facts(&whole, "") }, whole.base.0);
    assert_eq!(merged.extents.len(), 199);
}

/// A cluster whose repairs are done as soon as the planner asks.
struct Years {
    layout: Layout,
    down: BTreeSet<UnitId>,
    tail: Offset,
    draws: u64,
    restarts: usize,
    largest: usize,
    /// The entries that merges have copied, in copies of each.
    moved: usize,
}

impl Years {
    /// 25 nodes of four drives, in three racks.
    fn new(seed: u64, spare_nodes: u8) -> Self {
        let member = |number: u8| Member {
            rack: format!("rack-{}", number / 4 % 3),
            path: format!("/dev/nvme{}n1", number % 4),
            spare: number / 4 < spare_nodes,
            ..Member::new(
                UnitId::from_bytes([number; 16]),
                format!("10.0.0.{}:7402", number / 4).parse().unwrap(),
            )
        };
        let mut layout = Layout { members: (0..100).map(member).collect(), ..layout("a1 b2") };
        let in_use = Vec::from_iter(layout.members.iter().filter(|member| !member.spare));
        layout.extents[0].chains = form_chains(&in_use, 2, &[]);
        let (down, tail, restarts, largest, moved) = Default::default();
        Self { layout, down, tail, draws: seed << 32, restarts, largest, moved }
    }

    fn draw(&mut self, range: RangeInclusive<usize>) -> usize {
        self.draws += 1;
        let bits = self.draws.wrapping_mul(0x9e37_79b9_7f4a_7c15).to_le_bytes();
        range.start() + crc32fast::hash(&bits) as usize % (range.end() - range.start() + 1)
    }

    fn append(&mut self, count: RangeInclusive<usize>) {
        self.tail = self.tail.plus(self.draw(count));
    }

    /// Begins an epoch if the facts call for one, and says whether they did.
    fn step(&mut self, tell: impl FnOnce(&Layout, &mut Facts)) -> bool {
        let up = self.layout.members.iter().filter(|member| !self.down.contains(&member.id));
        let units = up.map(|it| (it.id, UnitStatus { tail: self.tail, ..sound(it.id) })).collect();
        let mut facts =
            Facts { units, sequencer: self.layout.sequencer.clone(), ..Facts::default() };
        tell(&self.layout, &mut facts);
        let Plan { layout, reasons } = plan(&self.layout, &facts, self.tail).unwrap();
        if reasons.is_empty() {
            return false;
        }
        let sealed = facts.units.keys().map(|unit| (*unit, self.tail)).collect();
        assert_follows(&self.layout, &layout, &facts, &sealed);
        assert_eq!(layout.halt, None);
        if let Some(merge @ Merge { from, into }) = self.layout.merge.filter(|_| facts.merged) {
            let extents = &self.layout.extents;
            let each =
                extents[from + 1].start.since(extents[from].start) / extents[into].chains.len();
            self.moved += each * receivers(&self.layout, merge).count();
        }
        self.largest = self.largest.max(layout.encoded_len());
        self.layout = layout;
        self.append(0..=100);
        true
    }

    /// Finishes copies, and merges if there is time for those, until nothing more is asked for.
    fn settle(&mut self, merges: bool) {
        for _ in 0..100 {
            let overdue = self.down.clone();
            if !self.step(|layout, facts| {
                (facts.copied, facts.overdue) = (all_copies(layout), overdue);
                facts.merged = merges && layout.merge.is_some();
            }) {
                return;
            }
        }
        panic!("epochs do not stop: {}", self.layout.why);
    }

    /// Stops some nodes at once, and brings them back in two groups.
    fn restart(&mut self, nodes: &[usize]) {
        let drives = |nodes: &[usize]| {
            let numbers = nodes.iter().flat_map(|node| 4 * node..4 * node + 4);
            BTreeSet::from_iter(numbers.map(|number| UnitId::from_bytes([number as u8; 16])))
        };
        self.down = drives(nodes);
        self.step(|_, _| ());
        self.append(1000..=60_000);
        match self.draw(0..=39) {
            // They are back after the rebuild has ended, or after it has begun.
            0 => self.settle(true),
            1..=4 => drop(self.step(|_, facts| facts.overdue = drives(nodes))),
            _ => {}
        }
        for group in nodes.chunks(nodes.len().div_ceil(2)) {
            self.down = &self.down - &drives(group);
            self.step(|_, facts| facts.reconciled = drives(group));
            self.append(0..=10_000);
        }
        let merges = self.draw(0..=3) == 0;
        self.settle(merges);
        self.append(1000..=1_000_000);
        self.restarts += nodes.len();
    }
}

fn a_thousand_restarts(seed: u64, spare_nodes: u8) {
    let mut years = Years::new(seed, spare_nodes);
    while years.restarts < 1000 {
        years.append(0..=100_000_000);
        match years.draw(0..=5) {
            0 => (0..25).for_each(|node| years.restart(&[node])),
            1 | 2 => {
                let rack = years.draw(0..=2);
                years.restart(&Vec::from_iter((rack..25).step_by(3)));
            }
            _ => {
                let node = years.draw(0..=24);
                years.restart(&[node]);
            }
        }
        years.settle(true);
    }
    let Years { largest, moved, tail, .. } = years;
    assert!(largest < MAX_LAYOUT / 2, "the layout had {largest} bytes");
    let copies = 2 * tail.since(Offset(0));
    assert!(moved < copies / 20, "merges made {moved} copies, and appends {copies}");

    let standby = Sequencer { address: address('q'), process: ProcessId::from_bytes([1; 16]) };
    years.down.insert(years.layout.members[50].id);
    assert!(years.step(|_, facts| facts.sequencer = Some(standby.clone())));
    assert_eq!(years.layout.sequencer, Some(standby));
}

#[test]
fn a_thousand_restarts_on_a_hundred_drives_leave_the_layout_small() {
    a_thousand_restarts(1, 0);
}

#[test]
fn so_do_a_thousand_in_which_spares_stand_in() {
    a_thousand_restarts(2, 2);
}
