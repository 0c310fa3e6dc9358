//! Reading an object from a process that hosts it.
//!
//! Only reads travel this way. Verdicts go through the log, so no outcome depends on a host.

mod connection;
mod protocol;
mod server;

use milonga_protocol::wire::Address;

pub(crate) use self::connection::Connections;
pub(crate) use self::protocol::Sighting;
use self::protocol::{Answer, Question};
pub use self::server::Server;
use crate::directory::{Directory, Stage};
use crate::handle::{Access, Site};
use crate::ids::Position;
use crate::{Error, Keys, Object, encoding, lock};

/// The part of a view that covers `keys`, as it is after this call began.
pub(crate) async fn fetch<O: Object>(
    site: &Site,
    keys: &Keys,
    since: Position,
) -> Result<(Sighting, O), Error> {
    let Answer { sighting, view } = ask(site, keys, since, true).await?;
    // A build must not read a newer value before it knows that it cannot put it back.
    if sighting.values_version > site.known_values_version()? {
        site.runtime.core().look_up(|_| ()).await?;
    }
    Ok((sighting, encoding::read(&view[..])?))
}

/// Whether `keys` have changed, as of after this call began.
pub(crate) async fn sight(site: &Site, keys: &Keys, since: Position) -> Result<Sighting, Error> {
    Ok(ask(site, keys, since, false).await?.sighting)
}

async fn ask(site: &Site, keys: &Keys, since: Position, wants_view: bool) -> Result<Answer, Error> {
    let Access::Remote(favourite) = &site.access else { return Err(site.not_hosted()) };
    let core = site.runtime.core();
    let question = Question { object: site.id, keys: keys.clone(), since, wants_view };
    let known = core.settled();
    let mut failures = Vec::new();
    let mut untried: Vec<Address> = lock(favourite).iter().cloned().collect();
    let mut has_looked_up = false;
    loop {
        while let Some(address) = untried.pop() {
            match core.connections.ask(core, &address, question.clone()).await {
                Ok(mut answer) => {
                    // The host checked the tail after we asked, so it has all that we knew of.
                    let frontier = &mut answer.sighting.frontier;
                    *frontier = known.max(*frontier);
                    core.settle(frontier.settled_end());
                    *lock(favourite) = Some(address);
                    return Ok(answer);
                }
                Err(cause) => failures.push((address, cause)),
            }
        }
        if std::mem::replace(&mut has_looked_up, true) {
            break;
        }
        let offers = |directory: &Directory| {
            let tenant = directory.tenant(site.id).filter(|tenant| tenant.stage == Stage::Live);
            tenant.map(|tenant| tenant.offers.clone())
        };
        untried = core.look_up(offers).await?.ok_or_else(|| Error::Deleted(site.name.clone()))?;
        untried.retain(|offer| failures.iter().all(|(failed, _)| failed != offer));
    }
    *lock(favourite) = None;
    let causes: Vec<_> =
        failures.iter().map(|(address, why)| format!("{address}: {why}")).collect();
    let cause = if causes.is_empty() { "there is none".into() } else { causes.join("; ") };
    Err(Error::NotOffered { name: site.name.clone(), cause })
}
