//! The ways to append: by one call for each entry or batch, through an ordered producer, and with
//! a follower that each entry has to reach.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Instant;

use futures_util::future::OptionFuture;
use milonga_client::{Client, Producer, Receipt, StreamId};
use milonga_local::Endpoint;
use tokio::sync::mpsc;

use super::laps::{LapCall, Laps};
use crate::load::{Caller, DueCall, on_own_thread};
use crate::{Error, Outcome, Result};

/// Appends one entry with each call. The first of each lap is also timed step by step.
pub(super) async fn append_each(
    client: Arc<Client>,
    mut caller: Caller,
    mut laps: Laps,
) -> Result<()> {
    while let Some(due) = caller.next().await {
        let call = laps.begin().await;
        let (streams, payload) = (laps.streams(call), laps.payload(call, 0));
        let appended = if call.is_first() {
            let timed = client.multiappend_timed(streams, payload).await;
            timed.map(|(offset, times)| (offset, Outcome::Appended(times)))
        } else {
            client.multiappend(streams, payload).await.map(|at| (at, Outcome::Acknowledged))
        };
        laps.end(call, appended.as_ref().ok().map(|(offset, _)| std::slice::from_ref(offset)));
        let outcome = appended.map_or_else(Outcome::failure, |(_, outcome)| outcome);
        caller.record(due, outcome).await;
    }
    Ok(())
}

/// Appends `batch` entries with each call. If one of them fails, all count as failed.
pub(super) async fn append_batches(
    client: Arc<Client>,
    mut caller: Caller,
    mut laps: Laps,
    batch: usize,
) -> Result<()> {
    while let Some(due) = caller.next().await {
        let call = laps.begin().await;
        let payloads = Vec::from_iter((0..batch).map(|place| laps.payload(call, place)));
        let appended = client.append_many(laps.streams(call), payloads).await;
        let offsets: Result<Vec<_>, _> = appended.into_iter().collect();
        laps.end(call, offsets.as_deref().ok());
        caller.record(due, offsets.map_or_else(Outcome::failure, |_| Outcome::Acknowledged)).await;
    }
    Ok(())
}

/// Keeps up to `in_flight` entries with a producer, and checks that their offsets rise. A producer
/// appends nothing after a failure, so one ends the run.
pub(super) async fn produce(
    mut producer: Producer,
    mut caller: Caller,
    mut laps: Laps,
    in_flight: usize,
) -> Result<()> {
    let failed = |error| Error::Spoiled(format!("a producer failed: {error}"));
    let mut sent = VecDeque::<(Receipt, DueCall, LapCall)>::new();
    let (mut due, mut is_over, mut last) = (None, false, None);
    loop {
        let has_room = !is_over && sent.len() < in_flight;
        let next = async {
            if due.is_none() {
                due = Some(caller.next().await?);
            }
            let call = laps.begin().await;
            due.take().map(|due| (due, call))
        };
        let oldest = OptionFuture::from(sent.front_mut().map(|(receipt, ..)| receipt));
        tokio::select! {
            biased;
            next = next, if has_room => match next {
                Some((due, call)) => {
                    let receipt = producer.send(laps.payload(call, 0)).await.map_err(failed)?;
                    sent.push_back((receipt, due, call));
                }
                None => is_over = true,
            },
            Some(appended) = oldest => {
                let (_, due, call) = sent.pop_front().expect("its receipt has ended");
                laps.end(call, appended.as_ref().ok().map(std::slice::from_ref));
                let offset = appended.map_err(failed)?;
                if last.replace(offset) >= Some(offset) {
                    let why = format!("a producer's entry at offset {offset} is out of order");
                    return Err(Error::Violation(why));
                }
                caller.record(due, Outcome::Acknowledged).await;
            }
            else => return Ok(()),
        }
    }
}

/// Appends one entry at a time to `stream`, and times each until another client, on a thread of its
/// own, has been given it.
pub(super) async fn append_followed(
    client: Arc<Client>,
    endpoint: Endpoint,
    stream: StreamId,
    mut caller: Caller,
    mut laps: Laps,
) -> Result<()> {
    let (deliver, mut delivered) = mpsc::unbounded_channel();
    let from = client.check().await?;
    let follower = on_own_thread::<Infallible>("follower", async move {
        let mut reader = endpoint.client().await?.read_stream(stream, Some(from));
        loop {
            let entry = reader.follow().await?;
            // The follower is dropped with whoever listens.
            let _ = deliver.send((Instant::now(), entry));
        }
    })?;
    while let Some(due) = caller.next().await {
        let call = laps.begin().await;
        let payload = laps.payload(call, 0);
        let offset = client.multiappend(&[stream], payload.clone()).await?;
        let Some((at, entry)) = delivered.recv().await else { match follower.await? {} };
        if (entry.offset, entry.payload) != (offset, payload) {
            let why = format!("a follower was not given the entry at offset {offset}");
            return Err(Error::Violation(why));
        }
        laps.end(call, Some(&[offset]));
        caller.acknowledged(due, at, 1, None);
    }
    Ok(())
}
