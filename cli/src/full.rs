//! Adding what holds the space to a refusal on a full log. The library's error says what to do.

use std::path::PathBuf;
use std::time::Duration;

use clap::ArgMatches;
use milonga_client::Client;
use tokio::time::timeout;

use crate::error::Error;
use crate::runtime::block_on;
use crate::target::Target;

/// How long a message is held back for the holders.
const PATIENCE: Duration = Duration::from_secs(1);

/// An unknown outcome, or the account of many lines, keeps only the text of its cause.
fn tells_of_full_log(message: &str) -> bool {
    message.contains(&milonga_client::Error::Full.to_string())
}

/// A message, with more lines if it is about a full log.
pub(crate) async fn explain(message: String, client: &Client) -> String {
    match tells_of_full_log(&message) {
        true => message + &holders(async { Ok(client.clone()) }).await,
        false => message,
    }
}

/// The same, for the error that ends any command. `arguments` are those of its last subcommand.
pub(crate) fn explain_failure(error: Error, arguments: &ArgMatches) -> Error {
    let value = |name| arguments.try_get_raw(name).ok()??.next();
    let Some(cluster) = value("cluster").filter(|_| tells_of_full_log(&error.to_string())) else {
        return error;
    };
    let connect = async {
        let target = Target::parse(&cluster.to_string_lossy(), value("tls").map(PathBuf::from))?;
        target.connect(PATIENCE).await
    };
    let lines = block_on(async { Ok(holders(connect).await) }).unwrap_or_default();
    Error::new(error.status(), format!("{error}{lines}"))
}

async fn holders(client: impl Future<Output = Result<Client, Error>>) -> String {
    let ask = async {
        let client = client.await.ok()?;
        tokio::try_join!(client.space(), client.space_holders()).ok()
    };
    // The refusal matters more than why its holders are not known.
    let (space, holders) = timeout(PATIENCE, ask).await.ok().flatten().unwrap_or_default();
    let mut lines = String::new();
    if !holders.is_empty() {
        lines += &format!("\n  what holds the space: {holders}");
    }
    if space.is_held {
        lines += "\n  a backup is keeping objects' history until it ends";
    }
    lines
}
