//! A profile's figures: each has a unit and a range, and is kept in bytes or seconds.

use std::ops::RangeInclusive;

use serde::de::Error;
use serde::{Deserialize, Deserializer};
use toml::Value;

const KIB: f64 = 1024.0;

/// A kind of figure.
struct Dimension {
    /// Letter case counts, since Gb/s and GB/s are eight times apart.
    units: &'static [(&'static str, f64)],
    range: RangeInclusive<f64>,
    range_in_words: &'static str,
    example: &'static str,
}

const SIZE: Dimension = Dimension {
    units: &[
        ("MB", 1e6),
        ("GB", 1e9),
        ("TB", 1e12),
        ("PB", 1e15),
        ("MiB", KIB * KIB),
        ("GiB", KIB * KIB * KIB),
        ("TiB", KIB * KIB * KIB * KIB),
    ],
    range: 1e6..=1e19,
    range_in_words: "1 MB to 10000 PB",
    example: "7.68 TB",
};

const BANDWIDTH: Dimension = Dimension {
    units: &[
        ("MB/s", 1e6),
        ("GB/s", 1e9),
        ("MiB/s", KIB * KIB),
        ("GiB/s", KIB * KIB * KIB),
        ("Mbit/s", 1e6 / 8.0),
        ("Gbit/s", 1e9 / 8.0),
        ("Tbit/s", 1e12 / 8.0),
    ],
    range: 1e5..=1e14,
    range_in_words: "0.1 MB/s to 800 Tbit/s",
    example: "25 Gbit/s",
};

const TIME: Dimension = Dimension {
    // The micro sign and the Greek letter look alike, and data sheets use both.
    units: &[("ns", 1e-9), ("us", 1e-6), ("µs", 1e-6), ("μs", 1e-6), ("ms", 1e-3), ("s", 1.0)],
    range: 0.0..=1.0,
    range_in_words: "0 s to 1 s",
    example: "80 us",
};

impl Dimension {
    fn parse(&self, value: &Value) -> Result<f64, String> {
        let Self { units, range, range_in_words, example } = self;
        let form = || format!("write a number and a unit in quotes, as in \"{example}\"");
        let text = value.as_str().ok_or_else(form)?.trim();
        let (number, unit) = text.split_at(text.find(char::is_alphabetic).ok_or_else(form)?);
        let number: f64 = number.trim().parse().map_err(|_| form())?;
        let Some((_, factor)) = units.iter().find(|(name, _)| *name == unit) else {
            let known = Vec::from_iter(units.iter().map(|(name, _)| *name)).join(", ");
            return Err(format!("unknown unit {unit:?}, expected one of {known}"));
        };
        let figure = Some(number * factor).filter(|figure| range.contains(figure));
        figure.ok_or_else(|| format!("{text} is out of range: it must be from {range_in_words}"))
    }

    fn read<'de, D: Deserializer<'de>>(&self, from: D) -> Result<f64, D::Error> {
        self.parse(&Value::deserialize(from)?).map_err(D::Error::custom)
    }
}

pub(super) fn size<'de, D: Deserializer<'de>>(from: D) -> Result<f64, D::Error> {
    SIZE.read(from)
}

pub(super) fn some_size<'de, D: Deserializer<'de>>(from: D) -> Result<Option<f64>, D::Error> {
    size(from).map(Some)
}

pub(super) fn bandwidth<'de, D: Deserializer<'de>>(from: D) -> Result<f64, D::Error> {
    BANDWIDTH.read(from)
}

pub(super) fn time<'de, D: Deserializer<'de>>(from: D) -> Result<f64, D::Error> {
    TIME.read(from)
}

pub(super) fn some_time<'de, D: Deserializer<'de>>(from: D) -> Result<Option<f64>, D::Error> {
    time(from).map(Some)
}

/// A whole number from 1 to `MOST`.
pub(crate) fn count<'de, const MOST: usize, D: Deserializer<'de>>(
    from: D,
) -> Result<usize, D::Error> {
    let count = Value::deserialize(from)?.as_integer().and_then(|count| count.try_into().ok());
    count.filter(|count| (1..=MOST).contains(count)).ok_or_else(|| {
        D::Error::custom(format!("write a whole number from 1 to {MOST}, without quotes"))
    })
}

pub(super) fn iops<'de, D: Deserializer<'de>>(from: D) -> Result<f64, D::Error> {
    count::<1_000_000_000, D>(from).map(|count| count as f64)
}
