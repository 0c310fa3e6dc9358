//! The bytes of a slot and of the saved tails, which are the same in every store.

use std::fmt::Display;
use std::sync::Arc;

use milonga_protocol::wire::{ClusterId, Epoch, FORMAT, Layout};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{StoreError, Tails};

#[derive(Serialize, Deserialize)]
struct SlotFormat<'a> {
    /// Its writer's [`FORMAT`]. An older release would otherwise pass over the fields that it does
    /// not know, and leave them out of the next layout.
    format: u16,
    /// Of the text of `layout`, where one flipped bit could make another valid layout.
    crc32: u32,
    #[serde(borrow)]
    layout: &'a RawValue,
}

/// The one field that every format has.
#[derive(Deserialize)]
struct SlotHeader {
    format: u32,
}

/// A slot is never written twice, so what `decode` would refuse must not get into one.
pub(super) fn encode(layout: &Layout, cluster: ClusterId) -> Result<Vec<u8>, StoreError> {
    let refused = |why: &dyn Display| StoreError::Refused(why.to_string());
    layout.validate().map_err(|error| refused(&error))?;
    if layout.cluster != cluster {
        return Err(refused(&"it belongs to another cluster"));
    }
    let layout = &serde_json::value::to_raw_value(layout).map_err(|error| refused(&error))?;
    let slot =
        SlotFormat { format: FORMAT, crc32: crc32fast::hash(layout.get().as_bytes()), layout };
    serde_json::to_vec(&slot).map_err(|error| refused(&error))
}

/// The layout in the slot of `epoch`, which errors call `name`.
pub(super) fn decode(
    bytes: &[u8],
    cluster: ClusterId,
    epoch: Epoch,
    name: impl Display,
) -> Result<Arc<Layout>, StoreError> {
    let unusable = |problem| StoreError::Damaged { slot: name.to_string(), problem };
    let damaged = |how: &dyn Display| {
        unusable(format!(
            "it is damaged ({how}); move the store aside and run `milonga cluster recover`"
        ))
    };
    let SlotHeader { format } = serde_json::from_slice(bytes).map_err(|error| damaged(&error))?;
    if !(1..=FORMAT.into()).contains(&format) {
        return Err(unusable(format!(
            "it has format {format} and this build reads up to format {FORMAT}; upgrade Milonga"
        )));
    }
    let slot: SlotFormat = serde_json::from_slice(bytes).map_err(|error| damaged(&error))?;
    if slot.crc32 != crc32fast::hash(slot.layout.get().as_bytes()) {
        return Err(damaged(&"it fails its checksum"));
    }
    let layout: Layout =
        serde_json::from_str(slot.layout.get()).map_err(|error| damaged(&error))?;
    layout.validate().map_err(|error| damaged(&error))?;
    if layout.cluster != cluster {
        return Err(unusable(
            "it belongs to another cluster; check `name` and [layouts] in the cluster file".into(),
        ));
    }
    if layout.epoch != epoch {
        return Err(damaged(&format_args!("it holds epoch {}", layout.epoch)));
    }
    Ok(Arc::new(layout))
}

/// A checksum, and JSON. Nothing depends on reading these, so they need no version.
pub(super) fn encode_tails(tails: &Tails) -> Vec<u8> {
    let json = serde_json::to_string(tails).expect("ids and numbers are JSON");
    format!("{:08x} {json}\n", crc32fast::hash(json.as_bytes())).into()
}

pub(super) fn decode_tails(bytes: &[u8]) -> Tails {
    let decoded = bytes.get(9..).and_then(|json| serde_json::from_slice(json).ok());
    decoded.filter(|tails| encode_tails(tails) == bytes).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use milonga_protocol::wire::{Halt, PartLimits, Timestamp};

    use super::*;

    const CLUSTER: ClusterId = ClusterId::from_bytes([0xc1; 16]);

    fn read(slot: &[u8]) -> Result<Arc<Layout>, StoreError> {
        decode(slot, CLUSTER, Epoch(5), "the slot")
    }

    /// The names of a layout's fields and variants are part of the format.
    #[test]
    fn a_stored_slot_of_each_format_reads_whole() {
        let (first, second) = (include_bytes!("format-1.slot"), include_bytes!("format-2.slot"));
        let layout = read(second).unwrap();
        assert_eq!(encode(&layout, CLUSTER).unwrap(), second);
        let (time, parts) =
            (Timestamp(0), PartLimits { block: 64, bytes: 1 << 20, ..PartLimits::WIDEST });
        let (merge, rebuild_rate) = (None, None);
        let old = Layout { format: 1, time, parts, merge, rebuild_rate, ..(*layout).clone() };
        assert_eq!(*read(first).unwrap(), old);
        let halts = serde_json::from_str::<[Halt; 2]>(r#"["Full", "TooFewUnits"]"#).unwrap();
        assert_eq!(halts, [Halt::Full, Halt::TooFewUnits]);
    }
}
