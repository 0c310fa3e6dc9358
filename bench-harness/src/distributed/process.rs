//! A run's end of one generator process.

use std::time::Duration;

use milonga_local::{Doing, Machine};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout};
use tokio::time::timeout;

use super::LoadSlice;
use super::protocol::FromGenerator;
use crate::{Error, Result};

/// Time for the calls in flight to time out, and then the trims that follow them.
const TIDYING: Duration = Duration::from_secs(60);

/// Dropping it kills the process.
pub(super) struct GeneratorProcess {
    pub(super) host: String,
    pub(super) slice: LoadSlice,
    child: Child,
    output: Lines<BufReader<ChildStdout>>,
}

impl GeneratorProcess {
    pub(super) fn start(machine: &Machine, slice: LoadSlice) -> Result<Self> {
        let host = machine.name().to_owned();
        let child = machine.command(["bench", "generate"]).spawn();
        let mut child = child.doing(&format!("start a generator on {host}"))?;
        let output = BufReader::new(child.stdout.take().expect("it is piped")).lines();
        Ok(Self { host, slice, child, output })
    }

    /// If the process is gone, [`GeneratorProcess::receive`] says why.
    pub(super) async fn send(&mut self, lines: &str) {
        if let Some(input) = &mut self.child.stdin {
            let _ = input.write_all(lines.as_bytes()).await;
        }
    }

    pub(super) async fn receive(&mut self) -> Result<FromGenerator> {
        let line = self.output.next_line().await.map_err(|error| self.broken(error))?;
        let Some(line) = line else {
            let ended = self.child.wait().await.doing("wait for a generator")?;
            return Err(self.broken(format_args!("it ended with {ended}")));
        };
        match serde_json::from_str(&line) {
            Ok(FromGenerator::Failed(why)) => {
                Err(Error::Generator { host: self.host.clone(), why })
            }
            Ok(message) => Ok(message),
            Err(_) => Err(self.broken(format_args!(
                "it printed \"{:.80}\"; nothing else may write to its standard output, not even a \
                 login script",
                line.escape_debug().to_string()
            ))),
        }
    }

    /// Ends its input, and waits for it to tidy up. Gives the error that it met meanwhile.
    pub(super) async fn shut_down(&mut self) -> Option<Error> {
        self.child.stdin = None;
        let last_error = async {
            loop {
                match self.receive().await {
                    Ok(_) => {}
                    Err(error @ Error::Generator { .. }) => return Some(error),
                    Err(_) => return None,
                }
            }
        };
        let ended = timeout(TIDYING, last_error).await;
        ended.unwrap_or_else(|_| Some(self.broken(format_args!("it did not stop in {TIDYING:?}"))))
    }

    pub(super) fn broken(&self, why: impl ToString) -> Error {
        let name = format!("the generator on {}", self.host);
        milonga_local::Error::Process { name, why: why.to_string() }.into()
    }
}
