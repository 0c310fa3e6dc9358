//! Ending a unit's doubt after a restart, in which it may have lost its last writes, or been
//! replaced by an older copy of itself.

use std::collections::BTreeSet;

use futures_util::{StreamExt, TryStreamExt, stream};
use milonga_protocol::transport::{CallError, ChainClient, Found, Routes, UnitClient};
use milonga_protocol::wire::{Offset, Refusal, UnitId, UnitOp, Wait, WriteMode};

use super::{IN_FLIGHT, run_all};

/// What a chain says of an offset that one of its units lacks.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum ChainAnswer {
    /// No other unit can say.
    Unknown,
    Unwritten,
    /// No unit has the entry, and one has dropped it.
    Trimmed,
    /// The unit has been given the entry.
    Restored,
}

/// Gives a unit each entry and trim mark that it lacks and its chain has. What no unit holds is unwritten, so
/// two units in doubt do not wait for each other.
///
/// A chain that the unit is only joining needs nothing: its copy compares every entry.
pub(crate) async fn resolve(routes: &Routes, id: UnitId) -> Result<(), CallError> {
    let (unit, mut unknown) = (routes.unit(id), None);
    for (share, chain) in routes.shares().filter(|(share, _)| share.chain.units.contains(&id)) {
        let Some(mut range) = share.clip(&(Offset(0)..routes.layout.base)) else { continue };
        while !range.is_empty() {
            let mut gaps = unit.gaps(range.clone()).await?;
            gaps.offsets.retain(|offset| share.contains(*offset));
            let asks = Vec::from_iter(gaps.offsets.iter().map(|at| restore(chain, unit, *at)));
            let answers: Vec<_> = stream::iter(asks).buffered(IN_FLIGHT).try_collect().await?;
            let found = |wanted| {
                let all = gaps.offsets.iter().zip(&answers);
                Vec::from_iter(all.filter(|(_, answer)| **answer == wanted).map(|(at, _)| *at))
            };
            unknown = unknown.or(found(ChainAnswer::Unknown).first().copied());
            write_off(chain, unit, found(ChainAnswer::Trimmed)).await?;
            range.start = gaps.end;
        }
    }
    let chains = routes.layout.shares().filter(|share| share.chain.is_held_by(id));
    let mirrors = BTreeSet::from_iter(chains.flat_map(|share| &share.chain.units));
    for mirror in mirrors.into_iter().filter(|mirror| **mirror != id) {
        unit.take_marks(routes.unit(*mirror)).await?;
    }
    if let Some(offset) = unknown {
        tracing::warn!(unit = %id, "no mirror can say what offset {offset} held; what the unit lacks counts as torn");
    }
    unit.perform(UnitOp::EndDoubt { complete: unknown.is_none() }).await
}

async fn restore(
    chain: &ChainClient,
    unit: &UnitClient,
    offset: Offset,
) -> Result<ChainAnswer, CallError> {
    let place = chain.units().iter().position(|other| other.id == unit.id).unwrap_or_default();
    let mut answer = ChainAnswer::Unknown;
    for other in chain.units().iter().filter(|other| other.id != unit.id) {
        answer = answer.max(match other.read(offset, Wait::NONE).await {
            // In order from the head, so that no unit has an entry before the one in front of it.
            Ok(Found::Entry(entry)) => {
                for earlier in &chain.units()[..=place] {
                    earlier.write(offset, WriteMode::Repair, &entry).await?;
                }
                return Ok(ChainAnswer::Restored);
            }
            Ok(Found::Trimmed) => ChainAnswer::Trimmed,
            Ok(Found::Unwritten) => ChainAnswer::Unwritten,
            Err(error) if error.is(&Refusal::InDoubt) => ChainAnswer::Unwritten,
            Err(error) if error.is(&Refusal::Corrupt) => ChainAnswer::Unknown,
            Err(error) => return Err(error),
        });
    }
    Ok(answer)
}

/// Has a unit call trimmed what its chain has dropped. The marks go first: a trim may not have
/// reached the unit yet, and a reader that finds an entry gone must be able to learn why.
async fn write_off(
    chain: &ChainClient,
    unit: &UnitClient,
    offsets: Vec<Offset>,
) -> Result<(), CallError> {
    if offsets.is_empty() {
        return Ok(());
    }
    for other in chain.units().iter().filter(|other| other.id != unit.id) {
        unit.take_marks(other).await?;
    }
    run_all(offsets.iter().map(|at| unit.perform(UnitOp::Cover(*at..at.next()))).collect()).await
}
