//! A client's use of the queue.

use std::time::Duration;

use fastrand::Rng;
use futures_util::future::join3;
use milonga_objects::{Delivery, Envelope, Queue, QueueError, QueueSettings};
use milonga_runtime::{Error, Runtime};

use super::bug::{Bug, expire_all};
use super::client::{Scene, draw_hold, draw_ttl, left};
use super::history::{GROUPS, Kind, Milestone};
use crate::cluster::{SUSPICION, TICK};
use crate::objects::clients::repeat;

/// A group, and a number within it.
type Message = (usize, u32);

/// A message stays in its group however often it fails.
pub(super) async fn found(runtime: &Runtime) -> Result<(), QueueError> {
    let mut settings = QueueSettings::default();
    (settings.attempts, settings.backoff, settings.longest_backoff) = (u32::MAX, TICK, SUSPICION);
    open(runtime).await?.configure(settings).await
}

pub(super) async fn open(runtime: &Runtime) -> Result<Queue<Message>, Error> {
    runtime.open("queue").await
}

/// Pushes messages and works on them, until it is dropped.
pub(super) async fn work(scene: &Scene, queue: &Queue<Message>, mut rng: Rng) {
    let worker = queue.worker(draw_ttl(&mut rng)).expect("the time to live is valid");
    let work = async |rng: &mut Rng| {
        let (delivery, time) = (worker.claim().await?, draw_hold(rng));
        let message = run(scene, &delivery, time).await?;
        match rng.u8(..8) {
            0 => delivery.fail("by chance").await,
            1 => delivery.put_back().await,
            2..5 => {
                queue.handle().runtime().transact(async |tx| delivery.ack_in(tx).await).await?;
                acknowledged(scene, message);
                Ok(())
            }
            _ => delivery.ack().await.inspect(|()| acknowledged(scene, message)),
        }
    };
    let watch = async |_: &mut Rng| match scene.has(Bug::ObserverHurries) {
        true => expire_all(queue.handle()).await,
        false => Ok(()),
    };
    join3(
        repeat(rng.fork(), SUSPICION * 2, async |rng| push(scene, queue, rng).await),
        repeat(rng.fork(), TICK * 4, work),
        repeat(rng.fork(), SUSPICION, watch),
    )
    .await;
}

/// Ends once every message is done.
pub(super) async fn drain(scene: &Scene, runtime: &Runtime) -> Result<(), QueueError> {
    let worker = open(runtime).await?.worker(SUSPICION * 4)?;
    while let Some(delivery) = worker.claim_until_drained().await? {
        let message = run(scene, &delivery, TICK).await?;
        delivery.ack().await?;
        acknowledged(scene, message);
    }
    Ok(())
}

/// Any client may push a group's next message, and again if it cannot tell: the key makes it one.
async fn push(scene: &Scene, queue: &Queue<Message>, rng: &mut Rng) -> Result<(), QueueError> {
    let group = rng.usize(..GROUPS);
    let number = scene.history().groups[group].pushed;
    let (name, key) = (group.to_string(), format!("{group}/{number}"));
    let envelope =
        if scene.has(Bug::GroupDropped) { Envelope::default() } else { Envelope::group(&name) };
    queue.push(envelope.key(&key), &(group, number)).await?;
    let pushed = &mut scene.history().groups[group].pushed;
    *pushed = (number + 1).max(*pushed);
    Ok(())
}

/// A message whose claim lapses is answered all the same, which must do no harm.
async fn run(
    scene: &Scene,
    delivery: &Delivery<Message>,
    time: Duration,
) -> Result<Message, Error> {
    let (group, number) = delivery.body()?;
    {
        let its = &mut scene.history().groups[group];
        its.deliveries.push((number, its.acknowledged));
    }
    if delivery.attempt() > 1 {
        scene.history().note(Milestone::Redelivery);
    }
    let hold = scene.grant(Kind::Claim, vec![(group, true)], None, None);
    hold.keep(time, || left(delivery.deadline()), delivery.lapsed()).await;
    Ok((group, number))
}

fn acknowledged(scene: &Scene, (group, number): Message) {
    let acknowledged = &mut scene.history().groups[group].acknowledged;
    *acknowledged = (number + 1).max(*acknowledged);
}
