//! A client's use of the namespace: sessions that stand for election by an ephemeral node.

use std::time::Duration;

use fastrand::Rng;
use futures_util::future::join;
use milonga_objects::Namespace;
use milonga_objects::lease::Lapse;
use milonga_objects::namespace::{Error, Lifetime, Mode, Nodes, Refusal, Session};
use milonga_runtime::Runtime;

use super::bug::{Bug, expire_all};
use super::client::{Scene, draw_hold, draw_ttl};
use super::history::Kind;
use crate::cluster::SUSPICION;
use crate::objects::clients::repeat;

const LEADER: &str = "/leader";

pub(super) async fn open(runtime: &Runtime) -> Result<Namespace, milonga_runtime::Error> {
    runtime.open("namespace").await
}

/// Leads when it can, and watches who does, until it is dropped.
pub(super) async fn work(scene: &Scene, namespace: &Namespace, mut rng: Rng) {
    let lead = async |rng: &mut Rng| {
        let session = namespace.session(draw_ttl(rng)).await?;
        let mut ended = Box::pin(session.ended());
        tokio::select! {
            biased;
            ended = &mut ended => return ended,
            elected = stand(&session) => elected?,
        }
        let id = session.id().0;
        let hold = scene.grant(Kind::Session, vec![(0, true)], Some(id), None);
        let lapsed = async { ended.await.map_or(Lapse::Unconfirmed, |()| Lapse::Ended) };
        // A session tells no deadline. It promises only to fail as unconfirmed before it can end.
        if hold.keep(draw_hold(rng), || Some(Duration::ZERO), lapsed).await == Some(Lapse::Ended) {
            hold.was_not_warned();
        }
        // One that is dropped is left to expire.
        if rng.u8(..4) > 0 { session.close().await } else { Ok(()) }
    };
    let watch = async |_: &mut Rng| {
        let asked = scene.now();
        let owner = namespace.stat(LEADER).await?.and_then(|stat| stat.owner);
        scene.witness(Kind::Session, asked, owner.map(|id| id.0).as_slice());
        if scene.has(Bug::ObserverHurries) {
            expire_all(namespace.handle()).await?;
        }
        Ok::<_, Error>(())
    };
    join(repeat(rng.fork(), SUSPICION / 4, lead), repeat(rng.fork(), SUSPICION / 2, watch)).await;
}

/// Ends once a new session has led.
pub(super) async fn take_over(runtime: &Runtime) -> Result<(), Error> {
    let session = open(runtime).await?.session(SUSPICION * 4).await?;
    stand(&session).await?;
    session.close().await
}

/// Ends once the session owns the leader's node.
async fn stand(session: &Session) -> Result<(), Error> {
    loop {
        session.wait_for(|nodes: &Nodes| nodes.get(LEADER).err().map(drop)).await?;
        match session.create(LEADER, "", Mode::new(Lifetime::Ephemeral)).await {
            Err(Error::Refused { why: Refusal::NodeExists, .. }) => {}
            created => return created.map(drop),
        }
    }
}
