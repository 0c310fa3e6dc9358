//! `milonga bench`: the terminal's side of the harness's subcommands.

mod progress;

use std::convert::Infallible;
use std::path::PathBuf;
use std::time::Duration;

use futures_util::future::LocalBoxFuture;
pub(crate) use milonga_bench_harness::BenchArgs as Args;
use milonga_bench_harness::{
    BenchContext, Conclusion, Error as BenchError, Frontend, Printout, Progress,
};
use milonga_job::Interrupts;
use milonga_local::Endpoint;
use tokio_util::sync::CancellationToken;

use crate::error::{Error, ExitReason};
use crate::target::{TLS_VARIABLE, Target};
use crate::{dev, output, runtime};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) fn run(args: Args) -> Result<(), Error> {
    runtime::block_on(async {
        let (mut interrupts, binary) = (Interrupts::catch()?, dev::local_options()?.binary);
        let context =
            BenchContext { binary, stop: CancellationToken::new(), frontend: Box::new(Terminal) };
        // Dropping a workload removes its temporary cluster. A guest has to tidy up first.
        let interrupted = async {
            interrupts.next().await;
            if args.is_guest() {
                output::note("stopping and tidying up; interrupt again to leave its data there");
                context.stop.cancel();
                interrupts.next().await;
            }
        };
        tokio::select! {
            ended = args.run(&context) => print(ended?),
            () = interrupted => Err(BenchError::Interrupted.into()),
        }
    })
}

fn print(Printout { results, warnings, saved, conclusion }: Printout) -> Result<(), Error> {
    let printed = results.map_or(Ok(()), output::line);
    for warning in warnings {
        output::note(format_args!("warning: {warning}"));
    }
    saved?;
    printed?;
    match conclusion {
        Conclusion::Done => Ok(()),
        Conclusion::TargetMissed => Err(Error::quiet(ExitReason::NotFound)),
        Conclusion::Failed(why) => Err(Error::not_done(why)),
    }
}

struct Terminal;

impl Frontend for Terminal {
    fn note(&self, text: &str) {
        output::note(text);
    }

    fn show<'a>(
        &'a self,
        title: &'a str,
        progress: &'a Progress,
    ) -> LocalBoxFuture<'a, Infallible> {
        Box::pin(progress::follow(title, progress))
    }

    /// A cluster that cannot be reached gets the same advice as in other commands.
    fn connect<'a>(
        &'a self,
        cluster: &'a str,
        tls: Option<PathBuf>,
    ) -> LocalBoxFuture<'a, Result<Endpoint, BenchError>> {
        let connect = async move {
            let tls = tls.or_else(|| std::env::var_os(TLS_VARIABLE).map(Into::into));
            let target = Target::parse(cluster, tls)?;
            target.connect(CONNECT_TIMEOUT).await.map(|_| Endpoint::clone(&target))
        };
        Box::pin(async {
            connect.await.map_err(|error| match error.status() {
                ExitReason::Usage | ExitReason::Absent => BenchError::Settings(error.to_string()),
                _ => BenchError::Unreachable(error.to_string()),
            })
        })
    }
}
