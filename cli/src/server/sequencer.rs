//! `milonga sequencer`, with the controller that runs beside it.

use std::convert::Infallible;
use std::io;
use std::panic::{self, AssertUnwindSafe};
use std::path::PathBuf;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use milonga_control::{ClusterFile, Controller, SequencerSpec};
use milonga_metrics::Kind;
use milonga_reactor::Stopper;
use milonga_transport::Latest;
use milonga_wire::Address;
use tokio::sync::oneshot;

use super::{Addresses, ServerArgs, announce, list, seat};
use crate::error::Error;
use crate::target::control_dialer;

const REREAD: Duration = Duration::from_secs(1);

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
    let listener = args.server.bind(&file, &at, Kind::Sequencer)?;
    for endpoint in file.etcd().iter().filter(|endpoint| !endpoint.is_secure) {
        args.server.exposure.allow_plain("call etcd at", &endpoint.address)?;
    }
    let dialer = control_dialer(&file)?;
    let store = file.store(dialer.tls.as_ref())?;
    let cannot_start = |error| Error::not_done(format!("cannot start the controller: {error}"));
    let latest_file = follow(args.server.file.path()?.into(), &file).map_err(cannot_start)?;
    let controller = Controller::new(own.clone(), latest_file, store, dialer);
    let (stop, controller) =
        start(controller, listener.reactor().stopper()).map_err(cannot_start)?;
    announce(format_args!("sequencer of cluster {}", file.name), &file, &listener)?;
    let served = milonga_sequencer::serve(listener, args.server.identity(&file));
    drop(stop);
    let failed = |_| Error::not_done("the controller failed, as told above; restart the sequencer");
    controller.join().map_err(failed)?;
    served.map_err(Error::not_done)
}

/// Reads the cluster file again and again, so that the controller learns where servers have gone.
/// One that cannot be used, as in the middle of an edit, changes nothing.
fn follow(path: PathBuf, first: &ClusterFile) -> io::Result<Arc<Latest<Arc<ClusterFile>>>> {
    let latest = Arc::new(Latest::new(Arc::new(first.clone())));
    let followed = latest.clone();
    thread::Builder::new().name("cluster file".into()).spawn(move || {
        loop {
            thread::sleep(REREAD);
            let known = followed.get();
            if let Ok(file) = ClusterFile::load(&path)
                && file.name == known.name
                && (&file.nodes, &file.sequencers) != (&known.nodes, &known.sequencers)
            {
                tracing::info!("the servers in {} have changed", path.display());
                followed.update(|latest| *latest = Arc::new(file));
            }
        }
    })?;
    Ok(latest)
}

/// Stops the sequencer when the controller's thread ends, as a panic makes it do. A sequencer that
/// served on without its controller would look well, and handle no failure.
struct DeadMansSwitch(Stopper);

impl Drop for DeadMansSwitch {
    fn drop(&mut self) {
        self.0.stop();
    }
}

/// Runs the controller until the sender is dropped.
fn start(
    controller: Controller,
    stopper: Stopper,
) -> io::Result<(oneshot::Sender<Infallible>, JoinHandle<()>)> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let ((stop, stopped), switch) = (oneshot::channel(), DeadMansSwitch(stopper));
    let thread = thread::Builder::new().name("controller".into()).spawn(move || {
        let _switch = switch;
        let ran = panic::catch_unwind(AssertUnwindSafe(|| {
            runtime.block_on(controller.run(async { drop(stopped.await) }));
        }));
        // Dropping it would wait for a store whose disk has hung.
        runtime.shutdown_background();
        ran.unwrap_or_else(|panic| panic::resume_unwind(panic));
    })?;
    Ok((stop, thread))
}
