//! Every place for a tenant's data, seen as keys that have texts.

use milonga_client::{Client, Error as LogError, Offset, StreamId};
use milonga_objects::namespace::{self, Mode, Nodes, Refusal};
use milonga_objects::{Envelope, LogMap, Map, Namespace, Queue, QueueError};
use milonga_runtime::{Error, Runtime};

use super::model::Key;
use super::{Failed, Use};

pub(super) const NAMESPACE: &str = "namespace";

pub(super) enum Store {
    /// [`StreamId::NONE`] for entries on no stream.
    Entries(Client, StreamId),
    Queue(Queue<String>),
    Map(Map<Key, String>),
    LogMap(LogMap<Key, String>),
    Znodes(Namespace),
}

impl Store {
    /// Only a reader hosts an object that nobody else does.
    pub(super) async fn open(runtime: &Runtime, usage: Use, reads: bool) -> Result<Self, Error> {
        let (name, client) = (&usage.name(), runtime.client().clone());
        Ok(match usage {
            Use::Trimmed | Use::Expiring | Use::Capped => {
                Self::Entries(client, StreamId::named(name))
            }
            Use::Streamless => Self::Entries(client, StreamId::NONE),
            Use::Backlog => Self::Queue(runtime.open(name).await?),
            Use::Unhosted if !reads => Self::Map(runtime.open_remote(name).await?),
            Use::Map | Use::Unhosted | Use::Deleted | Use::Archive | Use::BackedUp => {
                Self::Map(runtime.open(name).await?)
            }
            Use::LogMap => Self::LogMap(runtime.open(name).await?),
            Use::Znodes => Self::Znodes(runtime.open(NAMESPACE).await?),
        })
    }

    /// Whether a key can be written again.
    pub(super) fn has_keys(&self) -> bool {
        !matches!(self, Self::Entries(..) | Self::Queue(_))
    }

    pub(super) async fn put(&self, key: Key, text: String) -> Result<(), Error> {
        match self {
            Self::Entries(client, StreamId::NONE) => Ok(client.append(text).await.map(drop)?),
            Self::Entries(client, id) => Ok(client.multiappend(&[*id], text).await.map(drop)?),
            Self::Queue(queue) => match queue.push(Envelope::default(), &text).await {
                Err(QueueError::Runtime(error)) => Err(error),
                pushed => Ok(_ = pushed.expect("the message is valid")),
            },
            Self::Map(map) => map.put(&key, &text).await.map(drop),
            Self::LogMap(map) => map.put(&key, &text).await.map(drop),
            Self::Znodes(nodes) => {
                let path = &path(key);
                let written = match nodes.stat(path).await {
                    Ok(Some(_)) => nodes.set(path, text, None).await.map(drop),
                    Ok(None) => nodes.create(path, text, Mode::default()).await.map(drop),
                    Err(error) => Err(error),
                };
                written.map_err(|error| match error {
                    namespace::Error::Runtime(error) => error,
                    _ => panic!("the only writer of {path} is refused: {error}"),
                })
            }
        }
    }

    pub(super) async fn delete(&self, key: Key) -> Result<(), Failed> {
        match self {
            Self::Entries(..) | Self::Queue(_) => unreachable!("it has no keys"),
            Self::Map(map) => Ok(map.delete(&key).await.map(drop)?),
            Self::LogMap(map) => Ok(map.delete(&key).await.map(drop)?),
            Self::Znodes(nodes) => match nodes.delete(&path(key), None).await {
                Err(error) if error.refusal() != Some(Refusal::NoNode) => Err(error.into()),
                _ => Ok(()),
            },
        }
    }

    /// All that it holds. For entries on no stream, that is with the rest of the log.
    pub(super) async fn texts(&self) -> Result<Vec<Vec<u8>>, Failed> {
        Ok(match self {
            Self::Entries(client, id) => {
                entries(client, *id).await?.into_iter().map(|(_, text)| text).collect()
            }
            Self::Queue(_) => unreachable!("only a worker sees messages"),
            Self::Map(map) => map.range(..).await?.into_iter().map(|it| it.1.into()).collect(),
            Self::LogMap(map) => {
                let keys = map.keys(.., usize::MAX).await?;
                let texts = futures_util::future::try_join_all(keys.iter().map(|it| map.get(it)));
                texts.await?.into_iter().flatten().map(Vec::from).collect()
            }
            Self::Znodes(nodes) => {
                let all = |nodes: &Nodes| {
                    let data = |name| Some(nodes.get(&format!("/{name}")).ok()?.data?.to_vec());
                    nodes.children("/").filter_map(data).collect()
                };
                nodes.read(all).await?
            }
        })
    }
}

fn path(key: Key) -> String {
    format!("/{key}")
}

pub(super) async fn entries(
    client: &Client,
    stream: StreamId,
) -> Result<Vec<(Offset, Vec<u8>)>, LogError> {
    let mut reader = match stream {
        StreamId::NONE => client.read_log(None),
        _ => client.read_stream(stream, None),
    };
    let mut entries = Vec::new();
    while let Some(entry) = reader.next().await? {
        entries.push((entry.offset, entry.payload.into()));
    }
    Ok(entries)
}
