mod size;
mod space;

use milonga_protocol::wire::{Extent, Halt};

use super::*;
use crate::fixtures::{layout, sound, unit};

/// Every member works but those whose letters are in `down`.
fn facts(layout: &Layout, down: &str) -> Facts {
    let up = layout.members.iter().filter(|member| !down.chars().any(|it| unit(it) == member.id));
    Facts { units: up.map(|member| (member.id, sound(member.id))).collect(), ..Facts::default() }
}

fn next(layout: &Layout, facts: &Facts, base: u64) -> Layout {
    let planned = plan(layout, facts, Offset(base)).unwrap();
    assert!(!planned.reasons.is_empty());
    // Whatever it decides, the same facts must not call for yet another epoch.
    let (copied, unreadable, merged) = Default::default();
    let settled = Facts { copied, unreadable, merged, ..facts.clone() };
    assert_eq!(plan(&planned.layout, &settled, Offset(base)).unwrap().reasons, [""; 0]);
    planned.layout
}

fn all_copies(layout: &Layout) -> BTreeSet<RangeCopy> {
    let mut copies = BTreeSet::new();
    for (extent, chains) in layout.extents.iter().map(|extent| &extent.chains).enumerate() {
        for (chain, joining) in chains.iter().map(|chain| &chain.joining).enumerate() {
            copies.extend(joining.iter().map(|&unit| RangeCopy { extent, chain, unit }));
        }
    }
    copies
}

/// The layout after every copy in it has become whole.
fn finish_copies(layout: &Layout, down: &str) -> Layout {
    next(layout, &Facts { copied: all_copies(layout), ..facts(layout, down) }, layout.base.0 + 10)
}

/// Each extent's start and chains, with `+` before joining units and `-` before lost ones.
fn sketch(layout: &Layout) -> String {
    let letters = |sign: &str, units: &[UnitId]| -> String {
        units.iter().map(|unit| format!("{sign}{}", unit.to_bytes()[0] as char)).collect()
    };
    let chain =
        |it: &Chain| letters("", &it.units) + &letters("+", &it.joining) + &letters("-", &it.lost);
    let extent = |it: &Extent| {
        format!("{}: {}", it.start, Vec::from_iter(it.chains.iter().map(chain)).join(" "))
    };
    Vec::from_iter(layout.extents.iter().map(extent)).join(" | ")
}

#[test]
fn a_healthy_cluster_needs_no_epoch() {
    let first = layout("a1 b1 c2 d2 s3?");
    assert_eq!(sketch(&first), "0: ac bd");
    assert_eq!(plan(&first, &facts(&first, ""), Offset(9)).unwrap().reasons, [""; 0]);
}

#[test]
fn a_layout_of_format_1_is_followed_at_once_by_one_of_this_format() {
    let old = Layout { format: 1, ..layout("a1 b2") };
    assert_eq!(next(&old, &facts(&old, ""), 9).format, FORMAT);
}

#[test]
fn parts_are_what_every_unit_that_works_takes() {
    let first = layout("a1 b2 s3?");
    let parts = |down| {
        let mut facts = facts(&first, down);
        facts.units.entry(unit('a')).and_modify(|it| it.parts.bytes = 4096);
        facts.units.entry(unit('s')).and_modify(|it| it.parts.block = 64);
        plan(&first, &facts, Offset(9)).unwrap().layout.parts
    };
    assert_eq!(parts(""), PartLimits { block: 64, bytes: 4096, ..PartLimits::WIDEST });
    assert_eq!(parts("s"), PartLimits { bytes: 4096, ..PartLimits::WIDEST });
}

