//! The Rust side of tests/test_sharing.py: `typed_peer SERVERS PREFIX open|write|check`.
//!
//! It opens some typed objects, and then writes known data to them, or checks that they have it.

use std::collections::BTreeMap;
use std::env;
use std::error::Error;
use std::time::Duration;

use milonga_objects::{Counter, Envelope, Map, Queue, Runtime, Set};
use serde::{Deserialize, Serialize};

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Host {
    cores: u32,
    offset: i64,
    load: f32,
    is_up: bool,
    name: String,
    #[serde(with = "serde_bytes")]
    secret: Vec<u8>,
    rack: Option<String>,
    spare: Option<u8>,
    place: (u8, char),
    ports: BTreeMap<u16, String>,
    drives: Vec<Drive>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
enum Drive {
    Missing,
    File(String),
    Nvme { size: u64 },
}

#[derive(Debug, PartialEq, PartialOrd, Serialize, Deserialize)]
struct Seat {
    row: u8,
    holder: Option<String>,
    class: Class,
}

#[derive(Debug, PartialEq, PartialOrd, Serialize, Deserialize)]
enum Class {
    Plain,
    Box(i16),
}

fn host() -> Host {
    Host {
        cores: 32,
        offset: i64::MIN,
        load: 0.5,
        is_up: true,
        name: "café".into(),
        secret: vec![0, 0xFF],
        rack: Some("a".into()),
        spare: None,
        place: (3, 'x'),
        ports: BTreeMap::from([(22, "ssh".into())]),
        drives: vec![Drive::Missing, Drive::File("/d".into()), Drive::Nvme { size: u64::MAX }],
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let [_, servers, prefix, action] = &Vec::from_iter(env::args())[..] else {
        return Err("usage: typed_peer SERVERS PREFIX open|write|check".into());
    };
    let runtime = Runtime::connect(servers).await?;
    let hosts: Map<String, Host> = runtime.open(&format!("{prefix}hosts")).await?;
    let seats: Map<Seat, i128> = runtime.open(&format!("{prefix}seats")).await?;
    let ids: Set<u32> = runtime.open(&format!("{prefix}ids")).await?;
    let total: Counter = runtime.open(&format!("{prefix}total")).await?;
    let jobs: Queue<Drive> = runtime.open(&format!("{prefix}jobs")).await?;
    let sold = [
        (Seat { row: 1, holder: None, class: Class::Plain }, 7),
        (Seat { row: 1, holder: Some("ana".into()), class: Class::Box(-2) }, 1 << 100),
    ];
    let job = Drive::Nvme { size: 1 };

    if action == "write" {
        hosts.put("db1", &host()).await?;
        for (seat, price) in &sold {
            seats.put(seat, price).await?;
        }
        ids.insert(&u32::MAX).await?;
        total.add(-3).await?;
        jobs.push(Envelope::group("g"), &job).await?;
    } else if action == "check" {
        assert_eq!(hosts.range(..).await?, [("db1".into(), host())]);
        assert_eq!(seats.range(..).await?, sold);
        assert_eq!(ids.scan(.., 2).await?, [u32::MAX]);
        assert_eq!(total.get().await?, -3);
        let delivery = jobs.worker(Duration::from_secs(60))?.claim_until_drained().await?;
        let delivery = delivery.ok_or("there is no job")?;
        assert_eq!((delivery.group(), delivery.body()?), (Some("g"), job));
    }
    runtime.close().await;
    Ok(())
}
