//! Making the units of a chain agree, while clients go on.
//!
//! Each procedure works in one epoch, and fails when that ends. All but the scrub work below the
//! base, where no append can arrive. All are safe to repeat and to abandon.

pub(crate) mod copy;
pub(crate) mod doubt;
pub(crate) mod reconcile;
pub(crate) mod scrub;

use std::collections::BTreeMap;
use std::iter;
use std::ops::Range;

use futures_util::{StreamExt, TryStreamExt, stream};
use milonga_transport::{CallError, Chain, Unit, View};
use milonga_wire::limits::PAGE;
use milonga_wire::{Offset, Refusal, Share, Stamp};

/// Small calls that are made at once.
const IN_FLIGHT: usize = 128;

/// Runs `calls`, many at a time, until one fails.
async fn run_all<F>(calls: Vec<F>) -> Result<(), CallError>
where
    F: Future<Output = Result<(), CallError>>,
{
    stream::iter(calls).buffer_unordered(IN_FLIGHT).try_collect().await
}

/// Settles every hole below the base, so that no reader has to.
pub(crate) async fn fill_holes(view: &View) -> Result<(), CallError> {
    let mut result = Ok(());
    for (share, chain) in view.shares() {
        result = result.and(chain.fill_holes(&share, Offset(0)..view.layout.base).await.map(drop));
    }
    result
}

/// All that a unit holds in `range`, which should be about a page.
async fn held(unit: &Unit, mut range: Range<Offset>) -> Result<BTreeMap<Offset, Stamp>, CallError> {
    let mut entries = BTreeMap::new();
    while !range.is_empty() {
        let page = unit.list(range.clone(), None).await?;
        entries.extend(page.entries);
        range.start = page.end;
    }
    Ok(entries)
}

/// Takes a page off the start of `range`, and returns the offsets there that the chain may hold:
/// those that a unit lists, or else, if every index is damaged, all of them.
async fn next_page(
    share: &Share<'_>,
    chain: &Chain,
    range: &mut Range<Offset>,
) -> Result<Vec<Offset>, CallError> {
    for unit in chain.units().iter().rev() {
        match unit.list(range.clone(), None).await {
            Ok(page) => {
                range.start = page.end;
                let offsets = page.entries.into_iter().map(|(offset, _)| offset);
                return Ok(offsets.filter(|offset| share.contains(*offset)).collect());
            }
            Err(error) if error.is(&Refusal::Corrupt) => {}
            Err(error) => return Err(error),
        }
    }
    let all =
        iter::successors(share.first_from(range.start), |offset| share.first_from(offset.next()));
    let offsets: Vec<_> = all.take_while(|offset| *offset < range.end).take(PAGE).collect();
    range.start = offsets.last().map_or(range.end, |last| last.next());
    Ok(offsets)
}
