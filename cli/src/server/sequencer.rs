//! `milonga sequencer`, with the controller that runs beside it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::{io, thread};

use milonga_control::{ClusterFile, Controller, Settings};
use milonga_reactor::Stopper;
use milonga_server::Identity;
use milonga_transport::Dialer;
use milonga_wire::Address;
use milonga_wire::handshake::Role;

use super::{ServerArgs, announce, list};
use crate::error::Error;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Which of the file's sequencers this is [default: the only one]
    #[arg(long, value_name = "HOST:PORT")]
    listen: Option<Address>,
    #[command(flatten)]
    server: ServerArgs,
}

pub(crate) fn run(args: Args) -> Result<(), Error> {
    let file = args.server.file.load()?;
    let address = choose(&file, args.listen)?;
    let reactor = args.server.bind(&address)?;
    let controller_ended = start_controller(file.clone(), address, reactor.stopper())
        .map_err(|error| Error::not_done(format!("cannot start the controller: {error}")))?;
    announce(format_args!("sequencer of cluster {}", file.name), &reactor)?;
    milonga_sequencer::serve(reactor, Identity::new(file.id())).map_err(Error::not_done)?;
    if controller_ended.load(SeqCst) {
        return Err(Error::not_done("the controller failed, as told above; restart the sequencer"));
    }
    Ok(())
}

fn choose(file: &ClusterFile, listen: Option<Address>) -> Result<Address, Error> {
    let addresses = || file.sequencers.iter().map(|sequencer| &sequencer.address);
    match (listen, &file.sequencers[..]) {
        (Some(address), _) if addresses().any(|known| *known == address) => Ok(address),
        (None, [only]) => Ok(only.address.clone()),
        _ => Err(Error::usage(format!(
            "--listen must name one of the cluster file's sequencers: {}",
            list(addresses())
        ))),
    }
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
    file: ClusterFile,
    address: Address,
    stopper: Stopper,
) -> io::Result<Arc<AtomicBool>> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let ended = Arc::new(AtomicBool::new(false));
    let switch = DeadMansSwitch { ended: ended.clone(), stopper };
    thread::Builder::new().name("controller".into()).spawn(move || {
        let _switch = switch;
        runtime.block_on(async {
            let dialer = Dialer::new(Role::Control, Some(file.id()));
            Controller::new(Settings::new(&file, address), file.store(), dialer).run().await;
        });
    })?;
    Ok(ended)
}
