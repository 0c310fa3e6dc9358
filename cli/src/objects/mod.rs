//! The commands on objects.

pub(crate) mod columns;
mod command_line;
pub(crate) mod counter;
mod datum;
pub(crate) mod ledger;
pub(crate) mod lock;
pub(crate) mod map;
pub(crate) mod queue;
pub(crate) mod upkeep;

use milonga_objects::{Config, Runtime};

use crate::error::Error;
use crate::options::DataOptions;
use crate::runtime::block_on;

/// Runs a command, and closes its runtime however it ends. An object that only commands use gets
/// its checkpoints then, so the command prints its result first.
fn host(
    options: &DataOptions,
    command: impl AsyncFnOnce(&Runtime) -> Result<(), Error>,
) -> Result<(), Error> {
    block_on(async {
        let config = Config::default().retry_for(options.timeout);
        let runtime = Runtime::new(options.connect().await?, config);
        let result = command(&runtime).await;
        runtime.close().await;
        result
    })
}
