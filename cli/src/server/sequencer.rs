//! `milonga sequencer`, with the controller that runs beside it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::{io, thread};

use milonga_control::{Controller, SequencerSpec, Settings};
use milonga_metrics::Kind;
use milonga_reactor::Stopper;
use milonga_wire::Address;

use super::{Addresses, ServerArgs, announce, list, seat};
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
    let listed = seat::find(&file.sequencers, |it| &it.address, args.listen.as_ref())?;
    let SequencerSpec { address: own, metrics } = listed.ok_or_else(|| {
        let addresses = list(file.sequencers.iter().map(|it| &it.address));
        Error::usage(format!(
            "--listen must name one of the cluster file's sequencers: {addresses}"
        ))
    })?;
    let at =
        Addresses { listen: args.listen.as_ref().unwrap_or(own), own, metrics: metrics.as_ref() };
    // It has connections of its own, since it is called from another thread's runtime.
    let watched = file.store(file.credentials()?.as_ref())?;
    let listener = args.server.bind(&file, &at, |meters| Kind::Sequencer(meters, watched))?;
    for endpoint in file.etcd().iter().filter(|endpoint| !endpoint.is_secure) {
        args.server.exposure.allow_plain("call etcd at", &endpoint.address)?;
    }
    let dialer = control_dialer(&file)?;
    let (settings, store) = (Settings::new(&file, own.clone()), file.store(dialer.tls.as_ref())?);
    let controller = move || Controller::new(settings, store, dialer);
    let controller_ended = start_controller(controller, listener.reactor().stopper())
        .map_err(|error| Error::not_done(format!("cannot start the controller: {error}")))?;
    announce(format_args!("sequencer of cluster {}", file.name), &file, &listener)?;
    milonga_sequencer::serve(listener, args.server.identity(&file)).map_err(Error::not_done)?;
    if controller_ended.load(SeqCst) {
        return Err(Error::not_done("the controller failed, as told above; restart the sequencer"));
    }
    Ok(())
}

/// Stops the sequencer when the controller's thread ends, which only a panic makes it do. A
/// sequencer that served on without its controller would look well, and handle no failure.
struct DeadMansSwitch {
    ended: Arc<AtomicBool>,
    stopper: Stopper,
}

impl Drop for DeadMansSwitch {
    fn drop(&mut self) {
        self.ended.store(true, SeqCst);
        self.stopper.stop();
    }
}

/// Returns a flag that is set if the controller ends.
fn start_controller(
    controller: impl FnOnce() -> Controller + Send + 'static,
    stopper: Stopper,
) -> io::Result<Arc<AtomicBool>> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let ended = Arc::new(AtomicBool::new(false));
    let switch = DeadMansSwitch { ended: ended.clone(), stopper };
    thread::Builder::new().name("controller".into()).spawn(move || {
        let _switch = switch;
        runtime.block_on(async { controller().run().await });
    })?;
    Ok(ended)
}
