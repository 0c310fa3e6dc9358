//! A directory that goes away however this process ends.

use std::io::Write;
use std::path::{self, Path, PathBuf};
use std::process::{Child, Stdio};

use futures_util::future::BoxFuture;
use milonga_server::reactor::Backing;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::ChildStdout;

use crate::error::Doing;
use crate::machine::Machine;
use crate::{Error, Result};

/// Makes a directory, and removes it after a line of input. If the input just ends, this process
/// was killed, and the servers that write there are first given a moment to die too.
const MAKE_THEN_REMOVE: &str = r#"trap '' PIPE HUP; mkdir -m 700 -- "$1" || exit; echo made; read -r _ || sleep 1; exec rm -rf -- "$1""#;

/// A new directory, which is removed when this is dropped or this process is killed.
#[derive(Debug)]
pub struct ScratchDir {
    path: PathBuf,
    is_here: bool,
    /// A signal runs no destructor, and what would be left behind is gigabytes of preallocated
    /// drives.
    remover: Child,
}

impl ScratchDir {
    /// In the first of the usual places that is on a disk and can be written.
    pub async fn on_disk() -> Result<Self> {
        let places = [std::env::temp_dir(), PathBuf::from("/var/tmp"), PathBuf::from(".")];
        for place in places.into_iter().filter_map(|place| path::absolute(place).ok()) {
            if !Backing::of(&place).is_volatile()
                && let Ok(made) = Self::on(&Machine::localhost(), &place).await
            {
                return Ok(made);
            }
        }
        let why = "neither the temporary directory, /var/tmp nor the current directory is on a \
                   disk that can be written; set TMPDIR to a directory that is";
        Err(Error::Settings(why.into()))
    }

    /// In `parent`, which is made if need be.
    pub async fn under(parent: &Path) -> Result<Self> {
        std::fs::create_dir_all(parent).doing_to("create", parent)?;
        let parent = path::absolute(parent).doing_to("open", parent)?;
        Self::on(&Machine::localhost(), &parent).await
    }

    /// In a directory that exists on `machine`.
    pub fn on<'a>(machine: &'a Machine, parent: &Path) -> BoxFuture<'a, Result<Self>> {
        let name = String::from_iter((0..8).map(|_| fastrand::alphanumeric()));
        let path = parent.join(format!("milonga-{name}"));
        Box::pin(async move {
            let mut command = machine.script(MAKE_THEN_REMOVE, &[path.as_ref()]);
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
            let mut remover = command.spawn().doing_to("run", command.get_program().as_ref())?;
            let output = remover.stdout.take().expect("its output is piped");
            let output = ChildStdout::from_std(output).doing("watch a shell's output")?;
            let mut lines = BufReader::new(output).lines();
            // A user's shell can print other lines as it starts.
            while let Ok(Some(line)) = lines.next_line().await {
                if line == "made" {
                    return Ok(Self { path, is_here: machine.is_this_machine(), remover });
                }
            }
            let said = remover.wait_with_output().doing("wait for a shell")?.stderr;
            let why = String::from_utf8_lossy(&said).trim().into();
            Err(Error::Process { name: machine.qualify("making a folder"), why })
        })
    }

    /// Its path on its machine.
    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for ScratchDir {
    fn drop(&mut self) {
        // These fail only if the remover was killed or its connection was lost.
        let _ = self.remover.stdin.take().map(|mut input| input.write_all(b"\n"));
        let _ = self.remover.wait();
        if self.is_here {
            let _ = std::fs::remove_dir_all(&self.path);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn removal_needs_no_destructor() {
        let mut scratch = ScratchDir::on_disk().await.unwrap();
        std::fs::write(scratch.path().join("drive"), "data").unwrap();
        drop(scratch.remover.stdin.take());
        scratch.remover.wait().unwrap();
        assert!(!scratch.path().exists());
    }
}
