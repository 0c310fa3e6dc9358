//! What the samples hold from format 2 on, besides [`history`](super::history).

use std::time::Duration;

use milonga_client::{Client, StreamId};
use milonga_objects::namespace::server::{Requester, Txn, TxnResult};
use milonga_objects::namespace::{Grant, Identity, Mode, Op, Rights};
use milonga_objects::{
    Config, Error, History, Index, IndexedMap, Map, Namespace, Register, Retention, Runtime, Scan,
    Streams,
};

use super::{Outcome, TWINS};
use crate::support::read_all;

/// Those that hold retention and consumers' positions are not listed.
pub(super) const OBJECTS: usize = 3 * TWINS.len();
const VERSION: u32 = 3;
const CENTURY: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

/// MessagePack would change this, so it is stored as a tagged value.
type Tagged = (Option<Option<u8>>, i128, f32, String);

fn tagged() -> Tagged {
    (Some(None), i128::MIN, -0.5, "é".into())
}

fn retention() -> Retention {
    Retention::FOREVER.with_size(1 << 20).with_age(CENTURY)
}

/// One of each way to prove who one is.
fn identities() -> [Identity; 3] {
    [Identity::digest("ana:secret"), Identity::sasl("ana"), Identity::x509("CN=ana")]
}

struct Objects {
    words: IndexedMap<u32, String>,
    by_word: Index<String, u32, String>,
    by_letter: Index<char, u32, String>,
    versioned: Register<Tagged>,
    guarded: Namespace,
}

impl Objects {
    async fn open(runtime: &Runtime, twin: &str) -> Outcome<Self> {
        let mut words = runtime.open::<Map<u32, String>>(&format!("{twin}-words")).await?.indexed();
        Ok(Self {
            by_word: words.unique_index("word", |word| [word.clone()]).await?,
            by_letter: words.index("letter", |word| Vec::from_iter(word.chars())).await?,
            words,
            versioned: runtime.open(&format!("{twin}-versioned")).await?,
            guarded: runtime.open(&format!("{twin}-guarded")).await?,
        })
    }

    /// A node whose ACL names the list of a session's identities, and outlives that session.
    async fn guard_a_node(&self) -> Outcome {
        let (log, (create, _)) =
            (self.guarded.handle(), Txn::create_session(Duration::from_secs(60))?);
        let TxnResult::Attached(attachment, _) = log.update(create).await? else { panic!() };
        let ([first, others @ ..], mut txns) = (identities(), Vec::new());
        let mut requester = Requester::new(Some(attachment), first);
        others.into_iter().for_each(|identity| requester.add_identity(identity));
        let mode =
            Mode::default().acl(vec![Grant { rights: Rights::ALL, to: Identity::creator() }]);
        requester.request(
            [Op::Create { path: "/own".into(), data: Some("mine".into()), mode }],
            &mut txns,
        );
        for txn in txns.into_iter().chain([Txn::close_session(attachment)]) {
            log.update(txn).await?;
        }
        Ok(())
    }
}

pub(super) async fn write(client: &Client) -> Outcome {
    let runtime = Runtime::new(client.clone(), Config::default());
    let (streams, orders) = (Streams::new(&runtime), client.name_stream("orders").await?);
    let offsets = client.append_many(&[orders], ["one", "two", "three"]).await;
    let offsets = offsets.into_iter().collect::<Result<Vec<_>, _>>()?;
    streams.retain("orders", retention()).await?;
    streams.consumer("orders", "billing").await?.skip_to(offsets[2]).await?;
    streams.consumer("orders", "deleted").await?.delete().await?;

    for twin in TWINS {
        let plain: Map<u32, String> = runtime.open(&format!("{twin}-words")).await?;
        plain.handle().keep_history(History::All).await?;
        plain.put(&1, "ab").await?;
        plain.indexed().index("dropped", |word| [word.len()]).await?;
        plain.drop_index("dropped").await?;
        let objects = Objects::open(&runtime, twin).await?;
        objects.words.put(&2, "bc").await?;
        objects.words.put(&3, "deleted").await?;
        // This handle declares no index, which its update has to say.
        plain.delete(&3).await?;
        objects.versioned.with_version(VERSION).await?.set(&tagged()).await?;
        objects.guard_a_node().await?;
        if twin == "checkpointed" {
            plain.handle().checkpoint().await?;
            objects.versioned.handle().checkpoint().await?;
            objects.guarded.handle().checkpoint().await?;
        }
    }
    Ok(())
}

pub(super) async fn assert_whole(runtime: &Runtime) -> Outcome {
    let (streams, orders) = (Streams::new(runtime), StreamId::named("orders"));
    let entries = read_all(runtime.client().read_stream(orders, None)).await;
    assert_eq!(Vec::from_iter(entries.iter().map(|(_, entry)| entry)), ["one", "two", "three"]);
    let listed = streams.list().await?.into_iter().find(|stream| stream.id == orders).unwrap();
    assert_eq!((listed.name.as_deref(), listed.retention), (Some("orders"), retention()));
    let consumers = Vec::from_iter(listed.consumers.iter().map(|it| (&*it.name, it.lag)));
    assert_eq!(consumers, [("billing", 1)]);

    for twin in TWINS {
        // Before they are declared, which would build them again.
        let name = format!("{twin}-words");
        assert_eq!(
            runtime.open::<Map<u32, String>>(&name).await?.indexes().await?,
            ["letter", "word"]
        );
        let other_keys = runtime.open::<Map<String, String>>(&name).await;
        assert!(matches!(other_keys, Err(Error::WrongKeyType { .. })));
        let Objects { by_word, by_letter, versioned, guarded, .. } =
            Objects::open(runtime, twin).await?;
        assert_eq!(by_word.get("bc").await?, Some((2, "bc".into())));
        let rows = by_letter.page(&mut Scan::all(), 9).await?.into_iter();
        let rows = Vec::from_iter(rows.map(|(letter, key, _)| (letter, key)));
        assert_eq!(rows, [('a', 1), ('b', 1), ('b', 2), ('c', 2)]);

        assert_eq!(versioned.handle().values_version().await?, VERSION);
        assert_eq!(versioned.get().await?, Some(tagged()));

        assert!(guarded.get("/own").await.is_err());
        for identity in identities() {
            assert_eq!(guarded.acting_as([identity]).get("/own").await?.0, b"mine");
        }
    }
    Ok(())
}
