//! Making an evicted unit safe to take back.

use std::ops::Range;

use milonga_transport::{CallError, Unit, View};
use milonga_wire::{Chain, MemberState, Offset, Refusal, UnitId, UnitOp};

use super::held;

/// Has an evicted unit drop each entry that its old chains lack or hold differently, and all that
/// it has of chains that no longer want it. What it missed is copied once it has rejoined.
pub(crate) async fn reconcile(view: &View, id: UnitId) -> Result<(), CallError> {
    let Some(MemberState::Evicted { base }) = view.layout.member(id).map(|member| member.state)
    else {
        return Ok(());
    };
    let unit = view.unit(id);
    let mut unwanted = vec![Range { start: base, end: Offset::END }];
    let ends = view.layout.extents.iter().skip(1).map(|next| next.start).chain([Offset::END]);
    for (extent, end) in
        view.layout.extents.iter().zip(ends).filter(|(extent, _)| extent.start < base)
    {
        let range = extent.start..end.min(base);
        if extent.chains.iter().any(|chain| wants(chain, id)) {
            drop_differences(view, unit, range).await?;
        } else {
            unwanted.push(range);
        }
    }
    unit.perform(UnitOp::Discard(unwanted)).await
}

/// An evicted unit is among a chain's own only while an operator recovers the chain from it.
fn wants(chain: &Chain, unit: UnitId) -> bool {
    chain.lost.contains(&unit) || chain.units.contains(&unit)
}

/// `range` is within one extent.
async fn drop_differences(
    view: &View,
    unit: &Unit,
    mut range: Range<Offset>,
) -> Result<(), CallError> {
    while !range.is_empty() {
        let mut page = match unit.list(range.clone(), None).await {
            // What a damaged index hides cannot be compared, so the rest is copied afresh.
            Err(error) if error.is(&Refusal::Corrupt) => {
                return unit.perform(UnitOp::Discard(vec![range])).await;
            }
            page => page?,
        };
        if let Some(((first, _), (last, _))) = page.entries.first().zip(page.entries.last()) {
            let listed = *first..last.next();
            let chains: Vec<_> =
                view.shares().filter(|(share, _)| wants(share.chain, unit.id)).collect();
            for (share, chain) in chains {
                let Some(part) = share.clip(&listed) else { continue };
                // Only what the last unit holds is final.
                let serving = held(chain.last(), part).await?;
                page.entries.retain(|(offset, stamp)| {
                    !share.contains(*offset) || serving.get(offset) != Some(stamp)
                });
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
