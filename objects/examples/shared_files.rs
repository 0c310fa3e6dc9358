//! Three workers share three input files. One is paused past its lease, and each output is still
//! produced once and whole.
//!
//! A lock cannot stop a paused holder from writing when it wakes. So each writes a file of its own,
//! named by its fencing token, and publishes it in a transaction that requires the lock.

mod common;

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::sync::mpsc;
use std::time::Duration;

use milonga_objects::{LockError, LockRequest, Locks, Map, Runtime};

use self::common::{Failure, ended, process};

const LOCKS: &str = "example/locks";
const OUTPUTS: &str = "example/outputs";
const INPUTS: [&str; 3] = ["alpha", "beta", "gamma"];

/// Converts whatever is not done, and says how often it lost its lock.
async fn work(runtime: Runtime, folder: &Path, mut midway: impl FnMut()) -> Result<u32, Failure> {
    let locks: Locks = runtime.open(LOCKS).await?;
    let outputs: Map<String, String> = runtime.open(OUTPUTS).await?;
    let mut losses = 0;
    for input in INPUTS {
        loop {
            let request = LockRequest::from(input).ttl(Duration::from_millis(500));
            let guard = locks.acquire(request).await?;
            if outputs.contains_key(input).await? {
                break;
            }
            let output = format!("{input}.{}", guard.token());
            let text = fs::read_to_string(folder.join(input))?.to_uppercase();
            let (mut file, (first, rest)) = (File::create(folder.join(&output))?, text.split_at(2));
            file.write_all(first.as_bytes())?;
            midway();
            file.write_all(rest.as_bytes())?;
            file.sync_all()?;

            let publish = runtime.transact(async |tx| {
                guard.require_in(tx).await?;
                Ok(outputs.put_in(tx, input, &output)?)
            });
            match publish.await {
                Err(LockError::Lost) => losses += 1,
                published => break published?,
            }
            fs::remove_file(folder.join(output))?;
        }
    }
    Ok(losses)
}

pub(crate) async fn run(servers: &str) -> Result<(), Failure> {
    let folder = tempfile::tempdir()?;
    INPUTS.iter().try_for_each(|input| fs::write(folder.path().join(input), input))?;

    let ((pausing, paused), (wake, woken)) =
        (tokio::sync::oneshot::channel(), mpsc::channel::<()>());
    let (mut pausing, path) = (Some(pausing), folder.path().to_owned());
    let pause = move || _ = pausing.take().map(|tell| (tell.send(()), woken.recv()));
    let sleeper = process(servers, async move |runtime| work(runtime, &path, pause).await);
    paused.await?;
    let others = [(); 2].map(|()| {
        let path = folder.path().to_owned();
        process(servers, async move |runtime| work(runtime, &path, || ()).await)
    });
    for other in others {
        ended(other).await?;
    }
    drop(wake);
    assert_eq!(ended(sleeper).await?, 1);

    let runtime = Runtime::connect(servers).await?;
    let outputs = runtime.open::<Map<String, String>>(OUTPUTS).await?.range(..).await?;
    assert_eq!((outputs.len(), fs::read_dir(&folder)?.count()), (3, 6));
    for (input, output) in outputs {
        assert_eq!(fs::read_to_string(folder.path().join(&output))?, input.to_uppercase());
        println!("{input} became {output}");
    }
    runtime.delete(LOCKS).await?;
    runtime.delete(OUTPUTS).await?;
    runtime.close().await;
    Ok(())
}

#[tokio::main]
async fn main() -> Result<(), Failure> {
    run(&common::servers()).await
}
