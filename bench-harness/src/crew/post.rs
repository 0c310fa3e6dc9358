//! A generator's side of a run.

use std::convert::Infallible;
use std::future::{pending, ready};
use std::pin::pin;

use futures_util::FutureExt;
use futures_util::future::{join, maybe_done};
use milonga_local::{Doing, Endpoint};
use nix::sys::signal::{Signal, raise};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncBufReadExt, BufReader, stdin, stdout};
use tokio::sync::mpsc;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::protocol::{self, Assignment, News, Order, VERSION};
use super::{Job, Seat};
use crate::load::{Generator, Lane, Tally};
use crate::workload::objects::{ledger, lock, queue, register, reopen, tx, znodes};
use crate::workload::{append, read, sequencer};
use crate::{Error, Result, Timing};

/// Is one generator of the run that holds this process's standard input and output.
pub async fn generate() -> Result<()> {
    let mut orders = Orders::listen();
    let Assignment { version, job, endpoint, timing, seat } = orders.next().await?;
    if version != VERSION {
        return Err(Error::Settings(format!("this generator speaks {VERSION}, not {version}")));
    }
    let post = Post { endpoint, seat, timing, orders, tally: Tally::default() };
    match &*job {
        append::Appends::NAME => post.take::<append::Appends>().await,
        read::Reads::NAME => post.take::<read::Reads>().await,
        sequencer::Pipeline::NAME => post.take::<sequencer::Pipeline>().await,
        register::Accesses::NAME => post.take::<register::Accesses>().await,
        reopen::Reopenings::NAME => post.take::<reopen::Reopenings>().await,
        ledger::Adds::NAME => post.take::<ledger::Adds>().await,
        lock::Acquires::NAME => post.take::<lock::Acquires>().await,
        queue::Messages::NAME => post.take::<queue::Messages>().await,
        znodes::Edits::NAME => post.take::<znodes::Edits>().await,
        tx::Optimistic::NAME => post.take::<tx::Optimistic>().await,
        tx::Locking::NAME => post.take::<tx::Locking>().await,
        _ => Err(Error::Settings(format!("this generator has no job called {job:?}"))),
    }
}

/// What a [`Job`] works with.
pub(crate) struct Post {
    pub(crate) endpoint: Endpoint,
    pub(crate) seat: Seat,
    timing: Timing,
    orders: Orders,
    tally: Tally,
}

impl Post {
    async fn take<J: Job>(mut self) -> Result<()> {
        let worked = async { self.orders.next::<J>().await?.work(&mut self).await };
        let news = match worked.await {
            Ok(evidence) => News::Done(Box::new(self.tally), evidence),
            Err(Error::Interrupted) => News::Stopped,
            Err(error) => News::Failed(error.to_string()),
        };
        // If nobody listens, the run has been killed and there is nobody to complain to.
        let _ = say(&news).await;
        Ok(())
    }

    /// Tells every generator something of each client here, and gives the same of all clients.
    pub(crate) async fn exchange(&mut self, offers: Vec<String>) -> Result<Vec<String>> {
        say(&News::<()>::Offer(offers)).await?;
        match self.orders.next().await? {
            Order::Offers(all) => Ok(all),
            other => Err(out_of_turn(&other)),
        }
    }

    /// Runs `drive` for each client here, through the warm-up and the measured interval.
    pub(crate) async fn serve<F: Future<Output = Result<()>> + Send + 'static>(
        &mut self,
        drive: impl Fn(Lane) -> F,
    ) -> Result<()> {
        self.serve_once_warm(drive, ready(())).await
    }

    /// The same, with a warm-up that also waits for `warmed`.
    pub(crate) async fn serve_once_warm<F: Future<Output = Result<()>> + Send + 'static>(
        &mut self,
        drive: impl Fn(Lane) -> F,
        warmed: impl Future<Output = ()>,
    ) -> Result<()> {
        let Self { seat, timing, orders, .. } = self;
        let (clients, stop) = (seat.clients.clone(), orders.ended.clone());
        let mut generator =
            Generator::connect_some(&seat.load, clients, timing.duration, &stop, drive).await?;
        generator.during(orders.answer(News::Ready, Order::WarmUp)).await??;

        let mut warmed = pin!(maybe_done(warmed));
        if !timing.warmup.is_zero() || (&mut warmed).now_or_never().is_none() {
            generator.warm_up();
            generator.during(join(sleep(timing.warmup), warmed)).await?;
        }
        generator.during(orders.answer(News::Warm, Order::Measure)).await??;

        generator.measure();
        generator.during(sleep(seat.dies_after.unwrap_or(timing.duration))).await?;
        if seat.dies_after.is_some() {
            raise(Signal::SIGKILL).doing("kill this generator")?;
        }
        generator.drain().await?;
        generator.during(orders.answer(News::Drained, Order::Finish)).await??;
        self.tally = generator.tally().await?;
        Ok(())
    }
}

/// The lines of standard input, whose end is noticed even while none is awaited.
struct Orders {
    lines: mpsc::Receiver<String>,
    ended: CancellationToken,
}

impl Orders {
    fn listen() -> Self {
        let ((sender, lines), ended) = (mpsc::channel(2), CancellationToken::new());
        let end = ended.clone().drop_guard();
        tokio::spawn(async move {
            let (_end, mut input) = (end, BufReader::new(stdin()).lines());
            while let Ok(Some(line)) = input.next_line().await
                && sender.send(line).await.is_ok()
            {}
        });
        Self { lines, ended }
    }

    async fn next<T: DeserializeOwned>(&mut self) -> Result<T> {
        let line = self.lines.recv().await.ok_or(Error::Interrupted)?;
        let unreadable = |why| Error::Settings(format!("a generator cannot read its order: {why}"));
        serde_json::from_str(&line).map_err(unreadable)
    }

    /// Gives news, and waits for the order that follows it. A run that is gone gives none, and
    /// the caller then stops on `ended`, which lets the calls in flight finish.
    async fn answer(&mut self, news: News<()>, expected: Order) -> Result<()> {
        let _ = say(&news).await;
        match self.next().await {
            Ok(order) if order == expected => Ok(()),
            Ok(order) => Err(out_of_turn(&order)),
            Err(Error::Interrupted) => match pending::<Infallible>().await {},
            Err(error) => Err(error),
        }
    }
}

async fn say(news: &News<impl Serialize>) -> Result<()> {
    Ok(protocol::send(&mut stdout(), news).await.doing("report to the run")?)
}

fn out_of_turn(order: &Order) -> Error {
    Error::Settings(format!("a generator got {order:?} out of turn"))
}
