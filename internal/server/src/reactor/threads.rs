//! Starting and stopping a server's threads.

use std::io;
use std::net::{SocketAddr, TcpListener, ToSocketAddrs};
use std::num::NonZeroUsize;
use std::time::{Duration, Instant};
use std::{fmt, panic, thread};

use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;

use crate::reactor::event_loop::{EventLoop, ServerShared};
use crate::reactor::inbox;
use crate::reactor::ring::Ring;
use milonga_protocol::transport::Quota;

use crate::reactor::buffer::keep_freed_memory;
use crate::reactor::{Drives, Service, Stopper};

const THIS_THREAD: Pid = Pid::from_raw(0);
/// A killed server's ring is torn down after its process has gone, and holds its port till then.
const BIND_PATIENCE: Duration = Duration::from_secs(2);
/// The kernel cuts this to `net.core.somaxconn`.
const BACKLOG: i32 = 4096;

/// Why a server cannot start or go on.
#[derive(Debug, thiserror::Error)]
pub enum ReactorError {
    /// The address cannot be listened on.
    #[error("cannot listen on {address}: {cause}")]
    Listen {
        /// The address.
        address: String,
        /// What the kernel said.
        cause: io::Error,
    },
    /// The kernel refused a ring.
    #[error("cannot start io_uring: {0}; {remedy}", remedy = Self::remedy(.0))]
    Uring(io::Error),
    /// Anything else.
    #[error("the server's loop failed: {0}")]
    Io(#[from] io::Error),
}

impl ReactorError {
    /// What to do about a ring that the kernel refused.
    pub fn remedy(error: &io::Error) -> &'static str {
        match error.raw_os_error() {
            Some(libc::EPERM | libc::EACCES) => {
                "set the sysctl kernel.io_uring_disabled to 0, and in a container allow the io_uring \
             system calls in its seccomp profile"
            }
            Some(libc::ENOMEM) => "raise the locked memory limit (ulimit -l), or run fewer threads",
            Some(libc::EMFILE | libc::ENFILE) => "raise the limit on open files (ulimit -n)",
            _ => "Milonga needs Linux 6.1 or later, built with io_uring",
        }
    }
}

/// The CPUs that this thread may run on.
pub fn allowed_cpus() -> io::Result<Vec<usize>> {
    let allowed = sched_getaffinity(THIS_THREAD)?;
    Ok((0..CpuSet::count()).filter(|&cpu| allowed.is_set(cpu) == Ok(true)).collect())
}

/// How many loops a server runs, and where.
#[derive(Clone, Debug)]
pub struct Threads {
    /// The number of loops.
    pub count: NonZeroUsize,
    /// The CPUs to pin them to, in turn. With none, they are not pinned.
    pub cpus: Vec<usize>,
}

impl fmt::Display for Threads {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let count = self.count.get();
        write!(f, "{count} io_uring thread{}", if count == 1 { "" } else { "s" })?;
        match &self.cpus[..self.cpus.len().min(count)] {
            [] => write!(f, ", not pinned"),
            cpus => write!(f, ", pinned to CPUs {cpus:?}"),
        }
    }
}

/// Stops the other cores when one ends, for whatever reason.
struct StopOnExit<'a>(&'a Stopper);

impl Drop for StopOnExit<'_> {
    fn drop(&mut self) {
        self.0.stop();
    }
}

/// A listening socket and the threads that will serve it.
pub struct Reactor {
    listener: TcpListener,
    quota: Quota,
    threads: Threads,
    stopper: Stopper,
    is_embedded: bool,
}

impl Reactor {
    /// Checks that io_uring works, and listens on `address`.
    pub fn bind(address: &str, threads: Threads) -> Result<Self, ReactorError> {
        check_io_uring()?;
        let listener = listen(address)
            .map_err(|cause| ReactorError::Listen { address: address.into(), cause })?;
        let stopper = Stopper::new(threads.count.get())?;
        Ok(Self { listener, quota: Quota::new(Quota::USUAL), threads, stopper, is_embedded: false })
    }

    /// Replaces the usual limit on each host's connections.
    pub fn with_quota(self, quota: Quota) -> Self {
        Self { quota, ..self }
    }

    /// For a process that is not a server's own, whose allocator is left as it is.
    pub fn embedded(self) -> Self {
        Self { is_embedded: true, ..self }
    }

    /// Where it listens.
    pub fn address(&self) -> io::Result<SocketAddr> {
        self.listener.local_addr()
    }

    /// Its threads.
    pub fn threads(&self) -> &Threads {
        &self.threads
    }

    /// A handle that makes [`Reactor::run`] return.
    pub fn stopper(&self) -> Stopper {
        self.stopper.clone()
    }

    /// Runs one service on each thread until it is stopped.
    /// [`DriveIo::drive`](crate::reactor::DriveIo) is a number from `drives`.
    ///
    /// # Panics
    /// Unless there are as many services as threads.
    pub fn run<S: Service + Send>(
        self,
        drives: &Drives,
        services: Vec<S>,
    ) -> Result<(), ReactorError> {
        assert_eq!(services.len(), self.threads.count.get());
        let shared = &ServerShared {
            listener: &self.listener,
            quota: &self.quota,
            drives,
            inboxes: services.iter().map(|_| inbox::inbox()).collect(),
            stopper: &self.stopper,
        };
        if !self.is_embedded {
            keep_freed_memory();
        }
        let mut cpus = self.threads.cpus.iter().copied().cycle();
        thread::scope(|scope| {
            let _stop = StopOnExit(shared.stopper);
            let mut cores = Vec::new();
            for (index, service) in services.into_iter().enumerate() {
                let cpu = cpus.next();
                let thread = thread::Builder::new().name(format!("core-{index}"));
                cores.push(thread.spawn_scoped(scope, move || {
                    let _stop = StopOnExit(shared.stopper);
                    cpu.map(pin).transpose()?;
                    let ring = Ring::new().map_err(ReactorError::Uring)?;
                    Ok(EventLoop::new(index, shared, ring, service).run()?)
                })?);
            }
            cores
                .into_iter()
                .try_for_each(|core| core.join().unwrap_or_else(|p| panic::resume_unwind(p)))
        })
    }
}

/// Checks that the kernel grants a ring, on a thread of its own: some time after a ring is closed
/// the kernel interrupts the thread that used it, which fails a system call there with `EINTR`.
pub fn check_io_uring() -> Result<(), ReactorError> {
    let probe = thread::Builder::new().spawn(|| Ring::new().map(drop))?;
    probe.join().unwrap_or_else(|p| panic::resume_unwind(p)).map_err(ReactorError::Uring)
}

fn pin(cpu: usize) -> io::Result<()> {
    let mut set = CpuSet::new();
    set.set(cpu)
        .and_then(|()| sched_setaffinity(THIS_THREAD, &set))
        .map_err(|error| io::Error::other(format!("cannot pin a thread to CPU {cpu}: {error}")))
}

fn listen(address: impl ToSocketAddrs) -> io::Result<TcpListener> {
    let deadline = Instant::now() + BIND_PATIENCE;
    loop {
        match TcpListener::bind(&address) {
            Err(error) if error.kind() == io::ErrorKind::AddrInUse && Instant::now() < deadline => {
                thread::sleep(Duration::from_millis(2));
            }
            result => {
                let listener = result?;
                socket2::SockRef::from(&listener).listen(BACKLOG)?;
                return Ok(listener);
            }
        }
    }
}
