//! A directory on a real disk that goes away however its owner ends.

use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use milonga_server::reactor::Backing;
use tempfile::TempDir;

use crate::error::Doing;
use crate::{Error, Result};

/// Removes its argument after a line of input. If the input just ends, the owner was killed, and the
/// servers that write there are first given a moment to die too.
const JANITOR: &str = r#"read -r _ || sleep 1; exec rm -rf -- "$1""#;

pub(crate) struct Scratch {
    directory: TempDir,
    /// A signal runs no destructor, and what would be left behind is gigabytes of preallocated
    /// drives.
    janitor: Child,
}

impl Scratch {
    /// In the first of the usual places that is on a disk and can be written.
    pub(crate) fn on_disk() -> Result<Self> {
        let places = [std::env::temp_dir(), PathBuf::from("/var/tmp"), PathBuf::from(".")];
        let mut on_disk = places.iter().filter(|place| !Backing::of(place).is_volatile());
        let directory = on_disk.find_map(|place| create(place).ok()).ok_or_else(|| {
            let why = "neither the temporary directory, /var/tmp nor the current directory is on \
                       a disk that can be written; set TMPDIR to a directory that is";
            Error::Settings(why.into())
        })?;
        Self::watch(directory)
    }

    pub(crate) fn under(parent: &Path) -> Result<Self> {
        std::fs::create_dir_all(parent).doing_to("create", parent)?;
        Self::watch(create(parent)?)
    }

    fn watch(directory: TempDir) -> Result<Self> {
        let janitor = Command::new("/bin/sh")
            .args(["-c", JANITOR, "milonga-janitor"])
            .arg(directory.path())
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()
            .doing("start /bin/sh")?;
        Ok(Self { directory, janitor })
    }

    pub(crate) fn path(&self) -> &Path {
        self.directory.path()
    }
}

fn create(parent: &Path) -> Result<TempDir> {
    let directory = tempfile::Builder::new().prefix("milonga-").tempdir_in(parent);
    directory.doing_to("create a directory in", parent)
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // Should the janitor have been killed, `TempDir` does its work.
        let _ = self.janitor.stdin.as_mut().map(|input| input.write_all(b"\n"));
        let _ = self.janitor.wait();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_janitor_needs_no_destructor() {
        let mut scratch = Scratch::on_disk().unwrap();
        std::fs::write(scratch.path().join("drive"), "data").unwrap();
        drop(scratch.janitor.stdin.take());
        scratch.janitor.wait().unwrap();
        assert!(!scratch.path().exists());
    }
}
