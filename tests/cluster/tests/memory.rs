//! What a runtime asks of the heap. It is alone in its process, so that the count is its own.

use std::alloc::System;
use std::error::Error;
use std::time::Duration;

use bytesize::MIB;
use milonga_local::{ClusterOptions, DataDir, LocalCluster};
use milonga_objects::{Config, Map, Runtime};
use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};
use tokio::time::sleep;

#[global_allocator]
static HEAP: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

const KEYS: usize = 150_000;
const KEY: usize = 16;
const VALUE: usize = 100;

fn held() -> usize {
    let stats = HEAP.stats();
    stats.bytes_allocated.saturating_sub(stats.bytes_deallocated)
}

/// Runs `work`, and gives the most that was seen to be held meanwhile.
async fn peak_during<E>(work: impl Future<Output = Result<(), E>>) -> Result<usize, E> {
    let mut peak = held();
    let watch = async {
        loop {
            sleep(Duration::from_millis(1)).await;
            peak = peak.max(held());
        }
    };
    tokio::select! {
        done = work => done?,
        () = watch => {}
    }
    Ok(peak)
}

#[tokio::test]
async fn a_map_takes_little_more_than_its_data_and_a_checkpoint_holds_no_copy_of_it()
-> Result<(), Box<dyn Error>> {
    let options = ClusterOptions {
        data_dir: DataDir::TemporaryIn(env!("CARGO_TARGET_TMPDIR").into()),
        suspicion_timeout: Some(Duration::from_secs(90)),
        ..ClusterOptions::new(env!("CARGO_BIN_EXE_milonga-under-test"))
    };
    let cluster = LocalCluster::start(options).await?;
    let config = Config::default().checkpoint_after(u64::MAX);
    let runtime = Runtime::new(cluster.endpoint().client().await?, config);
    let map: Map<String, String> = runtime.open("map").await?;
    let (mut keys, value) = (fastrand::Rng::with_seed(1), "v".repeat(VALUE));
    let mut add_keys = async || {
        for _ in 0..KEYS / 1000 {
            let mut tx = runtime.begin();
            for _ in 0..1000 {
                map.put_in(&mut tx, &format!("{:0KEY$x}", keys.u64(..)), &value)?;
            }
            tx.commit().await?;
            // That does not wait for the view, and one that fell behind would need buffers to read.
            map.len().await?;
        }
        Ok::<_, Box<dyn Error>>(held())
    };

    // The first half also pays for what does not grow, such as buffers.
    let (half, full) = (add_keys().await?, add_keys().await?);
    let peak = peak_during(map.handle().checkpoint()).await?;
    let each = (full - half) / KEYS;
    println!("{each} bytes a key, and {} KiB more during a checkpoint", (peak - full) >> 10);
    assert!(each < 2 * (KEY + VALUE), "that is with its version, which no checkpoint has dropped");
    assert!(peak - full < 8 * MIB as usize, "the checkpoint has over 30 MiB");
    Ok(())
}
