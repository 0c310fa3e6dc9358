//! What every client does with a lease, whatever its kind.

use std::cell::{Cell, RefCell, RefMut};
use std::time::Duration;

use fastrand::Rng;
use milonga_objects::lease::Lapse;
use tokio::time::{Instant, sleep, timeout};

use super::Bug;
use super::history::{History, Holding, Kind, Milestone};
use crate::cluster::seed::pick;
use crate::cluster::seeded::storm::span;
use crate::cluster::{SUSPICION, TICK};

/// The time in which leases are taken and storms begin.
pub(super) const DURATION: Duration = SUSPICION.saturating_mul(24);

/// What the clients of a run share.
pub(super) struct Scene {
    bug: Option<Bug>,
    pub(super) history: RefCell<History>,
    /// When the first client started.
    began: Cell<Option<Instant>>,
}

impl Scene {
    pub(super) fn new(bug: Option<Bug>) -> Self {
        Self { bug, history: RefCell::default(), began: Cell::default() }
    }

    /// Starts the clock, and gives the end of [`DURATION`].
    pub(super) fn begin(&self) -> Instant {
        self.began.set(Some(Instant::now()));
        Instant::now() + DURATION
    }

    pub(super) fn history(&self) -> RefMut<'_, History> {
        self.history.borrow_mut()
    }

    pub(super) fn has(&self, bug: Bug) -> bool {
        self.bug == Some(bug)
    }

    pub(super) fn now(&self) -> Duration {
        self.began.get().expect("the run has begun").elapsed()
    }

    /// Records a lease that has just been granted.
    pub(super) fn grant(
        &self,
        kind: Kind,
        resources: Vec<(usize, bool)>,
        id: Option<u64>,
        token: Option<u64>,
    ) -> Hold<'_> {
        let (mut history, from) = (self.history(), self.now());
        let holding = Holding { kind, resources, id, token, from, until: from, ended: None };
        tracing::info!("{holding:?}");
        history.holdings.push(holding);
        history.note(Milestone::Grant(kind));
        Hold { scene: self, nth: history.holdings.len() - 1, kind }
    }

    /// Takes the ids that stood in a read that began at `asked`, and has just ended.
    pub(super) fn witness(&self, kind: Kind, asked: Duration, standing: &[u64]) {
        for holding in &mut self.history().holdings {
            let is_missing = holding.id.is_some_and(|id| !standing.contains(&id));
            if holding.kind == kind && holding.from < asked && is_missing {
                holding.ended.get_or_insert(self.now());
            }
        }
    }
}

/// A holder's way to its [`Holding`].
pub(super) struct Hold<'a> {
    scene: &'a Scene,
    nth: usize,
    kind: Kind,
}

impl Hold<'_> {
    fn holding(&self) -> RefMut<'_, Holding> {
        RefMut::map(self.scene.history(), |history| &mut history.holdings[self.nth])
    }

    /// Counts on the lease for `time`, or until it lapses, and gives the lapse. `left` is how
    /// long it is now certain to last. If the future is dropped, the last such promise stands, since
    /// nobody can tell a dead holder from one that will wake.
    pub(super) async fn keep(
        &self,
        time: Duration,
        left: impl Fn() -> Option<Duration>,
        lapsed: impl Future<Output = Lapse>,
    ) -> Option<Lapse> {
        let mut death = Death(Some(self));
        let stood_still = SUSPICION * if self.scene.has(Bug::HolderClockStops) { 8 } else { 0 };
        let count_on_it = async {
            while let Some(left) = left() {
                self.holding().until = self.scene.now() + left + stood_still;
                sleep(TICK).await;
            }
            Lapse::Unconfirmed
        };
        let lapse = timeout(time, async {
            tokio::select! {
                biased;
                lapse = lapsed => lapse,
                lapse = count_on_it => lapse,
            }
        });
        let lapse = lapse.await.ok();
        match &lapse {
            None => self.holding().until = self.scene.now(),
            Some(lapse) => {
                tracing::info!("{:?} {lapse}", self.holding());
                self.scene.history().note(Milestone::Lapse(self.kind));
                if *lapse == Lapse::Ended {
                    self.holding().ended.get_or_insert(self.scene.now());
                }
                // What it was promised must hold all the same, and a release would hide that.
                let until = self.holding().until;
                sleep(until.saturating_sub(self.scene.now())).await;
            }
        }
        death.0 = None;
        lapse
    }

    /// For a lease that has ended while its holder still counted on it.
    pub(super) fn was_not_warned(&self) {
        self.holding().until = self.scene.now() + TICK;
    }
}

/// Counts a holder that is dropped while it holds.
struct Death<'a>(Option<&'a Hold<'a>>);

impl Drop for Death<'_> {
    fn drop(&mut self) {
        match self.0 {
            // A client that outlives the run gives up what it holds.
            Some(hold) if hold.scene.now() >= DURATION => {
                let until = &mut hold.holding().until;
                *until = hold.scene.now().min(*until);
            }
            Some(hold) => hold.scene.history().note(Milestone::Death(hold.kind)),
            None => {}
        }
    }
}

/// How long it is until a guard's or a delivery's deadline.
pub(super) fn left(deadline: Option<std::time::Instant>) -> Option<Duration> {
    deadline.map(|deadline| Instant::from_std(deadline) - Instant::now())
}

/// Some run out in any failover, and some outlast most storms.
pub(super) fn draw_ttl(rng: &mut Rng) -> Duration {
    SUSPICION * pick(rng, &[1, 2, 2, 4])
}

/// How long to hold a lease. Some end before their first renewal.
pub(super) fn draw_hold(rng: &mut Rng) -> Duration {
    let longest = pick(rng, &[TICK * 8, SUSPICION, SUSPICION * 4]);
    span(rng, longest)
}
