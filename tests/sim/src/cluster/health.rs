//! Whether a cluster has healed, judged from its servers' own words and not its controllers'.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures_util::future::join_all;
use milonga_protocol::transport::Peers;
use milonga_protocol::wire::{Address, Doubt, Layout, Member, MemberState, Status};
use tokio::time::{Instant, sleep, timeout};

use super::handle::PATIENCE;
use super::{Cluster, Machine, SUSPICION};

type Statuses = BTreeMap<Address, Status>;

impl Cluster {
    /// Waits until every range is at full strength and spread, every unit that answers is sound and in use,
    /// appends are taken, and the epoch has outlasted any suspicion.
    ///
    /// # Panics
    /// If that does not happen.
    pub async fn healed(&self) {
        self.healthy_for(SUSPICION * 2).await;
    }

    pub(super) async fn healthy_for(&self, quiet: Duration) {
        self.steadily(quiet, |layout, statuses| {
            serves(layout, statuses)
                .and_then(|()| is_whole(layout))
                .and_then(|()| self.is_spread(layout))
        })
        .await;
    }

    /// Like [`Cluster::healed`], but asks nothing that takes free space.
    pub async fn steadied(&self) {
        self.steadily(SUSPICION * 2, serves).await;
    }

    /// Each chain is on as many nodes as it has units, and spans racks if those in use could.
    fn is_spread(&self, layout: &Layout) -> Result<(), String> {
        let file = self.file();
        let is_in_use = |it: &&Member| {
            let is_reserve = file.node(&it.node).is_none_or(|node| node.spare);
            it.state == MemberState::Current && !it.draining && !is_reserve
        };
        let racks = BTreeSet::from_iter(layout.members.iter().filter(is_in_use).map(|it| &it.rack));
        layout.shares().try_for_each(|share| {
            let units = Vec::from_iter(share.chain.units.iter().flat_map(|it| layout.member(*it)));
            let nodes = BTreeSet::from_iter(units.iter().map(|unit| &unit.node));
            let spans = units.iter().any(|unit| unit.rack != units[0].rack);
            require(
                nodes.len() == units.len() && (spans || racks.len() < 2 || units.len() < 2),
                || format!("a chain of {:?} is crowded: {units:?}", share.range),
            )
        })
    }

    async fn steadily(
        &self,
        quiet: Duration,
        judge: impl Fn(&Layout, &Statuses) -> Result<(), String>,
    ) {
        let mut peers = Peers::new(self.world.dialer(Machine::Operator));
        let (deadline, mut well_since) = (Instant::now() + SUSPICION * PATIENCE, None);
        loop {
            let layout = self.layout();
            let verdict = judge(&layout, &statuses(&mut peers, &layout).await);
            let now = Instant::now();
            well_since = well_since
                .filter(|(epoch, _)| *epoch == layout.epoch)
                .or(Some((layout.epoch, now)))
                .filter(|_| verdict.is_ok());
            if well_since.is_some_and(|(_, since)| now - since >= quiet)
                && self.layout().epoch == layout.epoch
            {
                return;
            }
            let ailment = verdict.err().unwrap_or_else(|| "the epoch keeps changing".into());
            assert!(
                now < deadline,
                "the cluster did not heal: in epoch {}, {ailment}",
                layout.epoch
            );
            sleep(if quiet.is_zero() { SUSPICION / 20 } else { quiet / 4 }).await;
        }
    }
}

async fn statuses(peers: &mut Peers, layout: &Layout) -> Statuses {
    let ask = |address: &Address| {
        let peer = peers.get(address);
        async move {
            Some((peer.address().clone(), timeout(SUSPICION / 2, peer.status()).await.ok()?.ok()?))
        }
    };
    join_all(layout.servers().into_iter().map(ask)).await.into_iter().flatten().collect()
}

fn require(holds: bool, otherwise: impl FnOnce() -> String) -> Result<(), String> {
    if holds { Ok(()) } else { Err(otherwise()) }
}

fn serves(layout: &Layout, statuses: &Statuses) -> Result<(), String> {
    let sequencer =
        layout.sequencer.as_ref().and_then(|active| statuses.get(&active.address)?.sequencer);
    require(sequencer.is_some_and(|it| it.active && it.epoch == layout.epoch), || {
        format!("the sequencer says {sequencer:?}")
    })?;
    for member in &layout.members {
        let units = statuses.get(&member.node).map_or(&[][..], |status| &status.units);
        let (unit, is_current) =
            (units.iter().find(|unit| unit.id == member.id), member.state == MemberState::Current);
        let is_sound = unit.map_or(!is_current, |unit| {
            is_current
                && unit.epoch == layout.epoch
                && unit.sealed < layout.epoch
                && unit.doubt == Doubt::None
                && !unit.damaged
                && !unit.failed
        });
        require(is_sound, || format!("{member:?} says {unit:?}"))?;
    }
    Ok(())
}

fn is_whole(layout: &Layout) -> Result<(), String> {
    require(layout.halt.is_none(), || format!("appends are halted: {:?}", layout.halt))?;
    layout.shares().try_for_each(|share| {
        let staying = share
            .chain
            .units
            .iter()
            .filter(|unit| layout.member(**unit).is_some_and(|it| !it.draining));
        require(staying.count() >= layout.copies && share.chain.joining.is_empty(), || {
            format!("a chain of {:?} is below strength: {:?}", share.range, share.chain)
        })
    })
}
