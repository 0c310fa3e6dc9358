//! A transaction over two objects: a node leaves the free list and enters the allocation table.
//!
//! Schedulers race for too few nodes. No node goes to two jobs, and none is lost between the two.

use milonga_objects::{Error, Map, Runtime, Set};

const NODES: u32 = 10;
const JOBS_EACH: usize = 4;

struct Scheduler {
    runtime: Runtime,
    free: Set<u32>,
    allocated: Map<u32, String>,
}

impl Scheduler {
    async fn connect(servers: &str) -> Result<Self, Error> {
        let runtime = Runtime::connect(servers).await?;
        let free = runtime.open("example/free").await?;
        let allocated = runtime.open("example/allocated").await?;
        Ok(Self { runtime, free, allocated })
    }

    /// Gives the job the lowest free node, if there is one.
    async fn allocate(&self, job: &str) -> Result<Option<u32>, Error> {
        self.runtime
            .transact(async |tx| {
                let Some(node) = self.free.scan_in(tx, .., 1).await?.pop() else { return Ok(None) };
                self.free.remove_in(tx, &node)?;
                self.allocated.put_in(tx, &node, job)?;
                Ok(Some(node))
            })
            .await
    }
}

/// The nodes that one scheduler's jobs got.
async fn schedule(servers: String, number: u32) -> Result<Vec<(u32, String)>, Error> {
    let (scheduler, mut granted) = (Scheduler::connect(&servers).await?, Vec::new());
    for job in 0..JOBS_EACH {
        let job = format!("job {number}.{job}");
        granted.extend(scheduler.allocate(&job).await?.map(|node| (node, job)));
    }
    scheduler.runtime.close().await;
    Ok(granted)
}

pub(crate) async fn run(servers: &str) -> Result<(), Error> {
    let Scheduler { runtime, free, allocated } = Scheduler::connect(servers).await?;
    for node in 0..NODES {
        free.insert(&node).await?;
    }

    let schedulers = [1, 2, 3].map(|number| tokio::spawn(schedule(servers.into(), number)));
    let mut granted = Vec::new();
    for scheduler in schedulers {
        granted.extend(scheduler.await.expect("a scheduler panicked")?);
    }
    granted.sort();

    assert_eq!(allocated.range(..).await?, granted);
    assert!(granted.iter().map(|(node, _)| *node).eq(0..NODES) && free.is_empty().await?);
    for (node, job) in granted {
        println!("node {node} runs {job}");
    }

    runtime.delete("example/free").await?;
    runtime.delete("example/allocated").await?;
    runtime.close().await;
    Ok(())
}

#[tokio::main]
async fn main() -> Result<(), Error> {
    run(std::env::args().nth(1).as_deref().unwrap_or("127.0.0.1:7400")).await
}
