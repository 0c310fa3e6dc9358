//! `milonga lock`.

use std::fmt::Display;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use milonga_objects::lease::Lapse;
use milonga_objects::{
    Error as ObjectError, LockClaim, LockError, LockGuard, LockMode, LockRequest, Locks, Runtime,
};
use nix::unistd::gethostname;
use serde_json::json;

use super::command_line::{CommandLine, supervise};
use super::datum::field;
use super::obstacle;
use crate::error::{Error, ExitReason};
use crate::options::DataOptions;
use crate::output::{self, Results};
use crate::parse;
use milonga_job::Interrupts;

/// `EX_TEMPFAIL`.
const BUSY_OR_LOST: ExitReason = ExitReason::Passed(75);

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Command,
    /// The table that the locks are in
    #[arg(long, global = true, value_name = "NAME", default_value = "locks")]
    table: String,
    #[command(flatten)]
    options: DataOptions,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Run a command under a lock, with the fencing token in MILONGA_FENCE
    ///
    /// Signals are passed on to the command's process group, and its exit status is passed back.
    /// All that it started is killed when the command ends, when this process does, and as soon as
    /// the lock is lost or cannot be confirmed. The exit status is 75 for a lock that is busy or lost.
    Run(RunArgs),
    /// Print NAME<tab>STATE<tab>MODE<tab>OWNER<tab>TOKEN<tab>LABEL lines, holders before waiters
    List,
}

#[derive(clap::Args)]
struct RunArgs {
    /// The lock; several are taken at once, all or none
    #[arg(value_name = "NAME", required = true)]
    names: Vec<String>,
    /// Share the lock with others who do
    #[arg(long)]
    shared: bool,
    /// How long the lock outlasts a holder that has died
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = parse::duration)]
    ttl: Duration,
    /// Kill the command if it runs longer than this
    #[arg(long, value_name = "DURATION", value_parser = parse::duration)]
    longest_hold: Option<Duration>,
    /// Give up if a living holder is in the way; seeing that it lives takes up to a third of its ttl
    #[arg(long)]
    no_wait: bool,
    /// Wait this long, and then go on as --no-wait does
    #[arg(long, value_name = "DURATION", value_parser = parse::duration, conflicts_with = "no_wait")]
    wait: Option<Duration>,
    #[command(flatten)]
    line: CommandLine,
}

pub(crate) fn run(Args { command, table, options }: Args) -> Result<(), Error> {
    super::host(&options, async |runtime| match command {
        Command::Run(args) => {
            let locks = runtime.open(&table).await?;
            let calls = "taking and renewing the lock";
            obstacle::report_during(runtime, calls, run_locked(&locks, &args)).await
        }
        Command::List => list(runtime, &table, options.json).await,
    })
}

impl RunArgs {
    fn request(&self) -> LockRequest {
        let mode = if self.shared { LockMode::Shared } else { LockMode::Exclusive };
        let first = LockRequest::new(&self.names[0], mode).ttl(self.ttl);
        let request = self.names.iter().fold(first, |request, name| request.and(name, mode));
        let host = gethostname().unwrap_or_default();
        let request = request.label(format!("{}:{}", host.display(), std::process::id()));
        self.longest_hold.into_iter().fold(request, LockRequest::longest_hold)
    }

    async fn take(&self, locks: &Locks) -> Result<Option<LockGuard>, LockError> {
        let waited = match self.wait {
            Some(patience) => locks.acquire_within(self.request(), patience).await?,
            None if self.no_wait => None,
            None => Some(locks.acquire(self.request()).await?),
        };
        // This process will not stay, so it must see now whether the holder is dead.
        if waited.is_some() { Ok(waited) } else { locks.try_acquire(self.request()).await }
    }
}

async fn run_locked(locks: &Locks, args: &RunArgs) -> Result<(), Error> {
    let mut signals = Interrupts::catch_unless_ignored(&milonga_job::PASSED_ON)?;
    let guard = tokio::select! {
        guard = args.take(locks) => guard?,
        signal = signals.next() => return Err(Error::quiet(ExitReason::Passed(128 + signal as u8))),
    };
    let guard =
        guard.ok_or_else(|| Error::new(BUSY_OR_LOST, "the lock is busy; see `lock list`"))?;
    let ended = match run_command(&guard, &args.line, signals).await {
        // The cluster does not answer, and a release would only wait for it.
        Ok(Err(lapse @ Lapse::Unconfirmed)) => {
            let why = obstacle::find(locks.handle().runtime().client()).await;
            return Err(lost(why.map_or(lapse.to_string(), |why| format!("{lapse}: {why}"))));
        }
        ended => ended,
    };
    let released = guard.release().await;
    let status = ended?.map_err(lost)?;
    match released {
        Ok(()) => {}
        Err(LockError::Lost) => {
            return Err(Error::new(BUSY_OR_LOST, "the lock was lost while the command ran"));
        }
        Err(why) => output::note(format_args!("warning: the lock is left to run out: {why}")),
    }
    // As a shell gives it: 128 more than the number of a signal that ended the command.
    let code = status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1);
    Err(Error::quiet(ExitReason::Passed(code as u8)))
}

async fn run_command(
    guard: &LockGuard,
    line: &CommandLine,
    signals: Interrupts,
) -> Result<Result<ExitStatus, Lapse>, Error> {
    let (fence, deadline) = (guard.token().to_string(), || guard.deadline());
    let job = line.start(|it| it.env("MILONGA_FENCE", fence), deadline).await?;
    Ok(supervise(job, guard.lapsed(), deadline, Some(signals)).await?)
}

fn lost(lapse: impl Display) -> Error {
    Error::new(BUSY_OR_LOST, format!("the command was killed, because the lock {lapse}"))
}

async fn list(runtime: &Runtime, table: &str, json: bool) -> Result<(), Error> {
    let claims = match runtime.open_existing::<Locks>(table).await {
        Err(ObjectError::NotFound(_)) => Vec::new(),
        locks => locks?.list().await?,
    };
    let mut out = Results::new();
    for LockClaim { name, mode, owner, token, label, .. } in claims {
        let state = if token.is_some() { "held" } else { "waiting" };
        let mode = if mode == LockMode::Shared { "shared" } else { "exclusive" };
        if json {
            out.json(&json!({
                "name": name, "state": state, "mode": mode, "owner": owner, "token": token,
                "label": label,
            }))?;
        } else {
            let token = token.map_or("-".into(), |token| token.to_string());
            let (name, label) = (field(&name), field(&label));
            out.line(format_args!("{name}\t{state}\t{mode}\t{owner}\t{token}\t{label}"))?;
        }
    }
    out.flush()
}
