//! Running the binary to its end.

use std::path::{Path, PathBuf};
use std::process::Stdio;

use milonga_control::ClusterStatus;
use serde_json::Value;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use super::{BINARY, bounded, eventually};

/// The binary, with no settings from the environment.
pub(crate) fn milonga(arguments: &str) -> Command {
    let mut command = Command::new(BINARY);
    command
        .args(arguments.split_whitespace())
        .env_remove("MILONGA_CLUSTER")
        .env_remove("MILONGA_TLS")
        .env_remove("RUST_LOG");
    command
}

pub(crate) async fn run(command: &mut Command, input: &[u8]) -> Ran {
    let name = format!("{:?}", command.as_std());
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.kill_on_drop(true).spawn().expect(&name);
    let mut stdin = child.stdin.take().unwrap();
    // A command may end without reading all of it.
    let feed = async move { drop(stdin.write_all(input).await) };
    let ((), output) = tokio::join!(feed, bounded(&name, child.wait_with_output()));
    let output = output.unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr).into();
    Ran { name, status: output.status.code(), stdout: output.stdout, stderr }
}

/// A copy that this process wrote could not be run while it is open in a child that another test
/// is starting.
pub(crate) async fn copy_program(from: impl AsRef<Path>, to: &Path) {
    run(Command::new("cp").arg(from.as_ref()).arg(to), b"").await.ok();
}

/// A command that has ended.
#[must_use]
pub(crate) struct Ran {
    name: String,
    status: Option<i32>,
    pub(crate) stdout: Vec<u8>,
    pub(crate) stderr: String,
}

impl Ran {
    pub(crate) fn succeeded(&self) -> bool {
        self.status == Some(0)
    }

    /// Checks that it succeeded, and gives its output.
    #[track_caller]
    pub(crate) fn ok(&self) -> String {
        self.fails(0, "")
    }

    /// Checks its exit status and its complaint, and gives its output.
    #[track_caller]
    pub(crate) fn fails(&self, status: i32, complaint: &str) -> String {
        let Self { name, stderr, .. } = self;
        let stdout = String::from_utf8_lossy(&self.stdout);
        assert_eq!(self.status, Some(status), "{name}\n{stdout}\n{stderr}");
        assert!(stderr.contains(complaint), "{name} does not say {complaint:?}:\n{stderr}");
        stdout.into()
    }

    /// Checks that it succeeded, and gives the JSON that it printed.
    #[track_caller]
    pub(crate) fn json(&self) -> Value {
        serde_json::from_str(&self.ok()).unwrap()
    }
}

/// The binary, as run in the folder of a cluster file.
#[derive(Clone)]
pub(crate) struct Cli(pub(crate) PathBuf);

impl Cli {
    pub(crate) fn command(&self, arguments: &str) -> Command {
        let mut command = milonga(arguments);
        command.env("MILONGA_CLUSTER", &self.0).current_dir(self.0.parent().unwrap());
        command
    }

    pub(crate) async fn run(&self, arguments: &str) -> Ran {
        self.feed(arguments, "").await
    }

    pub(crate) async fn feed(&self, arguments: &str, input: impl AsRef<[u8]>) -> Ran {
        run(&mut self.command(arguments), input.as_ref()).await
    }

    /// The first status that is `wanted`.
    pub(crate) async fn until(&self, wanted: impl Fn(&ClusterStatus) -> bool) -> ClusterStatus {
        eventually(async || {
            let ran = self.run("status --json").await;
            let status = serde_json::from_slice(&ran.stdout).map_err(|_| ran.stderr)?;
            if wanted(&status) { Ok(status) } else { Err(format!("{status:?}")) }
        })
        .await
    }

    /// The first status with this in a warning.
    pub(crate) async fn warns(&self, text: &str) -> ClusterStatus {
        self.until(|status| status.warnings.iter().any(|warning| warning.contains(text))).await
    }

    pub(crate) async fn healthy(&self) -> ClusterStatus {
        self.until(|status| status.healthy).await
    }
}
