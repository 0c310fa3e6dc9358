//! Copying an extent's entries to the chains that its neighbour would have them on.

use std::collections::BTreeSet;

use futures_util::future::try_join_all;
use milonga_protocol::transport::{CallError, ChainClient, Failure, Routes, UnitClient};
use milonga_protocol::wire::{Refusal, Share, UnitOp, WriteMode};
use rangemap::RangeSet;

use super::throttle::Throttle;
use super::{run_all, settle_own};
use crate::Offsets;
use crate::bulk::{self, ReadAhead};
use crate::plan::receivers;

/// Does the layout's merge. Afterwards every unit of each new chain holds all of that chain's
/// entries, so their order in it does not matter.
pub(crate) async fn merge(routes: &Routes, throttle: &Throttle) -> Result<(), CallError> {
    let Some(merge) = routes.layout.merge else { return Ok(()) };
    let merged = Vec::from_iter(routes.layout.merged_shares());
    let whole = &merged[0].range;
    let sources = Vec::from_iter(routes.shares().filter(|(share, _)| share.range == *whole));
    try_join_all(sources.iter().map(|(share, chain)| chain.fill_holes(share, whole.clone())))
        .await?;

    let receivers = Vec::from_iter(receivers(&routes.layout, merge));
    let units = BTreeSet::from_iter(receivers.iter().map(|(_, unit)| *unit));
    let units = Vec::from_iter(units.into_iter().map(|unit| routes.unit(unit)));
    let Some((first, others)) = units.split_first() else { return Ok(()) };
    let cover =
        || run_all(units.iter().map(|it| it.perform(UnitOp::Cover(whole.clone()))).collect());
    // Entries come a chain at a time. Covered first, the gaps between them cost a unit nothing.
    run_all(units.iter().map(|unit| settle_own(routes, unit, whole)).collect()).await?;
    cover().await?;
    for (share, chain) in &sources {
        let lacking = receivers.iter().filter(|(index, unit)| {
            !share.chain.units.contains(unit) && share.may_meet(&merged[*index])
        });
        let lacking = lacking.map(|(index, unit)| (&merged[*index], routes.unit(*unit)));
        deal(routes, throttle, (share, chain), &Vec::from_iter(lacking)).await?;
    }

    // Marks come after entries, so that they explain every entry that was found trimmed. One unit
    // gathers them for the rest.
    let holders = BTreeSet::from_iter(sources.iter().flat_map(|(share, _)| &share.chain.units));
    for holder in holders.into_iter().filter(|holder| **holder != first.id) {
        take_marks_and_notes(first, routes.unit(*holder)).await?;
    }
    run_all(others.iter().map(|unit| take_marks_and_notes(unit, first)).collect()).await?;
    // This closes their segments. A copy that a crash took from an open one would pass for trimmed.
    cover().await?;
    tracing::info!("offsets {} are on their neighbours' chains", Offsets(whole.clone()));
    Ok(())
}

async fn take_marks_and_notes(unit: &UnitClient, source: &UnitClient) -> Result<(), CallError> {
    unit.take_marks(source).await?;
    unit.take_notes(source).await
}

/// Gives each target those of a chain's entries that are in its own share.
async fn deal(
    routes: &Routes,
    throttle: &Throttle,
    (share, chain): (&Share<'_>, &ChainClient),
    targets: &[(&Share<'_>, &UnitClient)],
) -> Result<(), CallError> {
    if targets.is_empty() {
        return Ok(());
    }
    let none = RangeSet::new();
    let read = |range| bulk::read(share, chain, range, &none);
    let mut pages = ReadAhead::new(share.range.clone(), &read);
    while let Some(page) = pages.next(throttle.pace()).await? {
        if !page.unreadable.is_empty() {
            return Err(chain.last().peer.error(Failure::Refused(Refusal::Corrupt)));
        }
        let mut stores = Vec::new();
        for (own, target) in targets {
            let batch = bulk::select(&page.batch, |stretch| own.within(stretch.offsets()));
            throttle.admit(target, &batch).await?;
            let writes = batch.writes(&share.range, routes.layout.parts);
            stores.extend(writes.into_iter().map(|write| target.store(WriteMode::Copy, write)));
        }
        run_all(stores).await?;
    }
    Ok(())
}
