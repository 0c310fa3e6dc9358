//! The log's room, growing onto spares, and rebuilds that stop short.

use milonga_protocol::wire::Fullness;

use super::*;

/// Drives of 1,000 bytes, of which each letter's has this many left, and every other all.
fn with_room(layout: &Layout, down: &str, left: &[(&str, u64)]) -> Facts {
    let mut facts = facts(layout, down);
    for (id, it) in &mut facts.units {
        let is_its = |(letters, _): &&(&str, u64)| letters.chars().any(|it| unit(it) == *id);
        let left = left.iter().find(is_its).map_or(1000, |(_, left)| *left);
        (it.capacity_bytes, it.free_bytes, it.usable_bytes, it.full) =
            (1000, left, left, left == 0);
    }
    facts
}

fn room_of(layout: &Layout, down: &str, left: &[(&str, u64)]) -> (u64, u64) {
    room(layout, &with_room(layout, down, left).units)
}

#[test]
fn the_room_is_what_chains_would_be_formed_to_take() {
    assert_eq!(room_of(&layout("a1 b2"), "", &[("a", 300)]), (300, 1000));
    assert_eq!(room_of(&layout("a1 b2 c3"), "", &[]), (1000, 1000), "the third has no mirror");
    assert_eq!(room_of(&layout("a1 b2 c3"), "", &[("a", 300)]), (1000, 1000));
    assert_eq!(room_of(&layout("a1 b1 c2 d2"), "", &[("ad", 100), ("c", 500)]), (600, 2000));

    let mut uneven = with_room(&layout("a1 b2"), "", &[]);
    uneven.units.get_mut(&unit('a')).unwrap().usable_bytes = 40;
    assert_eq!(room(&layout("a1 b2"), &uneven.units), (40, 1000), "one shard is nearly full");
}

#[test]
fn the_room_outlasts_a_silent_node_and_a_weak_chain() {
    let first = Layout { min_copies: 1, ..layout("a1 b2") };
    assert_eq!(room_of(&first, "b", &[("a", 700)]), (700, 1000));
    let alone = next(&first, &facts(&first, "b"), 100);
    assert_eq!(room_of(&alone, "b", &[("a", 700)]), (700, 1000));
    assert_eq!(room_of(&Layout { min_copies: 2, ..alone }, "b", &[]), (0, 0));
}

#[test]
fn the_log_grows_onto_spares_as_far_as_its_room_says_and_keeps_one_back() {
    for (units, grown) in [
        ("a1 b2 s3?", None),
        ("a1 b2 s3? t4?", None),
        ("a1 b2 s3? t3? u3?", None),
        ("a1 b2 s3? t4? u5?", Some("st")),
        ("a1 b2 s3? t3? u4?", Some("us")),
        ("a1 b1 s1? t1? u1?", Some("st")),
    ] {
        let first = layout(units);
        let more = if grown.is_some() { 1000 } else { 0 };
        assert_eq!(room_of(&first, "", &[("ab", 1)]), (1 + more, 1000 + more), "{units}");
        let nearly = plan(&first, &with_room(&first, "", &[("ab", 1)]), Offset(100)).unwrap();
        assert_eq!(nearly.reasons, [""; 0]);

        let full = next(&first, &with_room(&first, "", &[("ab", 0)]), 100);
        let Some(grown) = grown else {
            assert_eq!((full.halt, &full.members), (Some(Halt::Full), &first.members), "{units}");
            continue;
        };
        let chain = BTreeSet::from_iter(full.extents[1].chains[0].holders());
        assert_eq!(chain, grown.chars().map(unit).collect(), "{units}");
        let last = next(&full, &with_room(&full, "", &[("ab", 0), (grown, 0)]), 200);
        let spares = last.members.iter().filter(|member| member.spare).count();
        assert_eq!((last.halt, spares), (Some(Halt::Full), 1));
    }
}

/// The facts once the drives in `down` are no longer waited for.
fn overdue(layout: &Layout, down: &str, left: &[(&str, u64)]) -> Facts {
    Facts { overdue: down.chars().map(unit).collect(), ..with_room(layout, down, left) }
}

#[test]
fn a_copy_starts_only_if_it_leaves_appends_their_room_and_is_counted_against_it() {
    let first = layout("a1 b1 c2 d2");
    let weak = next(&first, &overdue(&first, "cd", &[("ab", 400)]), 100);
    assert_eq!(sketch(&weak), "0: a-c b-d | 100: ab");
    let outlook = rebuilds(&weak, &overdue(&weak, "cd", &[("ab", 400)]));
    assert_eq!(outlook, [Some(Rebuild::NoRoom), None]);

    let trimmed = overdue(&weak, "cd", &[("ab", 700)]);
    let space = Space { capacity: 1000, reserved: 400, ..Space::default() };
    assert!(
        plan(&weak, &Facts { space, ..trimmed.clone() }, weak.base).unwrap().reasons.is_empty()
    );
    let copying = next(&weak, &trimmed, 100);
    assert_eq!(sketch(&copying), "0: a+b-c b+a-d | 100: ab");
    assert_eq!(room(&copying, &trimmed.units), (400, 1000));
    assert_eq!(floors(&copying, &trimmed), [(unit('a'), 125), (unit('b'), 125)].into());

    let stuck =
        Facts { stuck: "ab".chars().map(unit).collect(), ..overdue(&weak, "cd", &[("ab", 125)]) };
    assert_eq!(sketch(&next(&copying, &stuck, 100)), sketch(&weak));
}

#[test]
fn a_spare_replaces_a_drive_of_a_full_log() {
    let first = layout("a1 b2 s3?");
    let space =
        Space { fullness: Fullness::Full, capacity: 1000, reserved: 20, ..Space::default() };
    let facts = Facts { space, ..overdue(&first, "a", &[("b", 20)]) };
    let copying = next(&first, &facts, 100);
    assert_eq!(sketch(&copying), "0: b+s-a | 100: bs");
    assert_eq!(floors(&copying, &facts), [(unit('s'), 15)].into());
    assert_eq!(room(&copying, &facts.units), (20, 1000));
}
