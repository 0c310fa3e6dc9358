use milonga_protocol::wire::limits::{MAX_COPIES, MAX_LAYOUT, MAX_PART, MAX_PART_BYTES};
use milonga_protocol::wire::*;
use proptest::collection::vec;
use proptest::prelude::*;

use crate::strategies::{number, seeded};

const UNITS: u8 = 8;
/// Every extent of the small layouts starts well below this.
const SPAN: u64 = 100;

fn unit(number: u8) -> UnitId {
    UnitId::from_bytes([number; 16])
}

/// A layout with mirrored chains, from each extent's start, stripe and number of chains.
pub(crate) fn layout(extents: &[(u64, u32, u8)]) -> Layout {
    let member = |number| Member {
        id: unit(number),
        node: format!("node-{number}:7400").parse().unwrap(),
        rack: String::new(),
        path: "/dev/nvme0n1".into(),
        spare: false,
        draining: false,
        state: MemberState::Current,
    };
    let extent = |&(start, stripe, chains): &(u64, u32, u8)| Extent {
        start: Offset(start),
        stripe,
        chains: (0..chains).map(|n| Chain::new(vec![unit(2 * n), unit(2 * n + 1)])).collect(),
    };
    Layout {
        format: milonga_protocol::wire::FORMAT,
        why: String::new(),
        cluster: ClusterId::named("test"),
        origin: UnitId::from_bytes([0; 16]),
        epoch: Epoch(1),
        base: Offset(extents.last().unwrap().0),
        sequencer: None,
        sequencers: Vec::new(),
        copies: 2,
        min_copies: 1,
        halt: None,
        losses: 0,
        time: Timestamp(0),
        parts: PartLimits::default(),
        merge: None,
        rebuild_rate: None,
        write_offs: Vec::new(),
        members: (0..UNITS).map(member).collect(),
        extents: extents.iter().map(extent).collect(),
    }
}

fn small_layout() -> impl Strategy<Value = Layout> {
    vec((1..20u64, 1..6u32, 1..=UNITS / 2), 1..4).prop_map(|mut extents| {
        let mut start = 0;
        for (gap, ..) in &mut extents {
            start += *gap;
            *gap = start - 1;
        }
        layout(&extents)
    })
}

/// The chain of an offset, straight from the definition.
fn chain_of(layout: &Layout, offset: Offset) -> Option<&Chain> {
    let extent = layout.extents.iter().rfind(|extent| extent.start <= offset)?;
    extent.chains.iter().cycle().nth((offset.0 / u64::from(extent.stripe)) as usize)
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn shares_agree_with_brute_force(layout in small_layout(), length in 0..12u64) {
        prop_assert_eq!(layout.validate(), Ok(()));
        for at in (0..SPAN).map(Offset) {
            let chain = layout.share_of(at).map(|share| std::ptr::from_ref(share.chain));
            prop_assert_eq!(chain, chain_of(&layout, at).map(std::ptr::from_ref));
        }
        for share in layout.shares() {
            let is_own = |at: &Offset| {
                chain_of(&layout, *at).is_some_and(|chain| std::ptr::eq(chain, share.chain))
            };
            let own: Vec<_> = (0..2 * SPAN).map(Offset).filter(is_own).collect();
            for at in (0..SPAN).map(Offset) {
                prop_assert_eq!(share.first_from(at), own.iter().copied().find(|own| *own >= at));
                prop_assert_eq!(share.last_below(at), own.iter().copied().rfind(|own| *own < at));
                let range = at..Offset(at.0 + length);
                let clipped = at.max(share.range.start)..range.end.min(share.range.end);
                let any = own.iter().any(|own| range.contains(own));
                prop_assert_eq!(share.clip(&range), any.then_some(clipped));

                let inside = Vec::from_iter(own.iter().filter(|own| range.contains(own)));
                let runs = inside.chunk_by(|a, b| a.next() == **b);
                let runs = Vec::from_iter(runs.map(|run| *run[0]..run[0].plus(run.len())));
                prop_assert_eq!(Vec::from_iter(share.within(range)), runs);
            }
        }
    }

    #[test]
    fn shares_hold_at_the_extremes(
        start in number().prop_map(|number| number % Offset::END.0),
        stripe in prop_oneof![1..=u32::MAX, Just(u32::MAX)],
        at in prop_oneof![number(), Just(Offset::END.0 - 1), Just(u64::MAX)].prop_map(Offset),
    ) {
        let layout = layout(&[(start, stripe, 3)]);
        for (index, share) in layout.shares().enumerate() {
            let (first, last) = (share.first_from(at), share.last_below(at));
            prop_assert!(first.is_none_or(|first| first >= at));
            prop_assert!(last.is_none_or(|last| last < at));
            for found in first.into_iter().chain(last) {
                prop_assert!(found < Offset::END);
                prop_assert_eq!(layout.locate(found), Some((0, index)));
            }
            let within = share.within(at..Offset(u64::MAX)).next();
            prop_assert_eq!(within.as_ref().map(|range| range.start), first);
            prop_assert!(within.is_none_or(|range| share.contains(Offset(range.end.0 - 1))));
        }
    }

    #[test]
    fn a_part_ends_at_the_next_block_or_at_its_longest(
        first in (number(), 0..9000u64).prop_map(|(n, back)| (n >> 14 << 12).saturating_sub(back)),
        bits in 0..32u32,
    ) {
        let limits = PartLimits { block: 1 << bits, ..PartLimits::WIDEST };
        let is_edge = |end: &u64| end.is_multiple_of(1 << bits) || end - first == MAX_PART as u64;
        let end = (first + 1..).find(is_edge).unwrap();
        prop_assert_eq!(limits.part_from(Offset(first)), Offset(first)..Offset(end));
    }
}

