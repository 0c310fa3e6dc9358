//! Making an evicted unit safe to take back.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use futures_util::{StreamExt, TryStreamExt, stream};
use milonga_protocol::transport::{CallError, ChainClient, Found, Routes, UnitClient};
use milonga_protocol::wire::limits::PAGE;
use milonga_protocol::wire::{Chain, MemberState, Offset, Refusal, Stamp, UnitId, UnitOp};

use super::{IN_FLIGHT, held};

/// Has an evicted unit drop each entry that its chain lacks or holds differently, and all that
/// it has of extents that no longer want it. What it missed is copied once it has rejoined.
pub(crate) async fn reconcile(routes: &Routes, id: UnitId) -> Result<(), CallError> {
    let Some(MemberState::Evicted { base }) = routes.layout.member(id).map(|member| member.state)
    else {
        return Ok(());
    };
    let unit = routes.unit(id);
    take_marks(routes, unit).await?;
    let mut unwanted = vec![Range { start: base, end: Offset::END }];
    let ends = routes.layout.extents.iter().skip(1).map(|next| next.start).chain([Offset::END]);
    for (extent, end) in
        routes.layout.extents.iter().zip(ends).filter(|(extent, _)| extent.start < base)
    {
        let range = extent.start..end.min(base);
        if extent.chains.iter().any(|chain| wants(chain, id)) {
            drop_differences(routes, unit, range).await?;
        } else {
            unwanted.push(range);
        }
    }
    unit.perform(UnitOp::Discard(unwanted)).await
}

/// A chain may forget a mark before the unit has rejoined it, which would bring the unit's entries
/// of that stream back. Those of a mark that it has forgotten already are differences.
async fn take_marks(routes: &Routes, unit: &UnitClient) -> Result<(), CallError> {
    let chains = routes.layout.shares().filter(|share| share.chain.lost.contains(&unit.id));
    let sources = BTreeSet::from_iter(chains.filter_map(|share| share.chain.units.last()));
    for source in sources {
        match unit.take_marks(routes.unit(*source)).await {
            // It has restarted in this epoch, and takes no trim until it has rejoined.
            Err(error) if error.is(&Refusal::InDoubt) => break,
            taken => taken?,
        }
    }
    Ok(())
}

/// An evicted unit is among a chain's own only while an operator recovers the chain from it.
fn wants(chain: &Chain, unit: UnitId) -> bool {
    chain.lost.contains(&unit) || chain.units.contains(&unit)
}

/// `range` is within one extent.
async fn drop_differences(
    routes: &Routes,
    unit: &UnitClient,
    mut range: Range<Offset>,
) -> Result<(), CallError> {
    let mut stride = PAGE as u64;
    while !range.is_empty() {
        let mut page = match unit.list(range.clone(), None).await {
            // What a damaged index hides cannot be compared, so it is copied afresh. How far it
            // reaches is unknown, so ever longer strides are dropped until a page can be listed.
            Err(error) if error.is(&Refusal::Corrupt) => {
                let end = Offset(range.start.0.saturating_add(stride)).min(range.end);
                unit.perform(UnitOp::Discard(vec![Range { start: range.start, end }])).await?;
                (range.start, stride) = (end, stride.saturating_mul(2));
                continue;
            }
            page => page?,
        };
        stride = PAGE as u64;
        if let Some(((first, _), (last, _))) = page.entries.first().zip(page.entries.last()) {
            let listed = *first..last.next();
            // A final copy of another chain's entry does no harm. Dropping each that a merge has
            // left would cost the unit's catalog a range for every stripe.
            let chains =
                Vec::from_iter(routes.shares().filter(|(it, _)| it.clip(&listed).is_some()));
            for (share, chain) in chains {
                let own = page.entries.iter().filter(|(offset, _)| share.contains(*offset));
                let own = BTreeMap::from_iter(own.copied());
                let Some((first, last)) = own.keys().next().zip(own.keys().next_back()) else {
                    continue;
                };
                let kept = final_among(chain, *first..last.next(), own).await?;
                page.entries.retain(|(offset, _)| !kept.contains_key(offset));
            }
        }
        if !page.entries.is_empty() {
            tracing::info!(unit = %unit.id, "dropping {} entries that its chain does not hold", page.entries.len());
            let ranges = page.entries.iter().map(|(offset, _)| *offset..offset.next()).collect();
            unit.perform(UnitOp::Discard(ranges)).await?;
        }
        range.start = page.end;
    }
    Ok(())
}

/// Those of `entries`, which are in `range`, that every unit of the chain holds. Any other could
/// yet be lost in a crash and become junk. A unit that is in doubt of one fails the call.
async fn final_among(
    chain: &ChainClient,
    range: Range<Offset>,
    mut entries: BTreeMap<Offset, Stamp>,
) -> Result<BTreeMap<Offset, Stamp>, CallError> {
    for unit in chain.units() {
        let theirs = match held(unit, range.clone()).await {
            Err(error) if error.is(&Refusal::Corrupt) => {
                let asks = Vec::from_iter(entries.keys().map(|at| verified(chain, unit, *at)));
                let found: Vec<_> = stream::iter(asks).buffered(IN_FLIGHT).try_collect().await?;
                found.into_iter().flatten().collect()
            }
            theirs => theirs?,
        };
        entries.retain(|offset, stamp| theirs.get(offset) == Some(stamp));
    }
    Ok(entries)
}

/// What a unit whose index is damaged holds at an offset. It fails if the whole chain has lost the
/// entry, since the evicted copy of that can be neither trusted nor dropped.
async fn verified(
    chain: &ChainClient,
    unit: &UnitClient,
    offset: Offset,
) -> Result<Option<(Offset, Stamp)>, CallError> {
    let stamp = match unit.verify(offset).await {
        Ok(Found::Entry((stamp, _))) => Some(stamp),
        Ok(Found::Unwritten | Found::Trimmed) => None,
        Err(error) if error.is(&Refusal::Corrupt) => chain.repair(offset).await?.map(|it| it.stamp),
        Err(error) => return Err(error),
    };
    Ok(stamp.map(|stamp| (offset, stamp)))
}
