//! Pages of offsets, which shards make and the router merges.

use milonga_protocol::wire::Offset;
use milonga_protocol::wire::limits::PAGE;

/// Makes `items` a page that is complete below `end` or less, and returns where it does end.
/// Of the items for one offset, the first is kept.
pub(crate) fn cut<T>(items: &mut Vec<T>, end: Offset, offset: impl Fn(&T) -> Offset) -> Offset {
    items.retain(|item| offset(item) < end);
    items.sort_by_key(&offset);
    items.dedup_by_key(|item| offset(item));
    let end = items.get(PAGE).map_or(end, offset);
    items.truncate(PAGE);
    end
}
