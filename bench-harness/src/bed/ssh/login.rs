//! Running commands on another machine, through the system's `ssh`.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::error::Doing;
use crate::{Error, Result};

/// Nobody is there to answer a prompt, and a machine that has gone must not be waited for long.
const OPTIONS: [&str; 4] =
    ["BatchMode=yes", "ConnectTimeout=10", "ServerAliveInterval=5", "ServerAliveCountMax=3"];

/// Prints its id and becomes a program, beside a loop that passes on signals and kills it when the
/// input ends. The loop is in its process group, so the id stays taken while it might be used.
const SUPERVISE: &str = r#"echo "pid $$"; exec 3<&0; (while read -r signal; do kill -s "$signal" $$; done; kill -s KILL -- -$$) <&3 >/dev/null 2>&1 & exec "$@" </dev/null 3<&-"#;

/// How to reach a machine.
#[derive(Clone, Debug)]
pub(crate) struct Login {
    pub(crate) destination: String,
    /// In place of the user's own configuration of `ssh`.
    pub(crate) config: Option<PathBuf>,
}

impl Login {
    pub(crate) fn program(
        &self,
        program: &Path,
        arguments: impl IntoIterator<Item = impl AsRef<OsStr>>,
    ) -> Command {
        let mut line = b"exec".to_vec();
        let mut add = |word: &OsStr| line.extend([b" ", &*quoted(word.as_bytes())].concat());
        add(program.as_ref());
        arguments.into_iter().for_each(|argument| add(argument.as_ref()));

        let mut command = Command::new("ssh");
        command.args(self.config.iter().flat_map(|config| [OsStr::new("-F"), config.as_ref()]));
        command.args(OPTIONS.iter().flat_map(|option| ["-o", option]));
        command.arg("-T").arg("--").arg(&self.destination).arg(OsString::from_vec(line));
        command.process_group(0);
        command
    }

    /// Runs a script of `sh`, whatever the user's own shell is.
    pub(super) fn script<'a>(
        &self,
        script: &'a str,
        arguments: impl IntoIterator<Item = &'a OsStr>,
    ) -> Command {
        let start = ["-c", script, "milonga"].map(OsStr::new);
        self.program("sh".as_ref(), start.into_iter().chain(arguments))
    }

    /// Runs a program that gets each signal that a line of the input names, and SIGKILL at its end.
    pub(crate) fn supervised<'a>(
        &self,
        program: &'a Path,
        arguments: impl Iterator<Item = &'a OsStr>,
    ) -> Command {
        self.script(SUPERVISE, [program.as_os_str()].into_iter().chain(arguments))
    }

    /// Runs a command of this login to its end.
    pub(super) async fn finish(&self, what: &str, command: Command, input: Stdio) -> Result<()> {
        let mut command = tokio::process::Command::from(command);
        command.stdin(input).stdout(Stdio::null()).stderr(Stdio::piped()).kill_on_drop(true);
        let ended = async { command.spawn()?.wait_with_output().await };
        let output = ended.await.doing("run ssh")?;
        if output.status.success() { Ok(()) } else { Err(self.failure(what, &output.stderr)) }
    }

    pub(super) fn failure(&self, what: &str, said: &[u8]) -> Error {
        let name = format!("{what} on {}", self.destination);
        Error::Process { name, why: String::from_utf8_lossy(said).trim().into() }
    }
}

/// `ssh` takes one line for the other machine's shell, in which a word has to stay one word. No
/// argument of a process can hold a zero byte, so such a word is left for `spawn` to refuse.
fn quoted(word: &[u8]) -> std::borrow::Cow<'_, [u8]> {
    shlex::bytes::try_quote(word).unwrap_or(word.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shell_gets_each_argument_as_it_was() {
        let words = ["two words", "it's", "$HOME `id` \"*\"; \\", "", "-n"];
        let login = Login { destination: "-oProxyCommand=x".into(), config: None };
        let command = login.program("printf".as_ref(), ["%s\\n"].iter().chain(&words));
        let arguments: Vec<_> = command.get_args().collect();
        let [.., end_of_options, destination, line] = arguments[..] else { panic!() };
        assert_eq!([end_of_options, destination], ["--", "-oProxyCommand=x"]);
        let output = Command::new("sh").arg("-c").arg(line).output().unwrap().stdout;
        assert_eq!(Vec::from_iter(String::from_utf8(output).unwrap().lines()), words);
    }
}
