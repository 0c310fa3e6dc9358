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

use super::LoadSlice;
use super::protocol::{self, Assignment, FromGenerator, ToGenerator, VERSION};
use crate::load::{CallStats, Generator, LoadWorker, Task};
use crate::{Error, Result, Timing};

/// The part of a workload that runs in a generator.
pub(crate) trait GeneratorJob: Serialize + DeserializeOwned {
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
    pub(crate) const fn of<J: GeneratorJob>() -> Self {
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
    let mut input = DriverInput::listen();
    let Assignment { version, job, endpoint, timing, slice } = input.next().await?;
    if version != VERSION {
        return Err(Error::Settings(format!("this generator speaks {VERSION}, not {version}")));
    }
    let Some(kind) = kinds.iter().copied().flatten().find(|kind| kind.name == job) else {
        return Err(Error::Settings(format!("this generator has no job called {job:?}")));
    };
    let mut agent = Agent { endpoint, slice, timing, input, stats: CallStats::default() };
    let ended = (kind.work)(&mut agent).await;
    let last = match ended {
        Ok(output) => FromGenerator::Done(Box::new(agent.stats), output),
        Err(Error::Interrupted) => FromGenerator::Stopped,
        Err(error) => FromGenerator::Failed(error.to_string()),
    };
    // If nobody listens, the run has been killed and there is nobody to complain to.
    let _ = send(&last).await;
    Ok(())
}

/// What a [`GeneratorJob`] works with.
pub(crate) struct Agent {
    pub(crate) endpoint: Endpoint,
    pub(crate) slice: LoadSlice,
    timing: Timing,
    input: DriverInput,
    stats: CallStats,
}

impl Agent {
    /// Tells every generator something of each client here, and gives the same of all clients.
    pub(crate) async fn exchange(&mut self, offers: Vec<String>) -> Result<Vec<String>> {
        send(&FromGenerator::Offer(offers)).await?;
        match self.input.next().await? {
            ToGenerator::Offers(all) => Ok(all),
            other => Err(out_of_turn(&other)),
        }
    }

    /// Runs `drive` for each client here, through the warm-up and the measured interval.
    pub(crate) async fn serve<F: Future<Output = Result<()>> + Send + 'static>(
        &mut self,
        drive: impl Fn(LoadWorker) -> F,
    ) -> Result<()> {
        self.serve_once_warm(&|worker| Box::pin(drive(worker)), Box::pin(ready(()))).await
    }

    /// The same, with a warm-up that also waits for `warmed`.
    pub(crate) fn serve_once_warm<'a>(
        &'a mut self,
        drive: &'a dyn Fn(LoadWorker) -> Task,
        warmed: LocalBoxFuture<'a, ()>,
    ) -> LocalBoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let Self { slice, timing, input, .. } = self;
            let (clients, stop) = (slice.clients.clone(), input.ended.clone());
            let mut generator =
                Generator::connect_some(&slice.load, clients, timing.duration, &stop, drive)
                    .await?;
            generator.during(input.answer(FromGenerator::Ready, ToGenerator::WarmUp)).await??;

            let mut warmed = pin!(maybe_done(warmed));
            if !timing.warmup.is_zero() || (&mut warmed).now_or_never().is_none() {
                generator.warm_up();
                generator.during(join(sleep(timing.warmup), warmed)).await?;
            }
            generator.during(input.answer(FromGenerator::Warm, ToGenerator::Measure)).await??;

            generator.measure();
            generator.during(sleep(slice.dies_after.unwrap_or(timing.duration))).await?;
            if slice.dies_after.is_some() {
                raise(Signal::SIGKILL).doing("kill this generator")?;
            }
            generator.drain().await?;
            generator.during(input.answer(FromGenerator::Drained, ToGenerator::Finish)).await??;
            self.stats = generator.stats().await?;
            Ok(())
        })
    }
}

/// The lines of standard input, whose end is noticed even while none is awaited.
struct DriverInput {
    lines: mpsc::Receiver<String>,
    ended: CancellationToken,
}

impl DriverInput {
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
        let unreadable = |why| Error::Settings(format!("a generator cannot read its input: {why}"));
        serde_json::from_str(&line).map_err(unreadable)
    }

    /// Sends a message, and waits for the step that follows it. A run that is gone gives none, and
    /// the caller then stops on `ended`, which lets the calls in flight finish.
    async fn answer(&mut self, message: FromGenerator, expected: ToGenerator) -> Result<()> {
        let _ = send(&message).await;
        match self.next().await {
            Ok(message) if message == expected => Ok(()),
            Ok(message) => Err(out_of_turn(&message)),
            Err(Error::Interrupted) => match pending::<Infallible>().await {},
            Err(error) => Err(error),
        }
    }
}

async fn send(message: &FromGenerator) -> Result<()> {
    let mut output = stdout();
    let written = output.write_all(protocol::line(message).as_bytes()).await;
    Ok(written.and(output.flush().await).doing("report to the run")?)
}

fn out_of_turn(message: &ToGenerator) -> Error {
    Error::Settings(format!("a generator got {message:?} out of turn"))
}
