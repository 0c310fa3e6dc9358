use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt::Debug;

use fastrand::Rng;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::tags::{MAP, SEQUENCE, SOME};
use super::*;

/// Every kind of value that serde has, inside every other.
#[derive(Clone, Debug, Serialize, Deserialize)]
enum Any {
    Nothing,
    Unit(Option<()>),
    Marker(Option<Marker>),
    Narrow(u8, i8, u16, i16, u32, i32, u64, i64),
    Wide(u128, i128),
    Floats(f32, f64),
    Text { letter: char, text: String, bytes: ByteBuf, flag: bool },
    Twice(Option<Option<Box<Any>>>),
    Wrapped(Option<Wrapper>),
    List(Vec<Any>),
    Map(BTreeMap<Option<Option<u8>>, Any>),
    Flat(Flat),
    Untagged(Untagged),
    Internal(Internal),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Marker;

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Wrapper(Option<u8>);

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Flat {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    rare: Option<Box<Any>>,
    #[serde(flatten)]
    rest: BTreeMap<String, Option<Option<i8>>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(untagged)]
enum Untagged {
    Text(String),
    Limit { limit: Option<Option<u8>> },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "kind")]
enum Internal {
    Empty,
    Limit { limit: Option<Option<u8>> },
}

fn maybe<T>(rng: &mut Rng, make: impl FnOnce(&mut Rng) -> T) -> Option<T> {
    (rng.u8(..3) > 0).then(|| make(rng))
}

fn limit(rng: &mut Rng) -> Option<Option<u8>> {
    maybe(rng, |rng| maybe(rng, |rng| rng.u8(..2)))
}

fn any(rng: &mut Rng, depth: u32) -> Any {
    let inner = |rng: &mut Rng| any(rng, depth - 1);
    let (bits, count) = (rng.i128(..) >> rng.u8(..128), rng.usize(..4));
    match rng.u8(..if depth == 0 { 10 } else { 20 }) {
        0 => Any::Nothing,
        1 => Any::Unit(maybe(rng, |_| ())),
        2 => Any::Marker(maybe(rng, |_| Marker)),
        3 => {
            let n = bits as i64;
            Any::Narrow(n as u8, n as i8, n as u16, n as i16, n as u32, n as i32, n as u64, n)
        }
        4 => Any::Wide(bits as u128, bits),
        5 => {
            let floats = [0.0, -0.0, f64::NAN, f64::INFINITY, f64::MIN_POSITIVE, 0.1];
            let float = rng.choice(floats).unwrap();
            Any::Floats(float as f32, float)
        }
        6 => Any::Text {
            letter: rng.char(..),
            text: "\0é".repeat(count),
            bytes: vec![TAGGED; count].into(),
            flag: rng.bool(),
        },
        7 => Any::Wrapped(limit(rng).map(Wrapper)),
        8 if rng.bool() => Any::Untagged(Untagged::Text("text".into())),
        8 => Any::Untagged(Untagged::Limit { limit: limit(rng) }),
        9 if rng.bool() => Any::Internal(Internal::Empty),
        9 => Any::Internal(Internal::Limit { limit: limit(rng) }),
        10..13 => Any::Twice(maybe(rng, |rng| maybe(rng, |rng| inner(rng).into()))),
        13..16 => Any::List((0..count).map(|_| inner(rng)).collect()),
        16..18 => Any::Map((0..count).map(|_| (limit(rng), inner(rng))).collect()),
        _ => Any::Flat(Flat {
            rare: maybe(rng, |rng| inner(rng).into()),
            rest: (0..count)
                .map(|n| (n.to_string(), limit(rng).map(|it| it.map(|_| -1))))
                .collect(),
        }),
    }
}

/// Unlike `==`, it tells the two zeros apart, and takes NaN for itself.
fn shown(value: &impl Debug) -> String {
    format!("{value:?}")
}

fn stored<T: Serialize + DeserializeOwned>(value: &T) -> Result<Vec<u8>, Error> {
    encode_checked::<T>(value)
}

#[test]
fn every_value_reads_back_equal_and_is_tagged_only_if_messagepack_would_change_it() {
    let (mut rng, mut tagged) = (Rng::with_seed(1), 0);
    for _ in 0..2000 {
        let value = any(&mut rng, 3);
        let bytes = stored(&value).unwrap_or_else(|error| panic!("{value:?}: {error}"));
        assert_eq!(shown(&decode::<Any>(&bytes).unwrap()), shown(&value));
        assert_eq!(
            shown(&read::<Any>(&mut bytes::Bytes::from(bytes.clone()).into()).unwrap()),
            shown(&value)
        );
        decode::<IgnoredAny>(&bytes).unwrap();
        assert!(decode::<Any>(&bytes[..rng.usize(..bytes.len())]).is_err());

        let plain = encode(&value).unwrap();
        if shown(&decode::<Any>(&plain).unwrap()) == shown(&value) {
            assert_eq!(bytes, plain);
        } else {
            assert_eq!(bytes[0], TAGGED);
            tagged += 1;
        }
    }
    assert!((200..1800).contains(&tagged), "{tagged}");
}

#[test]
fn bytes_hold_the_value_that_they_were_made_from_and_no_other() {
    let mut rng = Rng::with_seed(2);
    let values = Vec::from_iter((0..80).map(|_| any(&mut rng, 1)));
    for a in &values {
        let bytes = stored(a).unwrap();
        for b in &values {
            assert_eq!(holds(&bytes, b), Ok(shown(a) == shown(b)), "{a:?} and {b:?}");
        }
    }
}

