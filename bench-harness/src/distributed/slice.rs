//! How a load is divided among generators.

use std::ops::Range;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Load;

/// One generator's part of a load.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct LoadSlice {
    pub(crate) load: Load,
    /// Those of the load's clients that are here.
    pub(crate) clients: Range<usize>,
    /// If set, it kills itself this long after counting begins, and what it counted is lost.
    pub(crate) dies_after: Option<Duration>,
}

impl LoadSlice {
    /// Deals the clients of `load` evenly to at most `generators`.
    pub(crate) fn deal(load: &Load, generators: usize) -> Vec<Self> {
        let count = generators.min(load.clients);
        let edge = |nth: usize| nth * load.clients / count;
        let slice = |nth| Self { load: *load, clients: edge(nth)..edge(nth + 1), dies_after: None };
        (0..count).map(slice).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_client_is_in_one_slice_and_no_slice_is_empty() {
        let dealt = |clients, generators| {
            let slices = LoadSlice::deal(&Load::closed(clients, 1), generators);
            Vec::from_iter(slices.into_iter().map(|slice| slice.clients))
        };
        assert_eq!(dealt(8, 3), [0..2, 2..5, 5..8]);
        assert_eq!(dealt(2, 18), [0..1, 1..2]);
    }
}
