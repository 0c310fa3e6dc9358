//! Reading units' fitness out of their nodes' statuses.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::join_all;
use milonga_protocol::transport::Peers;
use milonga_protocol::wire::{
    Address, Doubt, Layout, Member, MemberState, Status, UnitId, UnitStatus,
};
use tokio::time::timeout;

use crate::Tails;

/// How long an operator's command waits for a server.
pub(crate) const PATIENCE: Duration = Duration::from_secs(2);

/// Whether a drive lacks a seal that it is known to have made.
pub(crate) fn missed_a_seal(layout: &Layout, member: &Member, unit: &UnitStatus) -> bool {
    member.state == MemberState::Current && unit.sealed.next() < layout.epoch
}

/// Whether a drive lacks a seal or entries that it is known to have had. It is then an older copy
/// of the unit, or as bad as one.
pub(crate) fn is_outdated(
    layout: &Layout,
    tails: &Tails,
    member: &Member,
    unit: &UnitStatus,
) -> bool {
    let has_shrunk = tails.of(layout, unit.id).is_some_and(|seen| unit.tail < seen);
    missed_a_seal(layout, member, unit) || (member.state == MemberState::Current && has_shrunk)
}

/// Whether a unit has restarted since the seal that began the layout's epoch, and so serves only
/// from the next.
pub(crate) fn awaits_a_seal(layout: &Layout, member: &Member, unit: &UnitStatus) -> bool {
    member.state == MemberState::Current
        && unit.doubt == Doubt::Everywhere
        && unit.answered_seal.next() < layout.epoch
}

/// The members that their nodes report, each with what it says.
pub(crate) fn present_units<'a, 'b>(
    layout: &'a Layout,
    status: impl Fn(&Address) -> Option<&'b Status>,
) -> impl Iterator<Item = (&'a Member, &'b UnitStatus)> {
    layout.members.iter().filter_map(move |it| Some((it, status(&it.node)?.unit(it.id)?)))
}

/// The members that work, given the status of each node that answers.
pub(crate) fn working_units<'a>(
    layout: &Layout,
    tails: &Tails,
    longest_stall: Duration,
    status: impl Fn(&Address) -> Option<&'a Status>,
) -> BTreeMap<UnitId, UnitStatus> {
    let works = |(member, unit): &(&Member, &UnitStatus)| {
        !unit.failed && unit.stalled < longest_stall && !is_outdated(layout, tails, member, unit)
    };
    present_units(layout, status).filter(works).map(|(_, unit)| (unit.id, unit.clone())).collect()
}

/// Asks servers for their status, all at once. The error of one that gives none says why.
pub(crate) async fn survey(
    peers: &mut Peers,
    servers: impl IntoIterator<Item = &Address>,
) -> BTreeMap<Address, Result<Status, String>> {
    let ask = |address: &Address| {
        let peer = peers.get(address);
        async move {
            let status = match timeout(PATIENCE, peer.status()).await {
                Ok(status) => status.map_err(|error| error.to_string()),
                Err(_) => Err(format!("{}: no answer in {PATIENCE:?}", peer.address())),
            };
            (peer.address().clone(), status)
        }
    };
    let asks: Vec<_> = servers.into_iter().map(ask).collect();
    join_all(asks).await.into_iter().collect()
}
