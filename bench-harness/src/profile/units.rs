//! A profile's figures: each has a unit and a range, and is kept in bytes or seconds.
//!
//! They are taken as data sheets print them. One that can be read in two ways is refused, with both.

use std::ops::RangeInclusive;

use serde::de::Error;
use serde::{Deserialize, Deserializer};
use toml::Value;

use super::Endurance;
use super::number::{NotANumber, Number};

const KIB: f64 = 1024.0;
const DAYS_A_YEAR: f64 = 365.0;
/// What a data sheet puts before a figure that it does not promise.
const HEDGES: [&str; 6] = ["up to", "Up to", "Up To", "~", "<", "≤"];

/// Letter case counts, since Gb/s and GB/s are eight times apart.
type Units = &'static [(&'static str, f64)];

/// A kind of figure.
struct Dimension {
    units: &'static [Units],
    /// Units that could mean bits or bytes here, in lower case.
    ambiguous: &'static [&'static str],
    range: RangeInclusive<f64>,
    range_in_words: &'static str,
    /// What hardware has. It settles whether `6,500` has a fraction.
    usual: RangeInclusive<f64>,
    example: &'static str,
}

const BYTES: Units = &[
    ("MB", 1e6),
    ("GB", 1e9),
    ("TB", 1e12),
    ("PB", 1e15),
    ("MiB", KIB * KIB),
    ("GiB", KIB * KIB * KIB),
    ("TiB", KIB * KIB * KIB * KIB),
];

const RATES: Units = &[
    ("MB/s", 1e6),
    ("GB/s", 1e9),
    ("MBps", 1e6),
    ("GBps", 1e9),
    ("MByte/s", 1e6),
    ("GByte/s", 1e9),
    ("MiB/s", KIB * KIB),
    ("GiB/s", KIB * KIB * KIB),
    ("Mbit/s", 1e6 / 8.0),
    ("Gbit/s", 1e9 / 8.0),
    ("Tbit/s", 1e12 / 8.0),
];

/// These mean bits wherever a link is sold. Beside a drive they may be its port's rate, or a slip.
const LINK_RATES: Units = &[
    ("GbE", 1e9 / 8.0),
    ("GBE", 1e9 / 8.0),
    ("GigE", 1e9 / 8.0),
    ("G", 1e9 / 8.0),
    ("Mb/s", 1e6 / 8.0),
    ("Gb/s", 1e9 / 8.0),
    ("Tb/s", 1e12 / 8.0),
    ("Mbps", 1e6 / 8.0),
    ("Gbps", 1e9 / 8.0),
    ("Tbps", 1e12 / 8.0),
];

const SIZE: Dimension = Dimension {
    units: &[BYTES],
    ambiguous: &[],
    range: 1e6..=1e19,
    range_in_words: "1 MB to 10000 PB",
    usual: 1e10..=5e14,
    example: "7.68 TB",
};

const WRITTEN: Dimension = Dimension {
    units: &[BYTES, &[("TBW", 1e12), ("PBW", 1e15)]],
    usual: 1e14..=1e18,
    example: "14,016 TBW",
    ..SIZE
};

const DRIVE_WRITES: Dimension = Dimension {
    units: &[&[("DWPD", 1.0)]],
    ambiguous: &[],
    range: 0.01..=1000.0,
    range_in_words: "0.01 to 1000 DWPD",
    usual: 0.01..=100.0,
    example: "1 DWPD for 5 years",
};

const YEARS: Dimension = Dimension {
    units: &[&[("years", 1.0), ("year", 1.0), ("yrs", 1.0), ("yr", 1.0), ("y", 1.0)]],
    range: 1.0..=20.0,
    range_in_words: "1 to 20 years",
    ..DRIVE_WRITES
};

const BANDWIDTH: Dimension = Dimension {
    units: &[RATES],
    ambiguous: &["mb/s", "gb/s", "tb/s", "mbps", "gbps", "tbps"],
    range: 1e5..=1e14,
    range_in_words: "0.1 MB/s to 800 Tbit/s",
    usual: 2e7..=1e11,
    example: "6,500 MB/s",
};

const LINK: Dimension =
    Dimension { units: &[RATES, LINK_RATES], usual: 1e7..=1e13, example: "25 GbE", ..BANDWIDTH };

const IOPS: Dimension = Dimension {
    units: &[&[("", 1.0), ("K", 1e3), ("k", 1e3), ("M", 1e6)]],
    ambiguous: &[],
    range: 1.0..=1e9,
    range_in_words: "1 to 1000M",
    usual: 1e4..=1e8,
    example: "900K IOPS",
};

const TIME: Dimension = Dimension {
    // The micro sign and the Greek letter look alike, and data sheets use both.
    units: &[&[("ns", 1e-9), ("us", 1e-6), ("µs", 1e-6), ("μs", 1e-6), ("ms", 1e-3), ("s", 1.0)]],
    ambiguous: &[],
    range: 0.0..=1.0,
    range_in_words: "0 s to 1 s",
    usual: 0.0..=0.1,
    example: "80 us",
};

