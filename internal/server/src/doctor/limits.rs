//! What the kernel allows this process. A service has the limits of its unit instead.

use crate::reactor::ReactorError;
use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};

use crate::doctor::Finding;

/// The usual limit, under which the tests run a node of eight threads.
const LOCKED_BYTES: u64 = 8 << 20;
/// A server's most connections, and room for its drives and its own calls.
const OPEN_FILES: u64 = 16_384 + 1024;

pub(crate) fn io_uring() -> Finding {
    match crate::reactor::check_io_uring() {
        Ok(()) => Finding::ok("io_uring", "the kernel grants a ring"),
        Err(ReactorError::Uring(cause)) => {
            Finding::ok("io_uring", format!("the kernel refuses a ring: {cause}"))
                .fail(ReactorError::remedy(&cause))
        }
        Err(error) => {
            Finding::ok("io_uring", error).fail("raise the limit on processes (ulimit -u)")
        }
    }
}

pub(crate) fn locked_memory() -> Finding {
    let (soft, _) = getrlimit(Resource::RLIMIT_MEMLOCK).unwrap_or_default();
    let found =
        if soft == RLIM_INFINITY { "no limit".into() } else { format!("{} KiB", soft >> 10) };
    Finding::ok("memlock", found).warn_if(
        soft < LOCKED_BYTES,
        "rings count against it; allow 8 MiB, with `ulimit -l 8192` or LimitMEMLOCK=8M",
    )
}

/// A server raises its own soft limit.
pub(crate) fn open_files() -> Finding {
    let (_, hard) = getrlimit(Resource::RLIMIT_NOFILE).unwrap_or_default();
    Finding::ok("open files", format!("up to {hard}")).warn_if(
        hard < OPEN_FILES,
        format!("each connection takes one; allow {OPEN_FILES}, in /etc/security/limits.conf or with LimitNOFILE"),
    )
}
