//! `milonga sequencer`, with the controller and the keeper that run beside it.

use milonga_control::{Controller, SequencerSpec};
use milonga_keeper::{Keeper, LatestCensus};
use milonga_local::SequencerServer;
use milonga_protocol::wire::Address;
use milonga_server::shell::ServerIdentity;

use super::metrics::ServerKind;
use super::{Addresses, ServerArgs, announce, list};
use crate::error::Error;
use crate::target::control_dialer;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Which of the file's sequencers this is [default: the one on this machine]
    #[arg(long, value_name = "HOST:PORT")]
    listen: Option<Address>,
    #[command(flatten)]
    server: ServerArgs,
}

pub(crate) fn run(args: Args) -> Result<(), Error> {
    args.server.process.prepare()?;
    let file = args.server.file.load()?;
    let listed = file.sequencer_here(args.listen.as_ref())?;
    let SequencerSpec { address: own, metrics } = listed.ok_or_else(|| {
        let addresses = list(file.sequencers.iter().map(|it| &it.address));
        Error::usage(format!(
            "--listen must name one of the cluster file's sequencers: {addresses}"
        ))
    })?;
    let at =
        Addresses { listen: args.listen.as_ref().unwrap_or(own), own, metrics: metrics.as_ref() };
    let census = LatestCensus::default();
    let listener =
        args.server.bind(&file, &at, |meters| ServerKind::Sequencer(meters, census.clone()))?;
    for endpoint in file.etcd().iter().filter(|endpoint| !endpoint.is_secure) {
        args.server.exposure.allow_plain("call etcd at", &endpoint.address)?;
    }
    let dialer = control_dialer(&file)?;
    let store = file.store(dialer.tls.as_ref())?;
    let cannot_start = |error| Error::not_done(format!("cannot start the controller: {error}"));
    let latest_file = file.follow(args.server.file.path()?.into()).map_err(cannot_start)?;
    let keeper = Keeper::new(own.clone(), dialer.clone(), census);
    let controller = Controller::new(own.clone(), latest_file, store, dialer);
    let sequencer = SequencerServer::start(controller, keeper, &listener).map_err(cannot_start)?;
    announce(format_args!("sequencer of cluster {}", file.name), &file, &listener)?;
    sequencer.serve(listener, ServerIdentity::new(file.id())).map_err(Error::not_done)
}
