//! Whole histograms as text, in HdrHistogram's compressed encoding.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use hdrhistogram::Histogram;
use hdrhistogram::serialization::{self, Serializer as _, V2DeflateSerializer};
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serializer};

use super::Latency;

/// More calls than any run makes, and few enough that no sum of histograms overflows.
const MAX_COUNT: u64 = 1 << 44;

fn pack(latency: &Latency) -> String {
    let mut bytes = Vec::new();
    let written = V2DeflateSerializer::new().serialize(&latency.nanos, &mut bytes);
    written.expect("a vector takes every write");
    BASE64_STANDARD.encode(bytes)
}

pub(super) fn unpack(text: &str) -> Result<Latency, String> {
    let damaged = |why: &dyn std::fmt::Display| format!("a histogram is damaged: {why}");
    let bytes = BASE64_STANDARD.decode(text).map_err(|why| damaged(&why))?;
    let found: Histogram<u64> = serialization::Deserializer::new()
        .deserialize(&mut &bytes[..])
        .map_err(|why| damaged(&why))?;
    if found.len() > MAX_COUNT {
        return Err(damaged(&"it counts too many calls"));
    }
    // Recorded afresh, since its bounds and its precision could be any.
    let mut latency = Latency::default();
    for bin in found.iter_recorded() {
        latency.record_many(Duration::from_nanos(bin.value_iterated_to()), bin.count_at_value());
    }
    Ok(latency)
}

/// For `#[serde(with)]`.
pub(crate) fn serialize<S: Serializer>(all: &[Latency], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(all.iter().map(pack))
}

/// For `#[serde(with)]`.
pub(crate) fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<Latency>, D::Error> {
    Vec::<String>::deserialize(from)?
        .iter()
        .map(|text| unpack(text).map_err(D::Error::custom))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::latency::tests::of;

    #[test]
    fn packing_loses_nothing() {
        for latency in [of([]), of([0, 1, 1, 77, 4_000_000, u64::MAX])] {
            assert_eq!(unpack(&pack(&latency)).unwrap().to_hgrm(), latency.to_hgrm());
        }
        assert!(unpack(&pack(&of([5]))[..24]).is_err());
    }
}
