//! What `milonga zk import` and `export` share.

use std::time::Duration;

use indicatif::HumanCount;
use milonga_objects::{Config, Runtime};
use milonga_zookeeper::data_dir;

use crate::error::Error;
use crate::runtime;
use crate::target::Target;

/// Runs a command whose runtime writes no checkpoint unasked. One would be no smaller than what an
/// import has just appended, and the gateways write their own.
pub(super) fn with_runtime(
    target: &Target,
    timeout: Duration,
    command: impl AsyncFnOnce(&Runtime) -> Result<(), Error>,
) -> Result<(), Error> {
    runtime::block_on(async {
        let config = Config::default().checkpoint_after(u64::MAX);
        let runtime = Runtime::new(target.connect(timeout).await?, config);
        let result = command(&runtime).await;
        runtime.close().await;
        result
    })
}

pub(super) fn count(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", HumanCount(number), if number == 1 { "" } else { "s" })
}

impl From<data_dir::Error> for Error {
    fn from(error: data_dir::Error) -> Self {
        use data_dir::Error::*;
        const ELSEWHERE: &str = "use the files of another server of the ensemble";
        match error {
            Runtime(error) => error.into(),
            Io(_, ref cause) if cause.kind() == std::io::ErrorKind::NotFound => Self::absent(error),
            NoSnapshot(_) => Self::absent(error),
            Io(..) | Occupied(_) => Self::not_done(error),
            NoLogs(_) => Self::not_done(format!(
                "{error}; name the server's dataLogDir with --data-log-dir, or accept the snapshot \
                 alone with --allow-no-logs"
            )),
            Short { .. } => Self::not_done(format!(
                "{error}; name the server's dataLogDir with --data-log-dir, or {ELSEWHERE}"
            )),
            Digest(_) => Self::not_done(format!(
                "{error}, so a log may be missing; {ELSEWHERE}, or accept it with --ignore-digest"
            )),
            Damaged(..) | Gap { .. } | NoAcl(..) => Self::not_done(format!("{error}; {ELSEWHERE}")),
        }
    }
}