#[test]
fn new_entries_avoid_a_lost_unit_at_once_and_its_range_is_copied_when_it_is_overdue() {
    let first = layout("a1 b2 s3?");
    let evicted = next(&first, &facts(&first, "a"), 100);
    assert_eq!(sketch(&evicted), "0: b-a | 100: bs");
    assert_eq!(evicted.members[0].state, MemberState::Evicted { base: Offset(100) });

    let copying =
        next(&evicted, &Facts { overdue: [unit('a')].into(), ..facts(&evicted, "a") }, 200);
    assert_eq!(sketch(&copying), "0: b+s-a | 100: bs");
    assert_eq!(sketch(&finish_copies(&copying, "a")), "0: bs");
}

#[test]
fn a_unit_that_returns_takes_the_place_of_a_spare_that_is_still_copying_and_goes_last() {
    let first = layout("a1 b2 s3?");
    let evicted = next(&first, &Facts { overdue: [unit('a')].into(), ..facts(&first, "a") }, 100);
    assert_eq!(sketch(&evicted), "0: b+s-a | 100: bs");
    assert_eq!(plan(&evicted, &facts(&evicted, ""), Offset(100)).unwrap().reasons, [""; 0]);

    let back =
        next(&evicted, &Facts { reconciled: [unit('a')].into(), ..facts(&evicted, "") }, 200);
    assert_eq!(sketch(&back), "0: b+a | 100: bs");
    assert_eq!(sketch(&finish_copies(&back, "")), "0: ba | 100: bs");
}

#[test]
fn appends_halt_without_a_full_chain_unless_fewer_copies_are_allowed() {
    let first = layout("a1 b2");
    assert_eq!(next(&first, &facts(&first, "b"), 100).halt, Some(Halt::TooFewUnits));

    let lenient = Layout { min_copies: 1, ..first };
    let alone = next(&lenient, &facts(&lenient, "b"), 100);
    assert_eq!((alone.halt, sketch(&alone).as_str()), (None, "0: a-b"));
    let back = next(&alone, &Facts { reconciled: [unit('b')].into(), ..facts(&alone, "") }, 200);
    assert_eq!(sketch(&back), "0: a+b | 200: ab");
}

#[test]
fn no_layout_follows_unless_a_unit_of_every_chain_is_sealed() {
    let first = layout("a1 b1 c2 d2 s3? t4?");
    let planned = plan(&first, &facts(&first, "bd"), Offset(100));
    assert!(matches!(planned, Err(ControlError::ChainLost(_))));
}

#[test]
fn a_full_chain_leaves_and_does_not_use_up_the_spare() {
    let first = layout("a1 b1 c2 d2 s3?");
    let full = |layout: &Layout, letters: &str| {
        let mut facts = facts(layout, "");
        letters.chars().for_each(|it| facts.units.get_mut(&unit(it)).unwrap().full = true);
        facts
    };
    let narrower = next(&first, &full(&first, "ac"), 100);
    assert_eq!(sketch(&narrower), "0: ac bd | 100: bd");
    assert_eq!(next(&narrower, &full(&narrower, "abcd"), 200).halt, Some(Halt::Full));
}

#[test]
fn chains_stay_across_racks_while_any_can_and_else_span_hosts() {
    let first = layout("a1 b1 c1 d2");
    assert_eq!(sketch(&first), "0: ad");
    assert_eq!(sketch(&next(&first, &facts(&first, "d"), 100)), "0: a-d | 100: ab");
}

#[test]
fn no_chain_has_two_drives_of_one_node() {
    let mut first = layout("a1 b1 c1 d1");
    first.members[1].node = first.members[0].node.clone();
    first.members[3].node = first.members[2].node.clone();
    first.extents[0].chains = form_chains(&Vec::from_iter(&first.members), 2, &[]);
    assert_eq!(sketch(&first), "0: ac bd");
}

#[test]
fn draining_units_serve_until_their_range_is_on_the_others() {
    let mut first = layout("a1 b1 c2 d2");
    (first.members[1].draining, first.members[3].draining) = (true, true);
    let draining = next(&first, &facts(&first, ""), 100);
    assert_eq!(sketch(&draining), "0: ac bd+c+a | 100: ac");
    assert_eq!(sketch(&finish_copies(&draining, "")), "0: ac ac | 100: ac");
}

