//! The options that every data command takes.

use std::time::Duration;

use milonga_client::Client;

use crate::error::Error;
use crate::parse;
use crate::target::{Target, TargetArg};

#[derive(clap::Args)]
#[command(next_help_heading = "Common options")]
pub(crate) struct DataOptions {
    #[command(flatten)]
    target: TargetArg,
    /// How long each call to the cluster keeps trying
    #[arg(long, global = true, default_value = "10s", value_name = "DURATION")]
    #[arg(value_parser = parse::duration)]
    pub(crate) timeout: Duration,
    /// Print one JSON object a line, with offsets and exact bytes
    ///
    /// Bytes are in `base64`, and also in `text` if they are UTF-8.
    #[arg(long, global = true)]
    pub(crate) json: bool,
}

impl DataOptions {
    pub(crate) async fn connect(&self) -> Result<Client, Error> {
        self.target()?.connect(self.timeout).await
    }

    pub(crate) fn target(&self) -> Result<Target, Error> {
        self.target.resolve()
    }
}
