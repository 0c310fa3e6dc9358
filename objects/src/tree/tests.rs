use std::collections::BTreeMap;

use fastrand::Rng;
use milonga_runtime::encoding;

use super::*;

type Model = BTreeMap<Vec<u8>, Vec<u8>>;

fn key(rng: &mut Rng, keys: u32) -> Vec<u8> {
    let number = rng.u32(..keys);
    let mut key = number.to_be_bytes()[number.leading_zeros() as usize / 8..].to_vec();
    key.resize(key.len() + if number.is_multiple_of(7) { 30 } else { 0 }, 0);
    key
}

fn assert_same(tree: &Tree, model: &Model) {
    assert_eq!(tree.len(), model.len());
    assert_eq!(tree.bytes, model.iter().map(|(key, value)| key.len() + value.len()).sum::<usize>());
    assert!(tree.iter_from(&[]).eq(model.iter().map(|(key, value)| (&key[..], &value[..]))));
    let falling = tree.iter_in(Span::Range(&[], None), true);
    assert!(falling.map(|(key, _)| key).eq(model.keys().rev()));
}

fn leaves(node: &Subtree) -> usize {
    match node {
        Subtree::Leaf(_) => 1,
        Subtree::Branch(branch) => branch.children.iter().map(leaves).sum(),
    }
}

#[test]
fn it_agrees_with_a_btreemap_and_its_clones_never_change() {
    for (seed, keys) in [(0, 5), (1, 100), (2, 3_000), (3, 20_000)] {
        let (mut rng, mut tree, mut model) = (Rng::with_seed(seed), Tree::default(), Model::new());
        let mut clones = Vec::new();
        for step in 0..40_000u32 {
            let key = key(&mut rng, keys);
            // It grows, and then it shrinks.
            if rng.u32(..40_000) > step {
                let size = if rng.u8(..) == 0 { rng.usize(..40_000) } else { rng.usize(..3) * 20 };
                let value = vec![step as u8; size];
                assert_eq!(tree.insert(&key, &value), model.insert(key.clone(), value).is_none());
            } else {
                assert_eq!(tree.remove(&key), model.remove(&key).is_some());
            }
            let other = self::key(&mut rng, keys);
            assert_eq!(tree.get(&other[..].into()), model.get(&other).map(Vec::as_slice));
            let expected = model.range(other.clone()..).map(|(key, _)| &key[..]).take(3);
            assert!(tree.iter_from(&other).map(|(key, _)| key).take(3).eq(expected));
            let lower = model.range(..other.clone()).rev().map(|(key, _)| &key[..]).take(3);
            let falling = tree.iter_in(Span::Range(&[], Some(&other)), true);
            assert!(falling.map(|(key, _)| key).take(3).eq(lower));
            if step.is_multiple_of(5_000) {
                clones.push((tree.clone(), model.clone()));
            }
        }
        for (tree, model) in &clones {
            assert_same(tree, model);
            assert_same(&encoding::decode(&encoding::encode(tree).unwrap()).unwrap(), model);
        }
        model.keys().for_each(|key| assert!(tree.remove(key)));
        assert_same(&tree, &Model::new());
    }
}

#[test]
fn leaves_join_as_keys_go() {
    let mut tree = Tree::default();
    for number in 0..200_000u32 {
        tree.insert(&number.to_be_bytes(), &[]);
    }
    assert_eq!(leaves(&tree.root), 200_000 / 16);
    for number in (0..200_000u32).filter(|number| !number.is_multiple_of(100)) {
        tree.remove(&number.to_be_bytes());
    }
    assert!(
        tree.iter_from(&[]).map(|(key, _)| key).eq((0..2_000u32).map(|n| (n * 100).to_be_bytes()))
    );
    assert!(leaves(&tree.root) < 2_000 / 3, "{}", leaves(&tree.root));
}

