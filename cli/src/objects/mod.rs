//! The commands on objects.

pub(crate) mod columns;
mod command_line;
pub(crate) mod counter;
mod datum;
pub(crate) mod ledger;
pub(crate) mod lock;
pub(crate) mod map;
mod obstacle;
mod offered;
pub(crate) mod queue;
pub(crate) mod upkeep;

use futures_util::future::LocalBoxFuture;
use milonga_objects::{Config, Runtime};

pub(crate) use self::datum::field;
use crate::error::Error;
use crate::options::DataOptions;
use crate::runtime::block_on;

/// Runs a command, and closes its runtime however it ends. An object that only commands use gets
/// its checkpoints then, so the command prints its result first.
fn host(
    options: &DataOptions,
    command: impl AsyncFnOnce(&Runtime) -> Result<(), Error>,
) -> Result<(), Error> {
    host_boxed(options, Box::new(|runtime| Box::pin(async move { command(&runtime).await })))
}

/// A command without its type, so that connecting and closing are compiled once.
type BoxedCommand<'a> = Box<dyn FnOnce(Runtime) -> LocalBoxFuture<'a, Result<(), Error>> + 'a>;

fn host_boxed(options: &DataOptions, command: BoxedCommand<'_>) -> Result<(), Error> {
    block_on(async {
        let config = Config::default().retry_for(options.timeout);
        let runtime = Runtime::new(options.connect().await?, config);
        let result = command(runtime.clone()).await;
        runtime.close().await;
        result
    })
}