#[test]
fn the_limits_of_two_drives_are_the_lesser_of_each() {
    let narrow = PartLimits { block: 8, bytes: 900, streams: 10, drive_streams: 80 };
    let small = PartLimits { block: 64, bytes: 500, streams: 20, drive_streams: 20 };
    let both = PartLimits { block: 8, bytes: 500, streams: 10, drive_streams: 20 };
    assert_eq!([narrow.and(small), small.and(narrow)], [both; 2]);
    assert_eq!(PartLimits::WIDEST.and(narrow), narrow);
}

#[test]
fn each_broken_rule_is_named() {
    type Breakage = fn(&mut Layout);
    let cases: [(&str, Breakage); 23] = [
        ("larger", |layout| layout.members[0].path = "x".repeat(MAX_LAYOUT)),
        ("power of two", |layout| layout.parts.block = 0),
        ("power of two", |layout| layout.parts.block = 48),
        ("parts are out", |layout| layout.parts.bytes = 0),
        ("parts are out", |layout| layout.parts.bytes = MAX_PART_BYTES + 1),
        ("past the last offset", |layout| layout.base = Offset::END),
        ("copies is not", |layout| layout.copies = 0),
        ("copies is not", |layout| layout.copies = MAX_COPIES + 1),
        ("min_copies", |layout| layout.min_copies = 0),
        ("min_copies", |layout| layout.min_copies = 3),
        ("out of order", |layout| layout.extents.reverse()),
        ("out of order", |layout| layout.extents[0].start = layout.extents[1].start),
        ("holds its base", |layout| layout.extents.clear()),
        ("holds its base", |layout| layout.base = Offset(9)),
        ("its merge", |layout| layout.merge = Some(Merge { from: 0, into: 0 })),
        ("its merge", |layout| {
            let into = layout.extents.len();
            layout.merge = Some(Merge { from: into - 1, into });
        }),
        ("listed twice", |layout| layout.members[7].id = unit(6)),
        ("extent is empty", |layout| layout.extents[0].stripe = 0),
        ("extent is empty", |layout| layout.extents[1].chains.clear()),
        ("has no unit", |layout| layout.extents[1].chains[1].units.clear()),
        ("unknown unit", |layout| layout.extents[0].chains[0].joining.push(unit(UNITS))),
        ("chain twice", |layout| layout.extents[1].chains[0].units = vec![unit(0), unit(0)]),
        ("chain twice", |layout| layout.extents[0].chains[0].joining.push(unit(0))),
    ];
    let valid = layout(&[(0, 1, 1), (10, 4, 2)]);
    assert_eq!(valid.validate(), Ok(()));
    for (rule, breakage) in cases {
        let mut layout = valid.clone();
        breakage(&mut layout);
        let error = layout.validate().expect_err(rule).to_string();
        assert!(error.contains(rule), "{error:?} does not say {rule:?}");
    }
}

#[test]
fn an_address_is_a_host_and_a_port() {
    for (text, host) in [(" Node-1.example:7400 ", "node-1.example"), ("[::1]:1", "[::1]")] {
        assert_eq!(text.parse::<Address>().unwrap().host(), host);
    }
    let long = format!("{}:1", "x".repeat(10_000));
    for text in ["", "node", ":1", "node:", "node:65536", "node:+1", "a b:1", "é:1", &long] {
        let error = text.parse::<Address>().expect_err(text);
        assert!(error.len() < 200, "the error repeats all of its input");
    }
}
