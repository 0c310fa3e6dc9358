//! Settling the offsets whose loss an operator has accepted: all at once, which filling would take
//! days over.

use std::collections::BTreeSet;

use milonga_protocol::transport::{CallError, Routes};
use milonga_protocol::wire::{UnitOp, WriteOff};

use super::doubt;

/// Has each unit that adopted a range call trimmed whatever it lacks there.
pub(crate) async fn write_off(routes: &Routes) -> Result<(), CallError> {
    let write_offs = &routes.layout.write_offs;
    for WriteOff { unit, offsets } in write_offs {
        // The cover takes in every offset of the range, so the unit's sound chains are settled first.
        for (share, chain) in routes
            .shares()
            .filter(|(share, _)| share.chain.units.contains(unit) && share.chain.units.len() > 1)
        {
            chain.fill_holes(&share, offsets.clone()).await?;
        }
        routes.unit(*unit).perform(UnitOp::Cover(offsets.clone())).await?;
    }
    for unit in BTreeSet::from_iter(write_offs.iter().map(|it| it.unit)) {
        doubt::resolve(routes, unit).await?;
    }
    Ok(())
}
