//! A layout, with connections to its servers.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::wire::{Layout, Offset, Rights, Share, UnitId};

use crate::transport::chain::Filler;
use crate::transport::{ChainClient, Peer, Peers, UnitClient};

/// The means to call every server of one layout, in its epoch.
pub struct Routes {
    /// The layout.
    pub layout: Arc<Layout>,
    /// The epoch's sequencer, if it has one.
    pub sequencer: Option<Peer>,
    units: BTreeMap<UnitId, UnitClient>,
    /// By extent, then by chain.
    chains: Vec<Vec<ChainClient>>,
}

impl Routes {
    /// The routes of a valid layout.
    pub fn new(layout: Arc<Layout>, peers: &mut Peers) -> Self {
        let units: BTreeMap<_, _> = layout
            .members
            .iter()
            .map(|member| UnitClient {
                peer: peers.get(&member.node),
                id: member.id,
                epoch: layout.epoch,
            })
            .map(|unit| (unit.id, unit))
            .collect();
        let sequencer = layout.sequencer.as_ref().map(|sequencer| peers.get(&sequencer.address));
        let filler = match peers.rights() {
            Rights::Monitor | Rights::Read => Filler::Controller(sequencer.clone()),
            Rights::Write | Rights::Admin => Filler::Caller,
        };
        let chain = |place: (usize, usize)| ChainClient {
            units: Vec::from_iter(
                layout.share(place.0, place.1).chain.units.iter().map(|id| units[id].clone()),
            ),
            filler: filler.clone(),
            layout: layout.clone(),
            place,
            held_upstream: Arc::default(),
        };
        let chains = layout.extents.iter().enumerate().map(|(index, extent)| {
            (0..extent.chains.len()).map(|number| chain((index, number))).collect()
        });
        Self { sequencer, chains: chains.collect(), units, layout }
    }

    /// A member of the layout.
    ///
    /// # Panics
    /// If the layout has no such member.
    pub fn unit(&self, id: UnitId) -> &UnitClient {
        &self.units[&id]
    }

    /// The chain of an offset, or none if the offset is trimmed and has left the layout.
    pub fn chain(&self, offset: Offset) -> Option<&ChainClient> {
        self.layout.locate(offset).map(|(extent, chain)| &self.chains[extent][chain])
    }

    /// Every chain of every extent, with its offsets.
    pub fn shares(&self) -> impl Iterator<Item = (Share<'_>, &ChainClient)> {
        self.layout.shares().zip(self.chains.iter().flatten())
    }

    /// The chains that new entries go to.
    pub fn open_chains(&self) -> &[ChainClient] {
        self.chains.last().map_or(&[], Vec::as_slice)
    }
}
