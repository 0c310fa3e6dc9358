//! Adding a field to a value, while a process that was built without it still runs.

use milonga_objects::{Error, History, Map, Runtime};
use serde::{Deserialize, Serialize};

const NAME: &str = "example/hosts";

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct OldHost {
    cores: u32,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct NewHost {
    cores: u32,
    /// The default is for the values that older builds write.
    #[serde(default)]
    rack: String,
}

pub(crate) async fn run(servers: &str) -> Result<(), Error> {
    let (before, after) = (Runtime::connect(servers).await?, Runtime::connect(servers).await?);
    let old: Map<String, OldHost> = before.open(NAME).await?;
    let new: Map<String, NewHost> = after.open(NAME).await?;

    // Each reads what the other wrote.
    let birch = NewHost { cores: 64, rack: "r2".into() };
    old.put("alder", &OldHost { cores: 8 }).await?;
    let offset = new.put("birch", &birch).await?;
    assert_eq!(new.get("alder").await?, Some(NewHost { cores: 8, rack: String::new() }));
    assert_eq!(old.get("birch").await?, Some(OldHost { cores: 64 }));

    // The older build writes a checkpoint, and the updates themselves are forgotten.
    old.handle().keep_history(History::Bytes(0)).await?;
    old.handle().checkpoint().await?;
    let past = after.open_at::<Map<String, NewHost>>(NAME, offset.next()).await;
    assert!(matches!(past, Err(Error::Forgotten(_))));

    // A view holds values as bytes, so that checkpoint has the field which its writer cannot name.
    let later = Runtime::connect(servers).await?;
    let restored: Map<String, NewHost> = later.open(NAME).await?;
    assert_eq!(restored.get("birch").await?, Some(birch));
    println!("from the older build's checkpoint: {:?}", restored.range(..).await?);

    // The older build could still read that value and put it back without its rack. Once the newer
    // states a version, it cannot.
    let _new = new.with_version(1).await?;
    let read = old.get("birch").await?.expect("it was put above");
    assert!(matches!(old.put("birch", &read).await, Err(Error::Outdated(_))));

    later.delete(NAME).await?;
    tokio::join!(before.close(), after.close(), later.close());
    Ok(())
}

#[tokio::main]
async fn main() -> Result<(), Error> {
    run(std::env::args().nth(1).as_deref().unwrap_or("127.0.0.1:7400")).await
}
