//! Connecting, the calls of the log, and opening objects.

use std::env;
use std::path::PathBuf;
use std::time::SystemTime;

use milonga_control::ClusterLocation;
use milonga_objects::client::{self, AppendId, Config, Slot};
use milonga_objects::{CommitId, Open, Retention, Runtime};
use pyo3::prelude::*;

use crate::args::{At, Payload, Seconds, Stream, Streams};
use crate::call::Call;
use crate::consumer::Consumer;
use crate::counter::Counter;
use crate::driver::Driver;
use crate::failure::Failure;
use crate::held::{Held, hold};
use crate::locks::{Lock, Request};
use crate::map::Map;
use crate::producer::Producer;
use crate::queue::Queue;
use crate::reader::{Reader, Source};
use crate::session::Session;
use crate::set::Set;
use crate::transaction::{Attempts, Snapshotted, Transaction};
use crate::value::Value;

#[pyclass(frozen, module = "milonga._native")]
pub(crate) struct Client(Held<Session>);

#[pyfunction]
pub(crate) fn connect(
    py: Python<'_>,
    cluster: Option<String>,
    tls: Option<PathBuf>,
    timeout: Seconds,
    retry_for: Seconds,
    read_only: bool,
) -> PyResult<Call> {
    let log = locate(cluster, tls)?.timeout(timeout.0);
    let log = if read_only { log.read_only() } else { log };
    let objects = milonga_objects::Config::default().retry_for(retry_for.0);
    Ok(Call::new(Driver::start(py)?, async move {
        Ok(Client(hold(Session::new(client::Client::connect_with(log).await?, objects))))
    }))
}

/// As for a command, an argument comes before a variable, and that before the cluster file.
fn locate(cluster: Option<String>, tls: Option<PathBuf>) -> Result<Config, Failure> {
    let variable = env::var_os(ClusterLocation::VARIABLE).map(|it| it.to_string_lossy().into());
    let cluster = cluster.or(variable).unwrap_or_else(|| ClusterLocation::DEFAULT.into());
    let (servers, name, files_tls) = match ClusterLocation::parse(&cluster)? {
        ClusterLocation::File(file) => (file.servers(), Some(file.name), file.tls),
        ClusterLocation::Servers(servers) => (servers, None, None),
    };
    let config = Config::new(Vec::from_iter(servers.iter().map(|it| it.as_str())).join(","));
    let config = name.as_deref().into_iter().fold(config, Config::cluster_name);
    let tls = tls.or(env::var_os(ClusterLocation::TLS_VARIABLE).map(Into::into)).or(files_tls);
    Ok(tls.into_iter().fold(config, Config::tls))
}

/// What came of one of many appends.
#[derive(IntoPyObject)]
enum Appended {
    At(u64),
    Failed(Failure),
}

async fn open<T: Open>(objects: &Runtime, name: &str, create: bool) -> Result<T, Failure> {
    Ok(if create { objects.open(name).await? } else { objects.open_existing(name).await? })
}

#[pymethods]
impl Client {
    fn close(&self) -> Call {
        Call::on(&self.0, |session| async move {
            session.close().await;
            Ok(())
        })
    }

    fn append(&self, payload: Payload, streams: Streams) -> Call {
        Call::on(&self.0, |session| async move {
            let log = session.log()?;
            let offset = log.multiappend(&streams.ids(), payload.0).await?;
            session.tell_names(&log, &streams).await;
            Ok(offset.0)
        })
    }

    /// Gives each entry's offset or exception, and how many are exceptions.
    fn append_many(&self, payloads: &Bound<'_, PyAny>, streams: Streams) -> PyResult<Call> {
        let payloads = payloads.try_iter()?.map(|payload| Ok(payload?.extract::<Payload>()?.0));
        let payloads: Vec<_> = payloads.collect::<PyResult<_>>()?;
        Ok(Call::on(&self.0, |session| async move {
            let log = session.log()?;
            let results = log.append_many(&streams.ids(), payloads).await;
            let failures = results.iter().filter(|result| result.is_err()).count();
            if failures < results.len() {
                session.tell_names(&log, &streams).await;
            }
            let results = results.into_iter().map(|result| match result {
                Ok(offset) => Appended::At(offset.0),
                Err(error) => Appended::Failed(error.into()),
            });
            Ok((Vec::from_iter(results), failures))
        }))
    }

    fn append_after(&self, last: Option<At>, payload: Payload, streams: Streams) -> Call {
        Call::on(&self.0, |session| async move {
            let (log, ids, last) = (session.log()?, streams.ids(), last.map(|it| it.0));
            let (first, others) =
                ids.split_first().ok_or_else(|| Failure::invalid("a condition needs a stream"))?;
            let offset = log.multiappend_after(*first, last, others, payload.0).await?;
            session.tell_names(&log, &streams).await;
            Ok(offset.0)
        })
    }