#[test]
fn a_trimmed_extent_leaves_the_layout() {
    let first = layout("a1 b2 s3?");
    let evicted = next(&first, &facts(&first, "a"), 100);
    let mut facts = facts(&evicted, "a");
    facts.units.get_mut(&unit('b')).unwrap().trimmed = Offset(120);
    assert_eq!(sketch(&next(&evicted, &facts, 150)), "120: bs");
}

#[test]
fn a_full_unit_that_returns_rejoins_and_is_given_up_only_if_its_copy_fails() {
    let first = layout("a1 b2 s3?");
    let evicted = next(&first, &facts(&first, "a"), 100);
    let mut facts = Facts { reconciled: [unit('a')].into(), ..facts(&evicted, "") };
    facts.units.get_mut(&unit('a')).unwrap().full = true;
    let back = next(&evicted, &facts, 200);
    assert_eq!(sketch(&back), "0: b+a | 100: bs");
    facts.stuck.insert(unit('a'));
    assert_eq!(sketch(&next(&back, &facts, 300)), "0: b+s | 100: bs");
}

#[test]
fn a_draining_unit_that_dies_as_its_copy_becomes_whole_is_not_waited_for() {
    let mut first = layout("a1 b2 s3?");
    first.members[0].draining = true;
    let copying = next(&first, &facts(&first, ""), 100);
    assert_eq!(sketch(&copying), "0: ab+s | 100: bs");
    assert_eq!(sketch(&finish_copies(&copying, "a")), "0: bs");
}

/// The facts when `letter` is full, and cannot complete offsets 90 to 95.
fn overflowing(layout: &Layout, letter: char) -> Facts {
    let overflows = vec![Overflow { offsets: Offset(90)..Offset(96), unit: unit(letter) }];
    let mut facts = Facts { overflows, ..facts(layout, "") };
    facts.units.get_mut(&unit(letter)).unwrap().full = true;
    facts
}

#[test]
fn a_full_mirror_leaves_only_the_range_that_it_cannot_complete() {
    let first = layout("a1 b1 c2 d2");
    let shed = next(&first, &overflowing(&first, 'c'), 100);
    assert_eq!(sketch(&shed), "0: ac bd | 90: a+d-c bd | 96: ac bd | 100: bd");
}

#[test]
fn a_full_mirror_stays_while_its_head_is_in_doubt_and_else_rejoins_once_it_has_room() {
    let first = layout("a1 b2");
    let mut doubting = overflowing(&first, 'b');
    doubting.units.get_mut(&unit('a')).unwrap().doubt = Doubt::Below(Offset(100));
    assert_eq!(sketch(&next(&first, &doubting, 100)), "0: ab");

    let shed = next(&first, &overflowing(&first, 'b'), 100);
    assert_eq!(sketch(&shed), "0: ab | 90: a-b | 96: ab");
    assert_eq!(sketch(&finish_copies(&next(&shed, &facts(&shed, ""), 100), "")), "0: ab");
}

#[test]
fn a_copy_serves_all_but_what_it_could_not_read() {
    let first = layout("a1 b2 s3?");
    let copying = next(&first, &Facts { overdue: [unit('a')].into(), ..facts(&first, "a") }, 100);
    let facts = Facts {
        copied: [RangeCopy { extent: 0, chain: 0, unit: unit('s') }].into(),
        unreadable: vec![Range { start: Offset(7), end: Offset(8) }],
        ..facts(&copying, "a")
    };
    assert_eq!(sketch(&next(&copying, &facts, 110)), "0: bs | 7: b+s-a | 8: bs");
}

