//! A sequencer in this process, with its controller on a thread beside the cores.

use std::convert::Infallible;
use std::io;
use std::panic::{self, AssertUnwindSafe};
use std::thread::{self, JoinHandle};

use milonga_control::Controller;
use milonga_server::reactor::ReactorError;
use milonga_server::shell::{ServerIdentity, ServerListener};
use tokio::sync::oneshot;

/// Why a sequencer cannot go on.
#[derive(Debug, thiserror::Error)]
pub enum SequencerError {
    /// Its controller has panicked.
    #[error("the controller failed, as told above; restart the sequencer")]
    Controller,
    /// Its cores have failed.
    #[error(transparent)]
    Reactor(#[from] ReactorError),
}

/// A sequencer whose controller is running. The two stop, pause and are killed together.
pub struct SequencerServer {
    stop: oneshot::Sender<Infallible>,
    /// It returns whether it ended without a panic.
    controller: JoinHandle<bool>,
}

impl SequencerServer {
    /// Starts the controller of the sequencer that will serve `listener`.
    pub fn start(controller: Controller, listener: &ServerListener) -> io::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let ((stop, stopped), stopper) = (oneshot::channel(), listener.reactor().stopper());
        let control = move || {
            let until_killed = async {
                tokio::select! {
                    biased;
                    () = stopper.killed() => true,
                    () = controller.run(async { drop(stopped.await) }) => false,
                }
            };
            let was_killed =
                panic::catch_unwind(AssertUnwindSafe(|| runtime.block_on(until_killed)));
            // A sequencer that served on alone would look well, and handle no failure.
            stopper.stop();
            match was_killed {
                // The process lives on, and no write to the store may outlast the server.
                Ok(true) => drop(runtime),
                // Dropping it would wait for a store whose disk has hung.
                _ => runtime.shutdown_background(),
            }
            was_killed.is_ok()
        };
        Ok(Self {
            stop,
            controller: thread::Builder::new().name("controller".into()).spawn(control)?,
        })
    }

    /// Serves until the reactor is stopped, and then waits for the controller to save what it knows.
    pub fn serve(
        self,
        listener: ServerListener,
        identity: ServerIdentity,
    ) -> Result<(), SequencerError> {
        let served = milonga_sequencer::serve(listener, identity);
        drop(self.stop);
        match self.controller.join() {
            Ok(true) => Ok(served?),
            _ => Err(SequencerError::Controller),
        }
    }
}