#[test]
fn only_the_order_of_maps_and_hash_sets_is_ignored() {
    type Nested = HashMap<u8, (HashSet<u8>, Vec<u8>)>;
    let make = |top, list: [u8; 2]| -> Nested {
        (0..9).map(|n| (n, ((n..top).collect(), list.into()))).collect()
    };
    let bytes = stored(&make(20, [1, 2])).unwrap();
    assert_eq!(holds(&bytes, &make(20, [1, 2])), Ok(true));
    assert_eq!(holds(&bytes, &make(21, [1, 2])), Ok(false));
    assert_eq!(holds(&stored(&vec![1, 2]).unwrap(), &vec![2, 1]), Ok(false));
    assert_eq!(holds(&bytes, &make(20, [2, 1])), Ok(false));
    let crossed = HashMap::from([(1, 2), (2, 1)]);
    assert_eq!(holds(&stored(&crossed).unwrap(), &HashMap::from([(1, 1), (2, 2)])), Ok(false));
}

#[test]
fn a_set_of_an_unknown_type_is_stored_and_is_an_error_to_compare() {
    #[derive(Deserialize)]
    struct Bag(HashSet<u8>);

    impl Serialize for Bag {
        fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
            serializer.collect_seq(Vec::from_iter(&self.0))
        }
    }

    let bag = Bag((0..99).collect());
    assert!(
        holds(&stored(&bag).unwrap(), &bag).unwrap_err().to_string().contains("no fixed order")
    );

    #[derive(Serialize, Deserialize)]
    struct Stamped {
        #[serde(default = "fresh")]
        id: u64,
    }

    fn fresh() -> u64 {
        std::hash::BuildHasher::hash_one(&RandomState::new(), ())
    }

    let old = stored(&std::collections::BTreeMap::<u8, u8>::new()).unwrap();
    let read: Stamped = decode(&old).unwrap();
    assert!(holds(&old, &read).unwrap_err().to_string().contains("a default that varies"));
}

#[test]
fn a_value_that_its_type_would_misread_is_refused() {
    #[derive(Serialize, Deserialize)]
    struct NoDefault {
        #[serde(skip_serializing_if = "Vec::is_empty")]
        tags: Vec<u8>,
    }

    #[derive(Serialize, Deserialize)]
    struct Unread {
        #[serde(skip_deserializing)]
        count: u8,
    }

    #[derive(Serialize, Deserialize)]
    #[serde(untagged)]
    enum Overlapping {
        Narrow(u8),
        Wide(u64),
        Short { a: u8 },
        Long { a: u8, b: u8 },
    }

    let refuses = |result: Result<_, Error>, why| match result {
        Err(Error::Encode(said)) => assert!(said.contains(why), "{said}"),
        other => panic!("{other:?}"),
    };
    refuses(stored(&NoDefault { tags: vec![] }), "missing field `tags`");
    refuses(stored(&Unread { count: 1 }), "another value");
    refuses(stored(&Overlapping::Wide(1)), "another value");
    refuses(stored(&Overlapping::Long { a: 1, b: 2 }), "another value");
    stored(&(NoDefault { tags: vec![1] }, Unread { count: 0 }, Overlapping::Wide(256))).unwrap();
}

#[test]
fn nesting_of_any_kind_is_bounded() {
    #[derive(Serialize, Deserialize)]
    struct Chain(Option<Box<Chain>>);

    let chain = |depth| (0..depth).fold(Chain(None), |inner, _| Chain(Some(inner.into())));
    stored(&chain(MAX_DEPTH)).unwrap();
    assert!(stored(&chain(MAX_DEPTH + 1)).is_err());
    let nest = |depth| (0..depth).fold(Any::Nothing, |it, _| Any::Twice(Some(Some(it.into()))));
    stored(&nest(MAX_DEPTH / 2)).unwrap();
    assert!(stored(&nest(MAX_DEPTH + 1)).is_err());
    for tag in [SOME, SEQUENCE, MAP] {
        assert!(decode::<IgnoredAny>(&[&[TAGGED][..], &[tag; 100_000]].concat()).is_err());
    }
}

#[test]
fn the_tagged_form_is_fixed() {
    let value = (Some(None::<u8>), 300u16, -1i8, "a", Ok::<_, ()>(true), 1u128, 0f32);
    let bytes =
        b"\xc1\x08\x03\x02\x12\xac\x02\x21\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01\x06\x01a\
        \x09\x06\x02Ok\x05\0\x0c\0\x01\x0a\0\0";
    let mut written = Vec::new();
    Encoding::Tagged.write(&value, &mut written).unwrap();
    assert_eq!(written, bytes);
}

#[test]
fn what_is_plain_would_have_passed_the_check() {
    fn check<T: Serialize + DeserializeOwned>(value: &(impl Serialize + ?Sized)) {
        assert!(is_plain::<T, _>(value));
        let mut checked = Vec::new();
        append_checked::<T>(value, &mut checked).unwrap();
        assert_eq!(encode_checked::<T>(value).unwrap(), checked);
    }
    for length in [0, 1, 31, 32, 255, 256, 65_536] {
        let (text, bytes) = ("\0é".repeat(length), vec![TAGGED; length]);
        check::<String>(&text);
        check::<String>(&*text);
        check::<String>(&&*text);
        check::<Vec<u8>>(&bytes);
        check::<Vec<u8>>(&*bytes);
        check::<Bytes>(&Bytes::from(bytes.clone()));
        check::<ByteBuf>(&ByteBuf::from(bytes));
    }
    macro_rules! check_ends {
        ($($kind:ty),+) => { $([<$kind>::MIN, <$kind>::MAX].iter().for_each(check::<$kind>);)+ };
    }
    check_ends!(u8, u16, u32, u64, i32, i64);
    check::<bool>(&true);
    assert!(encode_checked::<u8>(&256_u64).is_err());
    assert!(encode_checked::<u64>("text").is_err());
}
