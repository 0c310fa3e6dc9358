//! The time that one core spends on a call, at full load.

use serde::{Deserialize, Serialize};

use super::units;

/// The time that one core spends on a call, at full load.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Cpu {
    /// To grant the tokens of a run.
    #[serde(deserialize_with = "units::time")]
    pub sequencer_token: f64,
    /// To put an entry in a run, give it its token, and wake its caller.
    #[serde(deserialize_with = "units::time")]
    pub client_token: f64,
    /// For each KiB of that entry, however many copies it has.
    #[serde(default, deserialize_with = "units::time")]
    pub client_checksum: f64,
    /// To send one copy of an entry.
    pub client_write: CallCost,
    /// To ask for an entry, and check it.
    pub client_read: CallCost,
    /// To store one copy.
    pub node_write: CallCost,
    /// To fetch one.
    pub node_read: CallCost,
    /// In a view of a map, for transactions that read three keys and write three.
    pub transactions: Option<HostCosts>,
    /// In a ZooKeeper gateway.
    pub gateway: Option<HostCosts>,
}

/// What the one thread that hosts an object spends, by the size of a value.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct HostCosts {
    /// To make a write, append it and play it.
    pub write: CallCost,
    /// To fetch and play one that another host made.
    pub playback: CallCost,
    /// To answer a read, if it serves others.
    #[serde(default)]
    pub read: CallCost,
}

/// A time that grows with the size of an entry.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CallCost {
    /// For an empty entry.
    #[serde(deserialize_with = "units::time")]
    pub each: f64,
    /// For each KiB.
    #[serde(deserialize_with = "units::time")]
    pub per_kib: f64,
}

impl Cpu {
    pub(crate) fn built_in() -> Self {
        #[derive(Deserialize)]
        struct File {
            cpu: Cpu,
        }
        let file = toml::from_str::<File>(include_str!("../../hw-profiles/common/cpu.toml"));
        file.expect("the built-in costs are sound").cpu
    }

    /// What a client spends on an append of `bytes`, with all its copies.
    pub(crate) fn of_an_append(&self, bytes: f64, copies: usize) -> f64 {
        CallCost { each: self.client_token, per_kib: self.client_checksum }.of(bytes)
            + copies as f64 * self.client_write.of(bytes)
    }
}

impl CallCost {
    /// For an entry of `bytes`.
    pub fn of(&self, bytes: f64) -> f64 {
        self.each + self.per_kib * bytes / 1024.0
    }

    pub(crate) fn times(&self, factor: f64) -> Self {
        Self { each: self.each * factor, per_kib: self.per_kib * factor }
    }
}
