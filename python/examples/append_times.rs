//! The Rust side of tests/bench.py: `append_times SERVERS`.
//!
//! For each number on standard input, it makes that many appends of 100 bytes, one at a time, and
//! prints a line of their times in seconds.

use std::error::Error;
use std::time::Instant;
use std::{env, io};

use milonga_objects::client::{Client, StreamId};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let client = Client::connect(env::args().nth(1).ok_or("usage: append_times SERVERS")?).await?;
    let streams = [StreamId::named("one")];
    for count in io::stdin().lines() {
        let mut times = Vec::new();
        for _ in 0..count?.parse::<usize>()? {
            let began = Instant::now();
            client.multiappend(&streams, &[b'x'; 100][..]).await?;
            times.push(began.elapsed());
        }
        println!(
            "{}",
            Vec::from_iter(times.iter().map(|it| it.as_secs_f64().to_string())).join(" ")
        );
    }
    Ok(())
}
