//! A placeholder.

use crate::error::Error;

#[derive(clap::Args)]
pub(crate) struct Args {}

pub(crate) fn run(_: Args) -> Result<(), Error> {
    Err(Error::not_done("this command is not built yet"))
}
