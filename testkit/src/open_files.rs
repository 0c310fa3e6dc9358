//! Keeping the servers within the process's limit on open files.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use milonga_server::process::raise_file_limit;
use nix::sys::resource::{Resource, getrlimit};

/// Generous for a server's own descriptors, and both ends of its controllers' and a few clients'.
const PER_SERVER: u64 = 32;

static ALLOWED: AtomicU64 = AtomicU64::new(0);

/// One server's share of the limit, until this is dropped.
pub(crate) struct FileAllowance(());

impl FileAllowance {
    /// The usual soft limit is 1024, which a test on each of 16 cores would pass.
    pub(crate) fn take() -> Self {
        let allowed = ALLOWED.fetch_add(PER_SERVER, Relaxed) + PER_SERVER;
        if getrlimit(Resource::RLIMIT_NOFILE).is_ok_and(|(soft, _)| allowed > soft / 2) {
            raise_file_limit();
        }
        Self(())
    }
}

impl Drop for FileAllowance {
    fn drop(&mut self) {
        ALLOWED.fetch_sub(PER_SERVER, Relaxed);
    }
}
