use std::collections::BTreeMap;
use std::fmt::Debug;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::*;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
enum Shape {
    Unit,
    Number(i128),
    Pair(String, Option<u16>),
    Named { bytes: ByteBuf, list: Vec<Vec<i8>>, flag: bool, letter: char },
}

/// Small alphabets, so that equal prefixes and the bytes with a meaning come up often.
fn shapes() -> impl Strategy<Value = Shape> {
    let bytes = prop::collection::vec(prop::sample::select(vec![0, 1, 0xFF]), 0..3);
    let list = prop::collection::vec(prop::collection::vec(-1..=1i8, 0..3), 0..3);
    prop_oneof![
        Just(Shape::Unit),
        (any::<i128>(), 0..128u32).prop_map(|(value, shift)| Shape::Number(value >> shift)),
        ("[\\x00a\u{e9}]{0,3}", any::<Option<u16>>()).prop_map(|(a, b)| Shape::Pair(a, b)),
        (bytes, list, any::<bool>(), any::<char>()).prop_map(|(bytes, list, flag, letter)| {
            Shape::Named { bytes: bytes.into(), list, flag, letter }
        }),
    ]
}

fn keeps_order<K: Ord + Debug + Serialize + DeserializeOwned>(a: &K, b: &K) {
    let (left, right) = (encode(a).unwrap(), encode(b).unwrap());
    assert_eq!(left.cmp(&right), a.cmp(b), "{a:?} and {b:?}");
    assert_eq!(decode::<K>(&left).unwrap(), *a);
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn bytes_sort_as_values_do(a in (shapes(), shapes()), b in (shapes(), shapes())) {
        keeps_order(&a, &b);
        keeps_order(&a, &(a.0.clone(), b.1));
    }

    #[test]
    fn floats_sort_in_their_total_order(a: f64, b: f64) {
        let (left, right) = (encode(&a).unwrap(), encode(&b).unwrap());
        prop_assert_eq!(left.cmp(&right), a.total_cmp(&b));
        prop_assert_eq!(decode::<f64>(&left).unwrap().to_bits(), a.to_bits());
    }

    #[test]
    fn a_key_that_is_cut_short_is_an_error(shape in shapes(), cut: prop::sample::Index) {
        let bytes = encode(&shape).unwrap();
        prop_assert!(decode::<Shape>(&bytes[..cut.index(bytes.len())]).is_err());
    }
}

#[test]
fn integers_sort_across_every_change_of_width() {
    let edges =
        (0..127).flat_map(|bit| [-(1i128 << bit) - 1, -(1 << bit), (1 << bit) - 1, 1 << bit]);
    let edges: Vec<_> = edges.chain([i128::MIN, i128::MAX]).collect();
    edges.iter().for_each(|a| edges.iter().for_each(|b| keeps_order(a, b)));
    keeps_order(&u128::MAX, &(u128::MAX - 1));
}

#[test]
fn the_stored_form_is_fixed() {
    let key = (7u8, -1i64, 256u64, "a\0", Some(true), Shape::Unit, 1.0f32);
    let bytes = b"\x34\x21\x07\x1f\xff\x22\x01\x00\x32a\0\xff\0\x02\x04\x35\x20\x01\x31\xbf\xf0\0\0\0\0\0\0\0";
    assert_eq!(encode(&key).unwrap(), bytes);
}

#[test]
fn common_library_types_are_keys() {
    keeps_order(&uuid::Uuid::from_u128(1), &uuid::Uuid::from_u128(1 << 100));
    keeps_order::<std::net::IpAddr>(&[9, 0, 0, 1].into(), &[10, 0, 0, 1].into());
}

#[test]
fn a_key_of_another_type_is_an_error_that_names_both() {
    let error = decode::<u64>(&encode("seven").unwrap()).unwrap_err().to_string();
    assert!(error.contains("u64") && error.contains("string \"seven\""), "{error}");
    assert!(decode::<(u8,)>(&encode(&(1, 2)).unwrap()).is_err());
}

#[test]
fn maps_and_deep_nesting_are_refused() {
    assert!(matches!(encode(&BTreeMap::from([(1, 2)])), Err(Error::Encode(_))));
    let deep = decode::<serde::de::IgnoredAny>(&[SOME; 100_000]).unwrap_err();
    assert!(deep.to_string().contains("nest"), "{deep}");
}

#[test]
fn a_key_that_would_not_be_found_again_is_refused() {
    #[derive(Serialize, Deserialize)]
    #[serde(untagged)]
    enum Overlapping {
        Narrow(u8),
        Wide(u64),
    }

    assert!(matches!(encode(&std::collections::HashSet::from([1])), Err(Error::Encode(_))));
    let checked = crate::value::Key::checked::<Overlapping>;
    assert!(checked(&Overlapping::Wide(1)).is_err() && checked(&Overlapping::Wide(256)).is_ok());
}

#[test]
fn a_shape_accepts_its_own_type_and_no_other() {
    macro_rules! shapes {
        ($($kind:ty),+) => { [$((stringify!($kind), sample::KeySamples::<$kind>::new().shape)),+] };
    }
    let shapes = shapes! {
        (), bool, u64, i64, f32, f64, char, String, ByteBuf, Option<u8>, Option<String>, Vec<u8>,
        Vec<String>, (u8,), (u8, u8), (u8, String), (u8, u8, u8), ((u8, u8), u8), Shape,
        Result<u8, u8>, Result<u8, String>, Vec<Option<(u8, bool)>>, Vec<Option<(u8, char)>>
    };
    for ((name, recorded), (other, opener)) in
        shapes.iter().flat_map(|a| shapes.iter().map(move |b| (a, b)))
    {
        assert_eq!(recorded.accepts(opener), name == other, "{name} opened as {other}");
    }
}

#[test]
fn a_shape_accepts_the_changes_that_keep_every_key() {
    #[derive(Deserialize)]
    #[expect(dead_code, reason = "only its shape is used")]
    enum Longer {
        First(u64),
        Second {
            #[serde(alias = "former")]
            renamed: String,
        },
        Third(Box<Longer>),
    }

    fn both_ways<A: DeserializeOwned, B: DeserializeOwned>() -> bool {
        let (a, b) = (sample::KeySamples::<A>::new().shape, sample::KeySamples::<B>::new().shape);
        a.accepts(&b) && b.accepts(&a)
    }
    assert!(both_ways::<u8, u128>() && both_ways::<(u32, String), (i64, Box<str>)>());
    assert!(both_ways::<Result<u8, (String,)>, Longer>());
    assert!(both_ways::<u8, std::num::NonZeroU8>());
}

#[test]
fn made_up_keys_show_which_types_have_the_order_of_their_bytes() {
    use std::cmp::Reverse;

    assert_eq!(ByteOrder::of::<(String, Vec<Option<[i8; 2]>>, f64)>(), ByteOrder::Certain);
    assert_eq!(ByteOrder::of::<(Shape, uuid::Uuid, std::net::IpAddr)>(), ByteOrder::Likely);
    assert_eq!(ByteOrder::of::<(String, Reverse<u64>)>(), ByteOrder::Doubtful);
    assert_eq!(ByteOrder::of::<(uuid::Uuid, Reverse<u64>)>(), ByteOrder::Doubtful);
    assert_eq!(ByteOrder::of::<([u8; 32], String, Reverse<u8>)>(), ByteOrder::Doubtful);
    assert_eq!(ByteOrder::of::<std::path::PathBuf>(), ByteOrder::Doubtful);
}
