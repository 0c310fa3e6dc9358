//! Gets a replica the verdicts that it lacks, and records those that others may lack.
//!
//! A commit's writer normally appends its decision at once. If it has died, each host of what it
//! read appends a verdict, and where there is no host, whoever waits plays a shadow of that object.
//! Nothing is ever aborted for being late.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use super::{Replica, ReplicaHandle, ReplicaRole, ReplicaState};
use crate::Error;
use crate::ids::{ObjectId, Position};
use crate::playback::Playback;
use crate::record::CommitVerdict;

/// How long a shadow is kept after it was last needed.
const LINGER: Duration = Duration::from_secs(5);

/// Runs until playback ends.
pub(super) async fn serve(replica: &Replica, role: ReplicaRole) -> Result<Infallible, Error> {
    // These may stop reading, so they cannot know what has been recorded since.
    let may_lag = matches!(role, ReplicaRole::Past(..) | ReplicaRole::Feed { .. });
    let records = !may_lag && !replica.core.client.is_read_only();
    tokio::select! {
        biased;
        result = take_local_verdicts(replica) => result,
        result = start_validators(replica) => result,
        result = answer_remote_readers(replica), if records => result,
        result = record_overdue(replica), if records => result,
    }
}

async fn until<T>(
    replica: &Replica,
    look: impl Fn(&ReplicaState) -> Option<T>,
) -> Result<T, Error> {
    let mut progress = replica.progress();
    loop {
        if let Some(found) = look(&*replica.shared()?) {
            return Ok(found);
        }
        progress.changed().await;
    }
}

/// Takes verdicts from this runtime's other replicas. One that they no longer have is in the log.
async fn take_local_verdicts(replica: &Replica) -> Result<Infallible, Error> {
    let (mut progress, mut given) = (replica.progress(), replica.core.verdicts.subscribe());
    loop {
        let mut wanted = BTreeMap::<ObjectId, Vec<Position>>::new();
        for (commit, object) in replica.shared()?.playback.missing(Position::END) {
            wanted.entry(object).or_default().push(commit);
        }
        if wanted.is_empty() {
            progress.changed().await;
            continue;
        }
        let mut verdicts = Vec::new();
        for (&object, commits) in &wanted {
            for validator in replica.core.registry.validators(object) {
                let Ok(shared) = validator.shared() else { continue };
                verdicts.extend(commits.iter().filter_map(|&commit| {
                    let holds = shared.playback.owed().get(&commit)?.holds;
                    Some(CommitVerdict { commit, object: Some(object), holds })
                }));
            }
        }
        if !verdicts.is_empty() {
            replica.change(|shared| shared.playback.learn(verdicts))?;
        }
        tokio::select! {
            biased;
            () = progress.changed() => {}
            () = given.changed() => {}
        }
    }
}

/// Keeps a replica running for each object whose verdict is overdue.
async fn start_validators(replica: &Replica) -> Result<Infallible, Error> {
    let mut validators = BTreeMap::<ObjectId, (Arc<ReplicaHandle>, Instant)>::new();
    loop {
        let blocked =
            until(replica, |shared| shared.playback.is_blocked().then(|| shared.playback.fed()));
        validators.retain(|_, (_, needed)| needed.elapsed() < LINGER);
        let end = if validators.is_empty() {
            blocked.await?
        } else {
            let Ok(end) = timeout(LINGER, blocked).await else { continue };
            end?
        };
        sleep(replica.core.config.decision_timeout).await;
        let mut overdue = BTreeSet::new();
        replica.change(|shared| {
            shared.overdue = end;
            overdue.extend(shared.playback.missing(end).map(|(_, object)| object));
            Ok(())
        })?;
        for object in overdue {
            let validator = validators
                .remove(&object)
                .map_or_else(|| replica.core.validator(object), |(j, _)| j);
            let health = validator.shared().map(|shared| shared.trouble.clone());
            match health {
                Ok(trouble) => {
                    trouble.inspect(|error| replica.waiters.fail(error));
                    validators.insert(object, (validator, Instant::now()));
                }
                // What stopped a host need not stop the shadow that the next round starts.
                Err(_) if validator.view_type.is_some() => {}
                Err(Error::Deleted(_)) => abort_unverifiable(replica, object, end).await?,
                Err(error) => replica.waiters.fail(&error),
            }
        }
    }
}

/// Aborts the commits before `end` that read an object which is gone, and have no verdict.
///
/// Before an object goes, the verdicts on all commits before its deletion are appended.
async fn abort_unverifiable(
    replica: &Replica,
    object: ObjectId,
    end: Position,
) -> Result<(), Error> {
    if replica.waiters.round()?.fed.wait().await.is_err() {
        return Ok(());
    }
    replica.change(|ReplicaState { playback, .. }| {
        let unanswered = playback.missing(end).filter(|(_, missing)| *missing == object);
        let refuse = |(commit, _)| CommitVerdict { commit, object: Some(object), holds: false };
        let verdicts: Vec<_> = unanswered.map(refuse).collect();
        Playback::learn(playback, verdicts)
    })
}

/// Records at once the verdicts that a remote reader waits for.
async fn answer_remote_readers(replica: &Replica) -> Result<Infallible, Error> {
    loop {
        until(replica, |shared| {
            let is_offered = replica.offers.load(Ordering::Relaxed) > 0;
            (is_offered && shared.playback.owed().values().any(|owed| owed.remote)).then_some(())
        })
        .await?;
        if replica.record_verdicts(&|_, owed| owed.remote).await.is_err() {
            sleep(replica.core.config.decision_timeout).await;
        }
    }
}

/// Records the verdicts on commits whose decisions have not come.
async fn record_overdue(replica: &Replica) -> Result<Infallible, Error> {
    loop {
        let owed =
            |shared: &ReplicaState| shared.through.filter(|_| !shared.playback.owed().is_empty());
        let end = until(replica, owed).await?;
        sleep(replica.core.config.decision_timeout).await;
        // It only saves others the work, and is tried again.
        let _ = replica.record_verdicts(&|commit, _| commit < end).await;
    }
}