    fn producer(&self, streams: Streams) -> Result<Producer, Failure> {
        self.0.with(|_| Producer::new(self.0.clone(), streams))?
    }

    fn settle(&self, id: String) -> Call {
        Call::on(&self.0, |session| async move {
            let offset = match (id.parse::<AppendId>(), id.parse::<CommitId>()) {
                (Ok(append), _) => session.log()?.settle(append).await?,
                (_, Ok(commit)) => session.objects()?.settle(commit).await?,
                _ => return Err(Failure::invalid(format!("{id:?} is not the id of a write"))),
            };
            Ok(offset.map(|offset| offset.0))
        })
    }

    fn read(&self, offset: At) -> Call {
        Call::on(&self.0, |session| async move {
            Ok(match session.log()?.read(offset.0).await? {
                Slot::Data(payload) => Value::Bytes(payload.into()),
                Slot::Junk | Slot::Unwritten | Slot::Trimmed => Value::None,
            })
        })
    }

    /// Unlike a bare check's, this offset is never granted again, so a reader can start there.
    fn tail(&self) -> Call {
        Call::on(&self.0, |session| async move { Ok(session.objects()?.now().await?.0) })
    }

    fn offset_at(&self, time: SystemTime) -> Call {
        Call::on(&self.0, |session| async move { Ok(session.log()?.offset_at(time).await?.0) })
    }

    fn reader(
        &self,
        stream: Option<Stream>,
        start: Option<At>,
        since: Option<SystemTime>,
        follow: bool,
    ) -> Result<Reader, Failure> {
        let (log, stream) = (self.0.with(Session::log)??, stream.map(|it| it.id));
        let source = match (start, since) {
            (Some(_), Some(_)) => return Err(Failure::invalid("give start or since, not both")),
            (None, Some(time)) => Source::Since(log, stream, time),
            (start, None) => self.0.with(|_| Source::log(&log, stream, start.map(|it| it.0)))?,
        };
        Ok(Reader::new(self.0.clone(), source, follow))
    }

    fn trim(&self, stream: Stream, below: At) -> Call {
        Call::on(&self.0, |session| async move {
            session.log()?.trim_stream(stream.id, below.0).await?;
            Ok(())
        })
    }

    fn retain(&self, stream: Stream, age: Option<Seconds>, size: Option<u64>) -> Call {
        let mut retention = Retention::FOREVER;
        (retention.age, retention.size) = (age.map(|it| it.0), size);
        Call::on(&self.0, |session| async move {
            let streams = milonga_objects::Streams::new(&session.objects()?);
            streams.retain(&stream.name, retention).await?;
            Ok(())
        })
    }

    fn consumer(&self, stream: Stream, name: String) -> Call {
        Call::on(&self.0, |session| async move {
            let streams = milonga_objects::Streams::new(&session.objects()?);
            Ok(Consumer::new(session, streams.consumer(&stream.name, &name).await?))
        })
    }

    fn map(&self, name: String, create: bool, at: Option<At>, version: u32) -> Call {
        Call::on(&self.0, |session| async move {
            let objects = session.objects()?;
            let map: milonga_objects::Map<_, _> = match at {
                Some(At(offset)) => objects.open_at(&name, offset).await?,
                None => open(&objects, &name, create).await?,
            };
            Ok(Map::new(if version > 0 { map.with_version(version).await? } else { map }))
        })
    }

    fn set(&self, name: String, create: bool) -> Call {
        Call::on(&self.0, |session| async move {
            open(&session.objects()?, &name, create).await.map(Set::new)
        })
    }

    fn counter(&self, name: String, create: bool) -> Call {
        Call::on(&self.0, |session| async move {
            open(&session.objects()?, &name, create).await.map(Counter::new)
        })
    }

    fn queue(&self, name: String, create: bool) -> Call {
        Call::on(&self.0, |session| async move {
            open(&session.objects()?, &name, create).await.map(Queue::new)
        })
    }

    fn lock(&self, table: String, request: Request) -> Call {
        Call::on(&self.0, |session| async move {
            Lock::acquire(open(&session.objects()?, &table, true).await?, request).await
        })
    }

    fn objects(&self) -> Call {
        Call::on(&self.0, |session| async move {
            let objects = session.objects()?.list().await?;
            Ok(Vec::from_iter(objects.into_iter().map(|it| (it.name, it.kind))))
        })
    }

    fn delete(&self, name: String) -> Call {
        Call::on(&self.0, |session| async move {
            session.objects()?.delete(&name).await?;
            Ok(())
        })
    }

    fn begin(&self, snapshot: Vec<Snapshotted>) -> Call {
        Call::on(&self.0, |session| async move {
            Transaction::begin(&session.objects()?, &snapshot).await
        })
    }

    fn attempts(&self) -> Result<Attempts, Failure> {
        self.0.with(|session| session.objects().map(Attempts::new))?
    }
}
