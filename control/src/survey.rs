//! Reading units' fitness out of their nodes' statuses.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::join_all;
use milonga_transport::Peers;
use milonga_wire::{Address, Layout, Member, MemberState, Status, UnitId, UnitStatus};
use tokio::time::timeout;

/// How long an operator's command waits for a server.
pub(crate) const PATIENCE: Duration = Duration::from_secs(2);

/// Whether a drive lacks a seal that it is known to have made. It is then an old image of the
/// unit, and lacks entries too.
pub(crate) fn missed_a_seal(layout: &Layout, member: &Member, unit: &UnitStatus) -> bool {
    member.state == MemberState::Current && unit.sealed.next() < layout.epoch
}

/// The members that work, given the status of each node that answers.
pub(crate) fn working_units<'a>(
    layout: &Layout,
    longest_stall: Duration,
    status: impl Fn(&Address) -> Option<&'a Status>,
) -> BTreeMap<UnitId, UnitStatus> {
    let working = |member: &Member| {
        let unit = status(&member.node)?.units.iter().find(|unit| unit.id == member.id)?;
        let works =
            !unit.failed && unit.stalled < longest_stall && !missed_a_seal(layout, member, unit);
        works.then(|| (unit.id, unit.clone()))
    };
    layout.members.iter().filter_map(working).collect()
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
