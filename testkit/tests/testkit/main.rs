//! The kit, as an application's tests use it.

mod faults;
mod process;
mod starting;
mod streams;

use milonga_client::Client;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// Every payload in the log, with spaces between.
async fn log(client: &Client) -> Result<String> {
    let (mut reader, mut payloads) = (client.read_log(None), Vec::new());
    while let Some(entry) = reader.next().await? {
        payloads.push(String::from_utf8(entry.payload.to_vec())?);
    }
    Ok(payloads.join(" "))
}