#[test]
fn floors_rank_keys_that_differ_only_in_length_or_far_from_their_start() {
    let mut rng = Rng::with_seed(0);
    for count in (0..=node::FANOUT).cycle().take(500) {
        let (prefix, usual) = (vec![7; rng.usize(..12)], rng.choice([0, u8::MAX]).unwrap());
        let mut key = || {
            let rest = Vec::from_iter(
                (0..rng.usize(..14)).map(|_| if rng.u8(..8) == 0 { 1 } else { usual }),
            );
            [&prefix[..prefix.len() - usize::from(!prefix.is_empty() && rng.u8(..20) == 0)], &rest]
                .concat()
        };
        let mut keys = std::collections::BTreeSet::new();
        while keys.len() < count {
            keys.insert(key());
        }
        let keys = Vec::from_iter(keys);
        let floors = floors::Floors::new(keys.iter().map(|key| key[..].into()).collect());
        for probe in (0..20).map(|_| key()).chain(keys.clone()).chain([vec![], vec![9]]) {
            let rank = keys.partition_point(|key| *key <= probe);
            assert_eq!(floors.rank(&probe, |near| assert!(near <= rank)), rank);
        }
    }
}

#[test]
fn a_check_of_order_that_is_remembered_misses_no_change() {
    // Any two neighbours are in order, unless their numbers are this far apart.
    fn precedes(a: &[u8], b: &[u8]) -> bool {
        let [a, b] = [a, b].map(|key| u16::from_be_bytes(key.try_into().unwrap()));
        b - a != 3
    }

    let (mut rng, mut tree, mut failed) = (Rng::with_seed(0), Tree::default(), 0);
    (0..3000u16).for_each(|number| _ = tree.insert(&(2 * number).to_be_bytes(), &[]));
    for _ in 0..300 {
        let (at, _clone) = (2 * rng.u16(1..2999), rng.bool().then(|| tree.clone()));
        let (even, odd) = (at.to_be_bytes(), (at + 1).to_be_bytes());
        for (key, is_insert) in
            [(odd, true), (even, false), (odd, false), (odd, true), (even, true), (odd, false)]
        {
            assert!(if is_insert { tree.insert(&key, &[]) } else { tree.remove(&key) });
            let is_sorted =
                tree.contains_key(&even[..].into()) || !tree.contains_key(&odd[..].into());
            assert_eq!(tree.is_sorted_by(std::num::NonZeroU64::MIN, precedes), is_sorted);
            assert_eq!(tree.last_below(&even), Some(&(at - 2).to_be_bytes()[..]));
            failed += usize::from(!is_sorted);
        }
    }
    assert_eq!((failed, tree.last_below(&[0, 0])), (600, None));
}

#[test]
fn spans_that_overlap_cost_no_more_than_the_whole() {
    let mut tree = Tree::default();
    (0..1000_u32).for_each(|key| _ = tree.insert(&key.to_be_bytes(), &[]));
    let half = Keys::range(500_u32.to_be_bytes()..);
    let page = |spans| tree.page(&Keys::from_iter(vec![half.clone(); spans]), Page::WHOLE);
    assert_eq!(page(4).len(), 500);
    assert_eq!(page(100_000).len(), 1000);
}

#[test]
fn many_keys_at_once_give_what_each_does() {
    let (mut rng, mut tree) = (Rng::with_seed(0), Tree::default());
    (0..10_000_u32).for_each(|step| _ = tree.insert(&key(&mut rng, 20_000), &step.to_be_bytes()));
    for count in [0, 1, 64, 65, 1000] {
        let keys = Vec::from_iter((0..count).map(|_| Key::from(&key(&mut rng, 20_000)[..])));
        let mut expected = keys.iter().map(|key| tree.get(key));
        let is_next =
            |value: Option<&[u8]>| (expected.next() == Some(value)).then_some(()).ok_or(());
        assert_eq!(tree.get_each(&keys, is_next), Ok(()));
        assert_eq!(expected.next(), None);
    }
}
