//! How large a layout may grow, and what gives way as it does.
//!
//! | Size | Then |
//! |---|---|
//! | Over [`FEW_EXTENTS`] | Small extents are merged into their neighbours. |
//! | Closed extents take a quarter of the limit | So are large ones. |
//! | Three quarters of the limit | The cluster is not healthy, and no extent is split. |
//! | Seven eighths | No extent is begun. The rest is for joining units, and for failovers. |

use milonga_protocol::wire::limits::{MAX_LAYOUT, MAX_WHY};
use milonga_protocol::wire::{Chain, Layout};

/// No entry is moved to make a layout smaller than this.
pub(super) const FEW_EXTENTS: usize = 8;
/// Of a unit's id in a chain.
const ID_BYTES: usize = 17;
/// The most that a member grows by when it is evicted.
const EVICTION_BYTES: usize = 10;

fn bytes(chains: &[Chain]) -> usize {
    let ids = |chain: &Chain| chain.units.len() + chain.joining.len() + chain.lost.len();
    chains.iter().map(|chain| 3 + ID_BYTES * ids(chain)).sum()
}

/// Whether it must shrink, whatever has to move for that.
pub(super) fn is_large(layout: &Layout) -> bool {
    let closed = layout.extents.iter().rev().skip(1);
    closed.map(|extent| bytes(&extent.chains)).sum::<usize>() > MAX_LAYOUT / 4
}

/// Whether a few more failures could leave it no room for the extents that appends need.
pub(crate) fn is_near_limit(layout: &Layout) -> bool {
    layout.encoded_len() > MAX_LAYOUT / 4 * 3
}

/// Whether it can take another extent of these chains.
pub(super) fn has_room_for(layout: &Layout, chains: &[Chain]) -> bool {
    layout.encoded_len() + bytes(chains) <= MAX_LAYOUT / 8 * 7
}

/// How many more joining units it can name.
pub(super) fn room_for_joiners(layout: &Layout) -> usize {
    let kept = 2 * MAX_WHY + EVICTION_BYTES * layout.members.len();
    MAX_LAYOUT.saturating_sub(layout.encoded_len() + kept) / ID_BYTES
}
