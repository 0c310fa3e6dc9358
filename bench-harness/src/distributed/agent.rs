//! A generator's side of a run.

use std::convert::Infallible;
use std::future::{pending, ready};
use std::pin::pin;

use futures_util::FutureExt;
use futures_util::future::{LocalBoxFuture, join, maybe_done};
use milonga_local::{Doing, Endpoint};
use nix::sys::signal::{Signal, raise};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, stdin, stdout};
use tokio::sync::mpsc;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::Seat;
use super::protocol::{self, Assignment, News, Order, VERSION};
use crate::load::{Generator, Lane, Tally, Task};
use crate::{Error, Result, Timing};

/// The part of a workload that runs in a generator.
pub(crate) trait Job: Serialize + DeserializeOwned {
    const NAME: &str;
    /// What the workload needs to check the run.
    type Output: Serialize + DeserializeOwned;

    /// Calls [`Agent::serve`] once.
    async fn work(self, agent: &mut Agent) -> Result<Self::Output>;
}

/// A type of job, for a generator to find by its name.
pub(crate) struct JobKind {
    name: &'static str,
    /// Takes the job from the agent's input, and gives the JSON of its output.
    work: fn(&mut Agent) -> LocalBoxFuture<'_, Result<String>>,
}

impl JobKind {
    pub(crate) const fn of<J: Job>() -> Self {
        Self {
            name: J::NAME,
            work: |agent| {
                Box::pin(async {
                    let job: J = agent.input.next().await?;
                    Ok(protocol::line(&job.work(agent).await?))
                })
            },
        }
    }
}

/// Is one generator of the run that holds this process's standard input and output.
pub(crate) async fn generate(kinds: &[&[JobKind]]) -> Result<()> {
    let mut input = Orders::listen();
    let Assignment { version, job, endpoint, timing, seat } = input.next().await?;
    if version != VERSION {
        return Err(Error::Settings(format!("this generator speaks {VERSION}, not {version}")));
    }
    let Some(kind) = kinds.iter().copied().flatten().find(|kind| kind.name == job) else {
        return Err(Error::Settings(format!("this generator has no job called {job:?}")));
    };
    let mut agent = Agent { endpoint, seat, timing, input, tally: Tally::default() };
    let ended = (kind.work)(&mut agent).await;
    let last = match ended {
        Ok(output) => News::Done(Box::new(agent.tally), output),
        Err(Error::Interrupted) => News::Stopped,
        Err(error) => News::Failed(error.to_string()),
    };
    // If nobody listens, the run has been killed and there is nobody to complain to.
    let _ = say(&last).await;
    Ok(())
}

/// What a [`Job`] works with.
pub(crate) struct Agent {
    pub(crate) endpoint: Endpoint,
    pub(crate) seat: Seat,
    timing: Timing,
    input: Orders,
    tally: Tally,
}

impl Agent {
    /// Tells every generator something of each client here, and gives the same of all clients.
    pub(crate) async fn exchange(&mut self, offers: Vec<String>) -> Result<Vec<String>> {
        say(&News::Offer(offers)).await?;
        match self.input.next().await? {
            Order::Offers(all) => Ok(all),
            other => Err(out_of_turn(&other)),
        }
    }

    /// Runs `drive` for each client here, through the warm-up and the measured interval.
    pub(crate) async fn serve<F: Future<Output = Result<()>> + Send + 'static>(
        &mut self,
        drive: impl Fn(Lane) -> F,
    ) -> Result<()> {
        self.serve_once_warm(&|lane| Box::pin(drive(lane)), Box::pin(ready(()))).await
    }

    /// The same, with a warm-up that also waits for `warmed`.
    pub(crate) fn serve_once_warm<'a>(
        &'a mut self,
        drive: &'a dyn Fn(Lane) -> Task,
        warmed: LocalBoxFuture<'a, ()>,
    ) -> LocalBoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let Self { seat, timing, input, .. } = self;
            let (clients, stop) = (seat.clients.clone(), input.ended.clone());
            let mut generator =
                Generator::connect_some(&seat.load, clients, timing.duration, &stop, drive).await?;
            generator.during(input.answer(News::Ready, Order::WarmUp)).await??;

            let mut warmed = pin!(maybe_done(warmed));
            if !timing.warmup.is_zero() || (&mut warmed).now_or_never().is_none() {
                generator.warm_up();
                generator.during(join(sleep(timing.warmup), warmed)).await?;
            }
            generator.during(input.answer(News::Warm, Order::Measure)).await??;

            generator.measure();
            generator.during(sleep(seat.dies_after.unwrap_or(timing.duration))).await?;
            if seat.dies_after.is_some() {
                raise(Signal::SIGKILL).doing("kill this generator")?;
            }
            generator.drain().await?;
            generator.during(input.answer(News::Drained, Order::Finish)).await??;
            self.tally = generator.tally().await?;
            Ok(())
        })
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
            let (_end, mut reader) = (end, BufReader::new(stdin()).lines());
            while let Ok(Some(line)) = reader.next_line().await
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

    /// Sends a message, and waits for the step that follows it. A run that is gone gives none, and
    /// the caller then stops on `ended`, which lets the calls in flight finish.
    async fn answer(&mut self, message: News, expected: Order) -> Result<()> {
        let _ = say(&message).await;
        match self.next().await {
            Ok(order) if order == expected => Ok(()),
            Ok(order) => Err(out_of_turn(&order)),
            Err(Error::Interrupted) => match pending::<Infallible>().await {},
            Err(error) => Err(error),
        }
    }
}

async fn say(message: &News) -> Result<()> {
    let mut output = stdout();
    let written = output.write_all(protocol::line(message).as_bytes()).await;
    Ok(written.and(output.flush().await).doing("report to the run")?)
}

fn out_of_turn(order: &Order) -> Error {
    Error::Settings(format!("a generator got {order:?} out of turn"))
}
