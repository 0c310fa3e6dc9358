//! Writes to a namespace for each client, or moves between neighbouring ones.

use std::sync::{Arc, Mutex, PoisonError};

use futures_util::future::try_join_all;
use milonga_objects::namespace::{Error as Refusal, Mode};
use milonga_objects::{Namespace, Runtime};
use serde::{Deserialize, Serialize};

use super::scope::{ObjectScope, Packing};
use crate::distributed::{Agent, Driver, GeneratorJob};
use crate::load::{LoadWorker, Operation, Outcome};
use crate::{Error, Load, Result, Summary, Timing};

const DATA: [u8; 100] = [b'z'; 100];

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Edits {
    scope: ObjectScope,
    namespaces: usize,
    moves: bool,
}

impl GeneratorJob for Edits {
    const NAME: &str = "znodes";
    type Output = ();

    async fn work(self, agent: &mut Agent) -> Result<()> {
        let job = Arc::new(self);
        agent.serve(|worker| job.clone().drive(worker)).await
    }
}

struct NamespaceClient {
    /// Its own and, if it moves nodes, its neighbour's.
    namespaces: Vec<Namespace>,
    /// A node for each call that is not in flight, and which of those has it.
    idle: Mutex<Vec<(String, usize)>>,
}

fn violation(refusal: Refusal) -> Error {
    match refusal {
        Refusal::Runtime(error) => error.into(),
        _ => Error::Violation(refusal.to_string()),
    }
}

impl Operation<NamespaceClient> for Edits {
    async fn perform(
        &self,
        NamespaceClient { namespaces, idle }: &NamespaceClient,
    ) -> Result<Outcome> {
        let idle = || idle.lock().unwrap_or_else(PoisonError::into_inner);
        let Some((path, at)) = idle().pop() else { return Ok(Outcome::Exhausted) };
        let next = (at + 1) % namespaces.len();
        let edited = match self.moves {
            true => namespaces[at].move_to(&path, &namespaces[next], &path).await,
            false => namespaces[at].set(&path, DATA, None).await.map(drop),
        };
        // After a failure nobody knows where the node is, so it is left alone.
        match edited.map_err(violation) {
            Ok(()) => idle().push((path, next)),
            Err(Error::Object(error)) => return Ok(Outcome::failure(error)),
            Err(error) => return Err(error),
        }
        Ok(Outcome::Acknowledged)
    }
}

impl Edits {
    async fn drive(self: Arc<Self>, worker: LoadWorker) -> Result<()> {
        let (index, in_flight) = (worker.index(), worker.in_flight());
        let open = |runtime| self.open(runtime, index, in_flight);
        self.scope.clone().repeat(worker, self.clone(), open).await
    }

    async fn open(
        &self,
        runtime: Runtime,
        index: usize,
        in_flight: usize,
    ) -> Result<NamespaceClient> {
        let mut namespaces = Vec::<Namespace>::new();
        for number in index..=index + usize::from(self.moves) {
            namespaces.push(runtime.open(&self.scope.name(number % self.namespaces)).await?);
        }
        let idle = Vec::from_iter((0..in_flight).map(|nth| (format!("/{index}-{nth}"), 0)));
        let creates =
            idle.iter().map(|(path, _)| namespaces[0].create(path, DATA, Mode::default()));
        try_join_all(Vec::from_iter(creates)).await.map_err(violation)?;
        Ok(NamespaceClient { namespaces, idle: Mutex::new(idle) })
    }
}

/// Moves need at least two clients.
pub(crate) async fn run(
    driver: &Driver,
    load: Load,
    timing: Timing,
    moves: bool,
) -> Result<Summary> {
    let scope = ObjectScope::new(&driver.testbed, Packing::PAPER);
    let job = Edits { scope, namespaces: load.clients, moves };
    Ok(job.scope.measure(driver, load, timing, &job).await?.interval.summary)
}
