//! Ending a unit's doubt after a crash.

use milonga_transport::{CallError, Chain, Found, Unit, View};
use milonga_wire::{Offset, Refusal, UnitId, UnitOp, Wait, WriteMode};
use tokio::sync::OnceCell;

use super::run_all;

/// Gives a unit each entry that it lacks and its chain has. What no unit holds is unwritten, so
/// two units in doubt do not wait for each other.
///
/// A chain that the unit is only joining needs nothing: its copy compares every entry.
pub(crate) async fn resolve(view: &View, id: UnitId) -> Result<(), CallError> {
    let unit = view.unit(id);
    let unanswered = OnceCell::new();
    for (share, chain) in view.shares().filter(|(share, _)| share.chain.units.contains(&id)) {
        let Some(mut range) = share.clip(&(Offset(0)..view.layout.base)) else { continue };
        while !range.is_empty() {
            let gaps = unit.gaps(range.clone()).await?;
            let own = gaps.offsets.iter().filter(|offset| share.contains(**offset));
            run_all(own.map(|offset| restore(chain, unit, *offset, &unanswered)).collect()).await?;
            range.start = gaps.end;
        }
    }
    if let Some(offset) = unanswered.get() {
        tracing::warn!(unit = %id, "no mirror can say what offset {offset} held; what the unit lacks counts as torn");
    }
    unit.perform(UnitOp::Vouch { complete: !unanswered.initialized() }).await
}

/// Notes the offset in `unanswered` if no other unit can say what it holds.
async fn restore(
    chain: &Chain,
    unit: &Unit,
    offset: Offset,
    unanswered: &OnceCell<Offset>,
) -> Result<(), CallError> {
    let place = chain.units().iter().position(|other| other.id == unit.id).unwrap_or_default();
    let mut answered = false;
    for (index, other) in chain.units().iter().enumerate().filter(|(index, _)| *index != place) {
        match other.read(offset, Wait::NONE).await {
            // In order from the head, so that no unit has an entry before the one in front of it.
            Ok(Found::Entry(entry)) => {
                for earlier in &chain.units()[..=place] {
                    earlier.write(offset, WriteMode::Repair, &entry).await?;
                }
                return Ok(());
            }
            Ok(Found::Trimmed) if index > place => {
                return unit.perform(UnitOp::Cover(offset..offset.next())).await;
            }
            Ok(Found::Trimmed | Found::Unwritten) => answered = true,
            Err(error) if error.is(&Refusal::InDoubt) => answered = true,
            Err(error) if error.is(&Refusal::Corrupt) => {}
            Err(error) => return Err(error),
        }
    }
    if !answered {
        let _ = unanswered.set(offset);
    }
    Ok(())
}
