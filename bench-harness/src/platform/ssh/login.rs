//! Running commands on another machine, through the system's `ssh`.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;
use std::process::Command;

use milonga_local::{Launcher, Locality, ScratchDir};

/// Nobody is there to answer a prompt, and a machine that has gone must not be waited for long.
const OPTIONS: [&str; 4] =
    ["BatchMode=yes", "ConnectTimeout=10", "ServerAliveInterval=5", "ServerAliveCountMax=3"];

/// How to log in to a machine.
#[derive(Debug)]
pub(super) struct Login {
    pub(super) destination: String,
    /// In place of the user's own configuration of `ssh`.
    pub(super) config: Option<PathBuf>,
    /// The folder that the program was copied to, which lasts as long as it may be run.
    pub(super) _installed: Option<ScratchDir>,
}

impl Launcher for Login {
    fn locality(&self) -> Locality {
        Locality::Remote
    }

    fn command(&self, program: &OsStr, arguments: &[&OsStr]) -> Command {
        let mut line = b"exec".to_vec();
        for word in [program].iter().chain(arguments) {
            line.push(b' ');
            line.extend_from_slice(&quoted(word.as_bytes()));
        }

        let mut command = Command::new("ssh");
        command.args(self.config.iter().flat_map(|config| [OsStr::new("-F"), config.as_ref()]));
        command.args(OPTIONS.iter().flat_map(|option| ["-o", option]));
        command.arg("-T").arg("--").arg(&self.destination).arg(OsString::from_vec(line));
        command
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
        let login =
            Login { destination: "-oProxyCommand=x".into(), config: None, _installed: None };
        let command = login.command(
            "printf".as_ref(),
            &Vec::from_iter(["%s\\n"].iter().chain(&words).map(OsStr::new)),
        );
        let arguments: Vec<_> = command.get_args().collect();
        let [.., end_of_options, destination, line] = arguments[..] else { panic!() };
        assert_eq!([end_of_options, destination], ["--", "-oProxyCommand=x"]);
        let output = Command::new("sh").arg("-c").arg(line).output().unwrap().stdout;
        assert_eq!(Vec::from_iter(String::from_utf8(output).unwrap().lines()), words);
    }
}
