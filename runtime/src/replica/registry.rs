//! Starting replicas, sharing them, and ending them when nobody holds them.

use std::any::TypeId;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, RwLock, Weak};

use tokio_util::sync::{CancellationToken, DropGuard};

use super::{Replica, ReplicaState, player, verdicts};
use crate::core::RuntimeCore;
use crate::ids::{ObjectId, Position};
use crate::playback::{ObjectSnapshot, Playback};
use crate::view::ViewType;
use crate::{Error, checkpoint, lock};

/// What a replica is for.
#[derive(Clone, Copy)]
pub(crate) enum ReplicaRole {
    /// A live view, which also writes checkpoints.
    Host(ViewType),
    /// A view of what came before a position.
    Past(Position, ViewType),
    /// Hands over each commit that it applies between two positions, as fast as they are taken.
    Feed { from: Position, stop: Position, view_type: Option<ViewType> },
    /// The versions of keys and no view: enough to give verdicts on an object of any type.
    Shadow,
    /// Nothing of the object. It only hears the verdicts on this runtime's own commits.
    Listener,
}

/// Keeps a replica running.
pub(crate) struct ReplicaHandle {
    replica: Arc<Replica>,
    _retire: DropGuard,
}

impl std::ops::Deref for ReplicaHandle {
    type Target = Replica;

    fn deref(&self) -> &Replica {
        &self.replica
    }
}

/// Two Rust types can host one object, as when it gains a field.
type Name = (ObjectId, Option<TypeId>);

/// The live replicas of one runtime.
#[derive(Default)]
pub(crate) struct Registry(Mutex<BTreeMap<Name, Weak<ReplicaHandle>>>);

impl Registry {
    /// Every replica that may have the object's verdicts.
    pub(crate) fn validators(&self, id: ObjectId) -> Vec<Arc<ReplicaHandle>> {
        let handles = lock(&self.0);
        let of_object = handles.range((id, None)..).take_while(|((other, _), _)| *other == id);
        of_object.filter_map(|(_, handle)| handle.upgrade()).collect()
    }
}

impl RuntimeCore {
    /// The running replica of the object in this role, or else a new one.
    pub(crate) fn replica(
        self: &Arc<Self>,
        id: ObjectId,
        name: &str,
        role: ReplicaRole,
    ) -> Arc<ReplicaHandle> {
        let key = match role {
            ReplicaRole::Host(view_type) => (id, Some(view_type.id)),
            ReplicaRole::Past(..) | ReplicaRole::Feed { .. } => {
                let (handle, launch) = self.prepare(id, name, role, None);
                launch();
                return handle;
            }
            ReplicaRole::Shadow => (id, None),
            // No record names this id, so the listener validates and applies none.
            ReplicaRole::Listener => (ObjectId { born: milonga_client::Offset::END, ..id }, None),
        };
        let mut handles = lock(&self.registry.0);
        let running = handles.get(&key).and_then(Weak::upgrade);
        if let Some(running) = running.filter(|handle| !handle.waiters.has_ended()) {
            return running;
        }
        let (handle, launch) = self.prepare(key.0, name, role, Some(key));
        handles.insert(key, Arc::downgrade(&handle));
        // An executor that has shut down drops the task in this thread, and that takes the lock.
        drop(handles);
        launch();
        handle
    }

    /// Some running replica that gives the object's verdicts.
    pub(crate) fn validator(self: &Arc<Self>, id: ObjectId) -> Arc<ReplicaHandle> {
        let running =
            self.registry.validators(id).into_iter().find(|handle| !handle.waiters.has_ended());
        running.unwrap_or_else(|| self.replica(id, &self.name_of(id), ReplicaRole::Shadow))
    }

    /// A new replica, and what starts its task.
    fn prepare(
        self: &Arc<Self>,
        id: ObjectId,
        name: &str,
        role: ReplicaRole,
        key: Option<Name>,
    ) -> (Arc<ReplicaHandle>, impl FnOnce()) {
        let (view_type, stop) = match role {
            ReplicaRole::Host(view_type) => (Some(view_type), Position::END),
            ReplicaRole::Past(stop, view_type) => (Some(view_type), stop),
            ReplicaRole::Feed { stop, view_type, .. } => (view_type, stop),
            ReplicaRole::Shadow | ReplicaRole::Listener => (None, Position::END),
        };
        let mut snapshot = ObjectSnapshot::default();
        snapshot.cursor.position = self.settled();
        let playback = Playback::new(id, self.origin, snapshot, stop);
        let overdue = Position::default();
        let shared = ReplicaState { playback, through: None, overdue, trouble: None, ended: None };
        let replica = Arc::new(Replica {
            core: self.clone(),
            id,
            name: name.into(),
            view_type,
            stop,
            offers: Default::default(),
            commits: Default::default(),
            size: Default::default(),
            renewals_owed: Default::default(),
            gate: Default::default(),
            shared: RwLock::new(shared),
            waiters: Arc::default(),
            progress: Default::default(),
        });
        // Closing waits for hosts, whose last checkpoints may need shadows.
        let is_host = matches!(role, ReplicaRole::Host(..));
        let retire = if is_host { &self.retiring } else { &self.stopped }.child_token();
        let task = run(Running { replica: replica.clone(), key }, role, retire.clone());
        let launch = move || match is_host {
            true => drop(self.hosts.spawn_on(task, &self.executor)),
            false => drop(self.executor.spawn(task)),
        };
        (Arc::new(ReplicaHandle { replica, _retire: retire.drop_guard() }), launch)
    }
}

/// Ends a replica however its task ends.
struct Running {
    replica: Arc<Replica>,
    key: Option<Name>,
}

impl Drop for Running {
    fn drop(&mut self) {
        let replica = &self.replica;
        replica.end(if std::thread::panicking() { replica.panicked() } else { Error::Closed });
        let mut handles = lock(&replica.core.registry.0);
        let is_ours = |handle: &Weak<ReplicaHandle>| {
            handle.upgrade().is_none_or(|handle| Arc::ptr_eq(&handle.replica, replica))
        };
        if let Some(key) = self.key.filter(|key| handles.get(key).is_some_and(is_ours)) {
            handles.remove(&key);
        }
    }
}

async fn run(running: Running, role: ReplicaRole, retire: CancellationToken) {
    let replica = &running.replica;
    let duties = async {
        match role {
            ReplicaRole::Host(..) => checkpoint::keep(replica, &retire).await,
            _ => retire.cancelled().await,
        }
    };
    // Playback is last, so that the others look at one change before the side thread makes the next.
    let cause = tokio::select! {
        biased;
        Err(error) = verdicts::serve(replica, role) => error,
        () = duties => Error::Closed,
        error = player::play(replica, role) => error,
    };
    replica.end(cause);
}
