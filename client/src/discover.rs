//! Finding a cluster's layout, and not that of an earlier cluster of the same name.
//!
//! A sequencer's layout comes from the store, which says what the cluster is now. A node's comes
//! from a drive, which may be left over. So with no sequencer a layout is believed only if all the
//! drives that it has in use are serving, and have not restarted since a controller last saw them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::try_join3;
use futures_util::stream::FuturesUnordered;
use milonga_protocol::transport::{CallError, Dialer, Failure};
use milonga_protocol::wire::handshake::HandshakeError;
use milonga_protocol::wire::{
    Address, Doubt, Epoch, Layout, MemberState, Refusal, Status, StoreFault,
};
use tokio::time::{Instant, sleep, timeout_at};

use crate::{Config, Error};

/// How long a server that is starting has to get its layout.
const FIRST_WAIT: Duration = Duration::from_secs(3);
/// How long the other servers have to contradict the first layout.
const SECOND_OPINION: Duration = Duration::from_secs(1);
/// The pause before a layout that nobody has confirmed is asked about again.
const RETRY: Duration = Duration::from_millis(50);

/// The answer of a server that has a layout.
struct LayoutOffer {
    layout: Arc<Layout>,
    status: Status,
    /// Whether it is a sequencer whose store has come to hold another cluster of its name.
    is_replaced: bool,
}

type LayoutOffers = BTreeMap<Address, LayoutOffer>;

pub(crate) async fn discover(
    config: &Config,
    dialer: &Dialer,
    seeds: &BTreeSet<Address>,
) -> Result<Arc<Layout>, Error> {
    if seeds.is_empty() {
        return Err(Error::InvalidAddress("no server was named; write HOST:PORT".into()));
    }
    let deadline = Instant::now() + config.timeout;
    loop {
        let began = Instant::now();
        let offers = survey(config, dialer, seeds).await?;
        if let Some(layout) = choose(seeds, &offers)? {
            return Ok(layout);
        }
        if Instant::now() + began.elapsed() + RETRY >= deadline {
            let servers = Vec::from_iter(offers.keys().map(Address::as_str)).join(", ");
            return Err(Error::Unavailable(format!(
                "no sequencer answers, to confirm that the drives of {servers} are not left from an \
                 earlier cluster of this name; start one"
            )));
        }
        sleep(RETRY).await;
    }
}

async fn ask(
    dialer: Dialer,
    server: Address,
    wait: Duration,
) -> (Address, Result<Option<LayoutOffer>, CallError>) {
    let peer = dialer.peer(server.clone());
    let answers =
        try_join3(peer.layout(Epoch(0), wait.into()), peer.status(), peer.reports()).await;
    let offer = answers.map(|(layout, status, reports)| {
        let own = reports.iter().find(|report| report.controller == server);
        let is_replaced = own.is_some_and(|it| it.store.fault == Some(StoreFault::OtherCluster));
        Some(LayoutOffer { layout: layout?, status, is_replaced })
    });
    (server, offer)
}

/// Asks the seeds, and the servers that nodes name, until no more can matter. Fails with no offer.
async fn survey(
    config: &Config,
    dialer: &Dialer,
    seeds: &BTreeSet<Address>,
) -> Result<LayoutOffers, Error> {
    let wait = FIRST_WAIT.min(config.timeout);
    let mut answers = FuturesUnordered::from_iter(
        seeds.iter().map(|seed| ask(dialer.clone(), seed.clone(), wait)),
    );
    let (mut asked, mut unheard) = (seeds.clone(), seeds.clone());
    let (mut causes, mut kind) = (Vec::new(), Error::Unavailable as fn(String) -> Error);
    let (mut offers, mut deadline) = (LayoutOffers::new(), None);
    while let Some((server, answer)) = match deadline {
        Some(deadline) => timeout_at(deadline, answers.next()).await.unwrap_or(None),
        None => answers.next().await,
    } {
        unheard.remove(&server);
        match answer {
            Ok(Some(offer)) => {
                deadline.get_or_insert(Instant::now() + SECOND_OPINION.min(config.timeout / 4));
                if offer.status.sequencer.is_none() {
                    let dialer = Dialer { cluster: Some(offer.layout.cluster), ..dialer.clone() };
                    let named =
                        offer.layout.servers().into_iter().filter(|it| asked.insert((*it).clone()));
                    answers.extend(named.map(|it| ask(dialer.clone(), it.clone(), wait)));
                }
                offers.insert(server, offer);
            }
            Ok(None) => causes.push(format!(
                "{server}: it has no layout yet; run `milonga cluster init` and start a sequencer"
            )),
            Err(error) => {
                kind = match error.failure {
                    Failure::Tls(_) | Failure::Handshake(HandshakeError::Tls) => Error::Tls,
                    Failure::Handshake(_) => Error::Incompatible,
                    Failure::Refused(Refusal::Forbidden) => Error::Denied,
                    _ => kind,
                };
                causes.push(error.to_string());
            }
        }
        // A seed that the layout does not name may be of the cluster that has replaced it.
        let settles_it = |LayoutOffer { layout, status, .. }: &LayoutOffer| {
            status.sequencer.is_some()
                && offers.values().all(|other| other.layout.origin == layout.origin)
                && unheard.iter().all(|seed| layout.servers().contains(seed))
        };
        if offers.values().any(settles_it) {
            break;
        }
    }
    causes.sort();
    if offers.is_empty() { Err(kind(causes.join("; "))) } else { Ok(offers) }
}

/// The layout to go by, or none if nobody has confirmed one.
fn choose(seeds: &BTreeSet<Address>, offers: &LayoutOffers) -> Result<Option<Arc<Layout>>, Error> {
    let sequencers = || offers.iter().filter(|(_, offer)| offer.status.sequencer.is_some());
    if let Some((sequencer, _)) = sequencers().find(|(_, offer)| offer.is_replaced) {
        return Err(Error::Incompatible(format!("{sequencer}: {}", StoreFault::OtherCluster)));
    }
    // The sequencers that the caller named outweigh a drive that is left over.
    let mut trusted = Vec::from_iter(sequencers().filter(|(server, _)| seeds.contains(server)));
    if trusted.is_empty() {
        trusted.extend(offers);
    }
    let Some(&(source, LayoutOffer { layout: first, .. })) = trusted.first() else {
        return Ok(None);
    };
    if let Some((other, _)) = trusted.iter().find(|(_, it)| it.layout.origin != first.origin) {
        return Err(Error::Incompatible(format!(
            "{source} and {other} serve two clusters of one name; stop the one that is of the \
             earlier cluster"
        )));
    }
    let layouts = offers.values().map(|it| &it.layout).filter(|it| it.origin == first.origin);
    let layout = layouts.max_by_key(|layout| layout.epoch).unwrap_or(first);

    let mut in_use = layout.members.iter().filter(|member| member.state == MemberState::Current);
    let is_whole = in_use.all(|member| {
        let unit = offers.get(&member.node).and_then(|offer| offer.status.unit(member.id));
        unit.is_some_and(|unit| unit.doubt != Doubt::Everywhere)
    });
    let servers = layout.servers();
    let fits_seeds = seeds.iter().all(|seed| offers.contains_key(seed) || servers.contains(seed));
    let is_confirmed = sequencers().next().is_some() || (is_whole && fits_seeds);
    Ok(is_confirmed.then(|| layout.clone()))
}
