//! Values as people type them, for clap's `value_parser`.

use std::path::PathBuf;

pub(crate) use milonga_bench_harness::parse::{duration, size};

/// A file or a folder, for which standard input or output cannot stand.
pub(crate) fn path(path: PathBuf) -> Result<PathBuf, &'static str> {
    match path.as_os_str() == "-" {
        true => {
            Err("standard input or output will not do here; for a path of that name, write ./-")
        }
        false => Ok(path),
    }
}
