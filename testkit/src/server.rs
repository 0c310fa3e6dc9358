//! One server, on threads of this process.

use std::num::NonZeroUsize;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::{error, fmt};

use milonga_control::{ClusterFile, Controller};
use milonga_keeper::{Keeper, LatestCensus};
use milonga_local::SequencerServer;
use milonga_node::{DriveOptions, StorageNode};
use milonga_protocol::transport::{Dialer, Latest};
use milonga_protocol::wire::Address;
use milonga_protocol::wire::handshake::ConnectionRole;
use milonga_server::reactor::{Reactor, Stopper, Threads};
use milonga_server::shell::{ServerIdentity, ServerListener};

use crate::Error;
use crate::open_files::FileAllowance;

const INDEX_CACHE_BYTES: usize = 16 << 20;

type Failure = Box<dyn error::Error + Send + Sync>;

/// A node or a sequencer of a [`Cluster`](crate::Cluster), running or not.
pub struct Server {
    address: Address,
    file: Arc<ClusterFile>,
    run: Mutex<Option<Run>>,
    _files: FileAllowance,
}

/// A server from one start to its end.
struct Run {
    stopper: Stopper,
    /// It ends after all the server's other threads.
    thread: JoinHandle<Result<(), Failure>>,
}

impl Run {
    fn kill(self) {
        self.stopper.kill();
        // How it ended no longer matters, and a panic has been printed.
        drop(self.thread.join());
    }
}

impl Server {
    pub(crate) fn stopped(address: Address, file: Arc<ClusterFile>) -> Self {
        Self { address, file, run: Mutex::default(), _files: FileAllowance::take() }
    }

    /// Where it listens, as `HOST:PORT`. A restart does not change that.
    pub fn address(&self) -> &str {
        self.address.as_str()
    }

    /// Ends it as SIGKILL would, even if it is paused, and returns once it has gone. Its connections
    /// close, and it neither finishes its work nor marks its drive as stopped cleanly.
    pub fn kill(&self) {
        // The lock is held throughout, so that no restart overlaps the old run.
        self.run().take().into_iter().for_each(Run::kill);
    }

    /// Starts it again, after killing it if it runs. A node recovers its drive before this returns.
    /// [`Cluster::healthy`](crate::Cluster::healthy) waits until the cluster has taken it back.
    pub fn restart(&self) -> Result<(), Error> {
        let mut run = self.run();
        run.take().into_iter().for_each(Run::kill);
        *run = Some(self.start().map_err(|why| Error::cannot(format_args!("start {self}"), why))?);
        Ok(())
    }

    /// Freezes it as SIGSTOP would, unless it is killed. Its connections stay open and new ones
    /// queue, but it answers nothing that is sent from now on.
    pub fn pause(&self) {
        self.run().iter().for_each(|run| run.stopper.pause());
    }

    /// Lets it go on from where it was paused, if it is.
    pub fn resume(&self) {
        self.run().iter().for_each(|run| run.stopper.resume());
    }

    /// Why it has ended by itself, if it has since this was last asked.
    pub(crate) fn failure(&self) -> Option<Error> {
        let ended = self.run().take_if(|run| run.thread.is_finished())?;
        let why = ended.thread.join().unwrap_or_else(|_| Err("it panicked".into())).err()?;
        Some(Error::new(format_args!("{self} failed: {why}")))
    }

    fn run(&self) -> MutexGuard<'_, Option<Run>> {
        self.run.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn start(&self) -> Result<Run, Failure> {
        let threads = Threads { count: NonZeroUsize::MIN, cpus: Vec::new() };
        let reactor = Reactor::bind(self.address(), threads)?.embedded();
        let (stopper, listener) = (reactor.stopper(), ServerListener::new(reactor, None));
        let identity = ServerIdentity::new(self.file.id());
        let thread = thread::Builder::new().name(self.role().into());
        let thread = match self.file.node(&self.address) {
            Some(node) => {
                let options = DriveOptions { allow_volatile: true, ..DriveOptions::default() };
                let node =
                    StorageNode::open(identity, &node.drives, 1, INDEX_CACHE_BYTES, options)?;
                thread.spawn(move || Ok(node.serve(listener)?))
            }
            None => {
                let file = Arc::new(Latest::new(self.file.clone()));
                let (store, dialer) = (self.file.store(None)?, control_dialer(&self.file));
                let keeper =
                    Keeper::new(self.address.clone(), dialer.clone(), LatestCensus::default());
                let controller = Controller::new(self.address.clone(), file, store, dialer);
                let sequencer = SequencerServer::start(controller, keeper, &listener)?;
                thread.spawn(move || Ok(sequencer.serve(listener, identity)?))
            }
        };
        Ok(Run { stopper, thread: thread? })
    }

    fn role(&self) -> &'static str {
        if self.file.node(&self.address).is_some() { "node" } else { "sequencer" }
    }
}

/// The way to change a cluster.
pub(crate) fn control_dialer(file: &ClusterFile) -> Dialer {
    Dialer::new(ConnectionRole::Control, Some(file.id()))
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
    }
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.role(), self.address)
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
