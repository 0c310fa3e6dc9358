//! Deciding about a unit that has lost entries and cannot say which.
//!
//! No gap leads to them, so only dropping the damaged part and copying it afresh is a cure.

use milonga_protocol::transport::{CallError, Routes};
use milonga_protocol::wire::UnitId;

use super::{scrub, status};

/// What a unit's damage has turned out to be.
pub(crate) enum Damage {
    /// It is gone.
    Repaired,
    /// The unit's chains have an intact copy of all that it holds.
    Replaceable,
    /// Some entry has no intact copy elsewhere.
    Irreplaceable,
}

/// Scrubs the unit's chains, since what it drops may be the only good copy of a mirror's entry.
pub(crate) async fn assess(routes: &Routes, id: UnitId) -> Result<Damage, CallError> {
    if !status(routes.unit(id)).await?.damaged {
        return Ok(Damage::Repaired);
    }
    let log = scrub::extent_of_log(routes).await?;
    for (share, chain) in routes.shares().filter(|(share, _)| share.chain.units.contains(&id)) {
        if scrub::entries::scrub_share(&share, chain, &log).await?.unrepaired > 0 {
            return Ok(Damage::Irreplaceable);
        }
        // The scrub has loaded every index, so a mirror now knows of any such damage of its own.
        for mirror in chain.units().iter().filter(|unit| unit.id != id) {
            if status(mirror).await?.damaged {
                return Ok(Damage::Irreplaceable);
            }
        }
    }
    Ok(Damage::Replaceable)
}
