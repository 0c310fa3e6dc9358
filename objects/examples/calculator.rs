//! A calculator whose eight workers are killed at random, and whose results are exact.
//!
//! Each variable is a group, so its steps run in order. A step is acknowledged in the transaction
//! that stores its result, so it counts once however often it is delivered.

mod common;

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::try_join_all;
use milonga_objects::{Delivery, Envelope, Map, Queue, QueueError, Runtime};
use serde::{Deserialize, Serialize};

use self::common::{Failure, ended, process};

const STEPS: &str = "example/steps";
const VARIABLES: &str = "example/variables";

#[derive(Clone, Copy, Serialize, Deserialize)]
enum Step {
    Set(i64),
    Subtract(i64),
    Multiply(i64),
}

impl Step {
    fn after(self, value: i64) -> i64 {
        match self {
            Self::Set(number) => number,
            Self::Subtract(number) => value.wrapping_sub(number),
            Self::Multiply(number) => value.wrapping_mul(number),
        }
    }
}

async fn handle(variables: &Map<String, i64>, delivery: Delivery<Step>) -> Result<(), QueueError> {
    let (step, name) = (delivery.body()?, delivery.group().unwrap_or_default());
    let handled = variables.handle().runtime().transact(async |tx| {
        let value = variables.get_in(tx, name).await?.unwrap_or(0);
        variables.put_in(tx, name, &step.after(value))?;
        delivery.ack_in(tx).await
    });
    match handled.await {
        Err(QueueError::Lost(_)) => Ok(()),
        handled => handled,
    }
}

/// Works until it is killed, and says whether it was.
async fn work(runtime: Runtime) -> Result<bool, Failure> {
    let worker = runtime.open::<Queue<Step>>(STEPS).await?.worker(Duration::from_millis(300))?;
    let variables = runtime.open(VARIABLES).await?;
    while let Some(delivery) = worker.claim_until_drained().await? {
        let handling = handle(&variables, delivery);
        if fastrand::u8(..8) > 0 {
            handling.await?;
        } else {
            let _ = tokio::time::timeout(Duration::from_millis(fastrand::u64(..4)), handling).await;
            return Ok(true);
        }
    }
    Ok(false)
}

pub(crate) async fn run(servers: &str) -> Result<(), Failure> {
    let runtime = Runtime::connect(servers).await?;
    let queue: Queue<Step> = runtime.open(STEPS).await?;
    let mut settings = queue.settings().await?;
    settings.attempts = u32::MAX;
    queue.configure(settings).await?;

    let (mut pusher, mut pushes, mut expected) = (queue.ordered()?, Vec::new(), BTreeMap::new());
    for round in 0..16 {
        for name in ["u", "v", "w", "x", "y", "z"] {
            let step = match round {
                0 => Step::Set(3),
                _ if round % 2 == 1 => Step::Subtract(fastrand::i64(1..10)),
                _ => Step::Multiply(fastrand::i64(2..5)),
            };
            pushes.push(pusher.push(Envelope::group(name), &step));
            let value = expected.entry(name.to_owned()).or_insert(0);
            *value = step.after(*value);
        }
    }
    try_join_all(pushes).await?;

    let restart_until_done = async || {
        let mut kills = 0;
        while ended(process(servers, work)).await? {
            kills += 1;
        }
        Ok::<u32, Failure>(kills)
    };
    let kills: u32 = try_join_all((0..8).map(|_| restart_until_done())).await?.into_iter().sum();

    let results = runtime.open::<Map<String, i64>>(VARIABLES).await?.range(..).await?;
    assert_eq!(results, Vec::from_iter(expected));
    println!("after {kills} kills: {results:?}");
    runtime.delete(STEPS).await?;
    runtime.delete(VARIABLES).await?;
    runtime.close().await;
    Ok(())
}

#[tokio::main]
async fn main() -> Result<(), Failure> {
    run(&common::servers()).await
}
