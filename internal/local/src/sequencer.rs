//! A sequencer in this process, with its controller and its keeper each on a thread beside the cores.

use std::convert::Infallible;
use std::io;
use std::panic::{self, AssertUnwindSafe};
use std::thread::{self, JoinHandle};

use milonga_control::Controller;
use milonga_keeper::Keeper;
use milonga_server::reactor::{ReactorError, Stopper};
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

/// A sequencer whose controller and keeper are running. All stop, pause and are killed together.
pub struct SequencerServer {
    controller: Companion,
    keeper: Companion,
}

impl SequencerServer {
    /// Starts the controller and the keeper of the sequencer that will serve `listener`.
    pub fn start(
        controller: Controller,
        keeper: Keeper,
        listener: &ServerListener,
    ) -> io::Result<Self> {
        let stopper = listener.reactor().stopper();
        let keep = async |stopped: Stopped| {
            tokio::select! {
                biased;
                _ = stopped => {}
                never = keeper.run() => match never {},
            }
        };
        let keeper = Companion::start("keeper", &stopper, keep, |_| ())?;
        let control = async |stopped: Stopped| controller.run(async { drop(stopped.await) }).await;
        // A sequencer that served on without its controller would look well, and handle no failure.
        let controller = Companion::start("controller", &stopper, control, Stopper::stop)?;
        Ok(Self { controller, keeper })
    }

    /// Serves until the reactor is stopped, and then waits for the controller to save what it knows.
    pub fn serve(
        self,
        listener: ServerListener,
        identity: ServerIdentity,
    ) -> Result<(), SequencerError> {
        let served = milonga_sequencer::serve(listener, identity);
        let [keeper, controller] = [self.keeper, self.controller].map(Companion::stop);
        let ended_well = controller.join().unwrap_or(false);
        drop(keeper.join());
        if ended_well { Ok(served?) } else { Err(SequencerError::Controller) }
    }
}

/// Ends when a [`Companion`] is to stop.
type Stopped = oneshot::Receiver<Infallible>;

/// A thread with a runtime of its own, which is paused and killed with a server's cores.
struct Companion {
    stop: oneshot::Sender<Infallible>,
    /// It returns whether it ended without a panic.
    thread: JoinHandle<bool>,
}

impl Companion {
    /// `at_end` is called however the work ends.
    fn start(
        name: &str,
        stopper: &Stopper,
        work: impl AsyncFnOnce(Stopped) + Send + 'static,
        at_end: fn(&Stopper),
    ) -> io::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let ((stop, stopped), stopper) = (oneshot::channel(), stopper.clone());
        let run = move || {
            let until_killed = async {
                tokio::select! {
                    biased;
                    () = stopper.killed() => true,
                    () = work(stopped) => false,
                }
            };
            let was_killed =
                panic::catch_unwind(AssertUnwindSafe(|| runtime.block_on(until_killed)));
            at_end(&stopper);
            match was_killed {
                // The process lives on, and no write to the store may outlast the server.
                Ok(true) => drop(runtime),
                // Dropping it would wait for a store whose disk has hung.
                _ => runtime.shutdown_background(),
            }
            was_killed.is_ok()
        };
        Ok(Self { stop, thread: thread::Builder::new().name(name.into()).spawn(run)? })
    }

    fn stop(self) -> JoinHandle<bool> {
        drop(self.stop);
        self.thread
    }
}