impl Dimension {
    fn form(&self) -> String {
        format!("write a number and a unit in quotes, as in \"{}\"", self.example)
    }

    fn parse(&self, text: &str) -> Result<f64, String> {
        let text = text.trim();
        let text = HEDGES.iter().find_map(|it| text.strip_prefix(it)).unwrap_or(text).trim_start();
        let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
        if text.contains(['x', '×']) {
            return Err(format!(
                "{text:?} is several; write the figure of one, or of all together"
            ));
        }
        let Number { value, or_else } = Number::parse(number.trim()).map_err(|why| match why {
            NotANumber::DecimalComma(meant) => {
                format!("{text:?} is ambiguous: a comma parts thousands, and a point a fraction; write \"{meant} {unit}\" if you mean that")
            }
            NotANumber::Malformed => self.form(),
        })?;
        let factor = self.factor(unit)?;
        let is_usual = |number: &f64| self.usual.contains(&(number * factor));
        if let Some(other) = or_else.filter(|other| is_usual(other) && !is_usual(&value)) {
            return Err(format!(
                "{text:?} is ambiguous: write \"{other} {unit}\", or \"{value:.4} {unit}\" if you mean that"
            ));
        }
        let figure = Some(value * factor).filter(|figure| self.range.contains(figure));
        let range = self.range_in_words;
        figure.ok_or_else(|| format!("{text} is out of range: it must be from {range}"))
    }

    fn factor(&self, unit: &str) -> Result<f64, String> {
        let units = || self.units.iter().copied().flatten();
        if let Some((_, factor)) = units().find(|(name, _)| *name == unit) {
            Ok(*factor)
        } else if unit.is_empty() {
            Err(self.form())
        } else if self.ambiguous.contains(&unit.to_lowercase().as_str()) {
            let prefix = unit[..1].to_uppercase();
            Err(format!(
                "{unit:?} is ambiguous here: write {prefix}B/s for bytes, or {prefix}bit/s for bits"
            ))
        } else {
            let known = units().map(|(name, _)| *name).filter(|name| !name.is_empty());
            let known = Vec::from_iter(known).join(", ");
            Err(format!("unknown unit {unit:?}, expected one of {known}"))
        }
    }

    fn text<'de, D: Deserializer<'de>>(&self, from: D) -> Result<String, D::Error> {
        match Value::deserialize(from)? {
            Value::String(text) => Ok(text),
            _ => Err(D::Error::custom(self.form())),
        }
    }

    fn read<'de, D: Deserializer<'de>>(&self, from: D) -> Result<f64, D::Error> {
        self.parse(&self.text(from)?).map_err(D::Error::custom)
    }
}

pub(super) fn size<'de, D: Deserializer<'de>>(from: D) -> Result<f64, D::Error> {
    SIZE.read(from)
}

pub(super) fn bandwidth<'de, D: Deserializer<'de>>(from: D) -> Result<f64, D::Error> {
    BANDWIDTH.read(from)
}

pub(super) fn link<'de, D: Deserializer<'de>>(from: D) -> Result<f64, D::Error> {
    LINK.read(from)
}

pub(super) fn time<'de, D: Deserializer<'de>>(from: D) -> Result<f64, D::Error> {
    TIME.read(from)
}

pub(super) fn some_time<'de, D: Deserializer<'de>>(from: D) -> Result<Option<f64>, D::Error> {
    time(from).map(Some)
}

pub(super) fn endurance<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Endurance>, D::Error> {
    let text = WRITTEN.text(from)?;
    let endurance = match text.to_ascii_uppercase().find("DWPD") {
        Some(at) => drive_writes(&text[..at], &text[at + "DWPD".len()..]),
        None => WRITTEN.parse(&text).map(Endurance::Bytes),
    };
    endurance.map(Some).map_err(D::Error::custom)
}

/// From what stands on either side of `DWPD`.
fn drive_writes(daily: &str, term: &str) -> Result<Endurance, String> {
    let daily = DRIVE_WRITES.parse(&format!("{daily}DWPD"))?;
    let Some(start) = term.find(|it: char| it.is_ascii_digit()) else {
        return Err(format!(
            "DWPD is ambiguous without the years of the warranty, which are 3 for some drives and \
             5 for others; write \"{daily} DWPD for 5 years\", or give TBW"
        ));
    };
    let years = YEARS.parse(&term[start..].replace([')', '-'], "").to_lowercase())?;
    Ok(Endurance::DriveWrites(daily * years * DAYS_A_YEAR))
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
    let iops = match Value::deserialize(from)? {
        Value::Integer(count) => IOPS.parse(&count.to_string()),
        Value::String(text) => IOPS.parse(text.trim_end().trim_end_matches("IOPS")),
        _ => Err(IOPS.form()),
    };
    iops.map_err(D::Error::custom)
}
