//! A folder on another machine that goes away however its owner ends.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};

use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::ChildStdout;

use super::Login;
use crate::Result;
use crate::error::Doing;

/// Makes the folder, and removes it after a line of input. If the input just ends, the owner was
/// killed, and the servers that write there are first given a moment to die too.
const JANITOR: &str = r#"trap '' PIPE HUP; made=$(mktemp -d "$1/milonga-XXXXXXXX") || exit; echo "made $made"; read -r _ || sleep 1; exec rm -rf -- "$made""#;
const INSTALL: &str = r#"cat >"$1" && chmod +x "$1" && "$1" --version"#;
const ALL_EXIST: &str =
    r#"for drive; do [ -e "$drive" ] || { echo "$drive does not exist" >&2; exit 1; }; done"#;
const ON_DISK: &str = r#"[ "$(stat -f -c %T "$1")" != tmpfs ] || { echo "$1 is in memory; give the inventory a directory on a disk" >&2; exit 1; }"#;
const FURNISH: &str = r#"cat >"$1" && mkdir "$2""#;

#[derive(Debug)]
pub(crate) struct Folder {
    pub(crate) login: Login,
    pub(crate) path: PathBuf,
    janitor: Child,
}

impl Folder {
    /// Unlike /tmp, it is nearly always on a disk.
    pub(crate) const DEFAULT_PARENT: &str = "/var/tmp";

    pub(crate) async fn make(login: Login, parent: &Path) -> Result<Self> {
        let mut command = login.script(JANITOR, [parent.as_os_str()]);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut janitor = command.spawn().doing("run ssh")?;
        let output = janitor.stdout.take().expect("its output is piped");
        let mut lines = BufReader::new(ChildStdout::from_std(output).doing("watch ssh")?).lines();
        // A user's shell can print other lines as it starts.
        while let Ok(Some(line)) = lines.next_line().await {
            if let Some(path) = line.strip_prefix("made ") {
                return Ok(Self { login, path: path.into(), janitor });
            }
        }
        let said = janitor.wait_with_output().doing("wait for ssh")?.stderr;
        Err(login.failure("making a folder", &said))
    }

    /// Copies a program into it, checks that it runs there, and gives its path.
    pub(crate) async fn install(&self, binary: &Path) -> Result<PathBuf> {
        let copy = self.path.join("milonga");
        self.send("installing milonga", INSTALL, binary, &[&copy]).await.map(|()| copy)
    }

    /// Checks that `drives` exist, since `format` would make a file of a mistyped one. With none,
    /// data will be kept in the folder, which must then be on a disk.
    pub(crate) async fn check_drives(&self, drives: &[PathBuf]) -> Result<()> {
        let command = match drives {
            [] => self.login.script(ON_DISK, [self.path.as_os_str()]),
            _ => self.login.script(ALL_EXIST, drives.iter().map(|drive| drive.as_os_str())),
        };
        self.login.finish("checking the drives", command, Stdio::null()).await
    }

    /// Copies `file` into it, and makes `subfolder`.
    pub(crate) async fn furnish(&self, file: &Path, subfolder: &str) -> Result<()> {
        let copy = self.path.join(file.file_name().unwrap_or_default());
        self.send("copying a file", FURNISH, file, &[&copy, &self.path.join(subfolder)]).await
    }

    async fn send(&self, what: &str, script: &str, file: &Path, paths: &[&Path]) -> Result<()> {
        let input = File::open(file).doing_to("read", file)?;
        let command = self.login.script(script, paths.iter().map(|path| path.as_os_str()));
        self.login.finish(what, command, input.into()).await
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        // These fail only if the connection is lost, and then the janitor's input has ended.
        let _ = self.janitor.stdin.take().map(|mut input| input.write_all(b"\n"));
        let _ = self.janitor.wait();
    }
}