#[test]
fn unreadable_ranges_of_two_chains_may_overlap() {
    let mut first = layout("a1 b1 c2 d2");
    (first.members[0].draining, first.members[3].draining) = (true, true);
    let copying = next(&first, &facts(&first, ""), 100);
    assert_eq!(sketch(&copying), "0: ac+b bd+c | 100: cb");
    let copy = |(chain, letter)| RangeCopy { extent: 0, chain, unit: unit(letter) };
    let facts = Facts {
        copied: [(0, 'b'), (1, 'c')].map(copy).into(),
        unreadable: vec![Offset(4)..Offset(5), Offset(1)..Offset(8)],
        ..facts(&copying, "")
    };
    assert_eq!(
        sketch(&next(&copying, &facts, 110)),
        "0: cb bc | 1: cb bd+c | 4: ac+b bd+c | 5: cb bd+c | 8: cb bc | 100: cb"
    );
}

#[test]
fn a_layout_that_a_higher_base_would_make_too_large_is_found_out_before_the_seal() {
    let mut crowded = layout("a1 b2 s3?");
    crowded.members[0].rack = "a".repeat(MAX_LAYOUT - 1000);
    let facts = facts(&crowded, "a");
    let planned = plan(&crowded, &facts, crowded.base).unwrap().layout;
    let len = Layout { why: String::new(), ..planned }.encoded_len();
    crowded.members[0].rack += &"a".repeat(MAX_LAYOUT - len);
    assert!(plan(&crowded, &facts, crowded.base).is_ok());
    assert!(plan(&crowded, &facts, Offset(1000)).is_err());
    assert!(rehearse(&crowded, &facts).is_err());
}

#[test]
fn a_chain_is_spread_again_only_onto_a_drive_with_room_to_spare() {
    let first = layout("a1 b2 c1");
    let outage = next(&first, &facts(&first, "b"), 10);
    let mut back = Facts { reconciled: [unit('b')].into(), ..facts(&outage, "") };
    let with_free = |facts: &mut Facts, percent| {
        let b = facts.units.get_mut(&unit('b')).unwrap();
        (b.free_bytes, b.usable_bytes, b.capacity_bytes) = (percent, percent, 100);
    };
    with_free(&mut back, 24);
    assert_eq!(sketch(&next(&outage, &back, 20)), "0: a+b | 10: ac | 20: ab");
    with_free(&mut back, 25);
    let spreading = next(&outage, &back, 20);
    assert_eq!(sketch(&spreading), "0: a+b | 10: ac+b | 20: ab");
    assert_eq!(unneeded_ranges(&spreading, unit('c')), []);

    with_free(&mut back, 11);
    assert_eq!(sketch(&next(&spreading, &back, 20)), "0: a+b | 10: ac | 20: ab");
    let spread = finish_copies(&spreading, "");
    assert_eq!(sketch(&spread), "0: ab");
    assert_eq!(unneeded_ranges(&spread, unit('c')), [Offset(0)..spread.base]);
}

#[test]
fn the_reasons_for_an_epoch_are_told_once_and_never_cut_in_two() {
    let reasons = Vec::from_iter((0..400).map(|number| format!("drive {} is down", number / 2)));
    assert_eq!(summarize(&reasons[..4]), "drive 0 is down; drive 1 is down");
    let why = summarize(&reasons);
    let told = why.matches(" is down; ").count();
    assert!(
        why.len() <= MAX_WHY && why.ends_with(&format!("down; and {} more reasons", 200 - told))
    );
}

#[test]
fn spreading_waits_a_while_for_the_rest_of_a_rack() {
    let first = layout("a1 b2 c1 d2");
    let outage = next(&first, &facts(&first, "bd"), 10);
    let back = Facts { reconciled: [unit('b')].into(), are_returning: true, ..facts(&outage, "d") };
    let waiting = next(&outage, &back, 20);
    assert!(sketch(&waiting).contains("| 10: ac |"), "{}", sketch(&waiting));
    assert!(sketch(&next(&waiting, &facts(&waiting, "d"), 20)).contains("| 10: ac+b |"));
}
