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
    for _ in 0..500 {
        let prefix = vec![7; rng.usize(..12)];
        let mut key = || {
            let rest = Vec::from_iter((0..rng.usize(..14)).map(|_| u8::from(rng.u8(..8) == 0)));
            [&prefix[..prefix.len() - usize::from(!prefix.is_empty() && rng.u8(..20) == 0)], &rest]
                .concat()
        };
        let mut keys = Vec::from_iter((0..10).map(|_| key()));
        keys.sort();
        keys.dedup();
        let floors = floors::Floors::new(keys.iter().map(|key| key[..].into()).collect());
        for probe in (0..20).map(|_| key()).chain(keys.clone()).chain([vec![], vec![9]]) {
            assert_eq!(floors.rank(&probe), keys.partition_point(|key| *key <= probe));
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
