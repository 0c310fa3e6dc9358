//! How long evicted units have been away, and how often.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use milonga_protocol::wire::{Layout, MemberState, UnitId};
use tokio::time::Instant;

use super::ControllerSettings;
use crate::plan::Facts;

/// In suspicion timeouts: how long a unit must work before it is readmitted, by how many times it
/// has been evicted lately. A flapping node would otherwise cost three epochs a flap.
const PROBATION: [u32; 4] = [0, 3, 15, 60];
/// In suspicion timeouts: how long a unit must serve for its evictions to be forgotten.
const AMNESTY: u32 = 600;
/// In suspicion timeouts: how long after one unit of a rack the next may come back.
const STRAGGLING: u32 = 30;

struct Absence {
    is_evicted: bool,
    /// When it was last evicted or readmitted.
    since: Instant,
    working_since: Option<Instant>,
    earlier_evictions: usize,
}

#[derive(Default)]
pub(super) struct Absences(BTreeMap<UnitId, Absence>);

impl Absences {
    pub(super) fn update(
        &mut self,
        settings: &ControllerSettings,
        layout: &Layout,
        facts: &Facts,
        now: Instant,
    ) {
        let amnesty = settings.suspicion_timeout * AMNESTY;
        self.0.retain(|unit, it| {
            layout.member(*unit).is_some() && (it.is_evicted || now - it.since < amnesty)
        });
        for member in &layout.members {
            let is_evicted = member.state != MemberState::Current;
            match self.0.get_mut(&member.id) {
                Some(absence) if absence.is_evicted != is_evicted => {
                    let earlier_evictions = absence.earlier_evictions + usize::from(is_evicted);
                    *absence =
                        Absence { is_evicted, since: now, working_since: None, earlier_evictions };
                }
                Some(absence) => {
                    let works = facts.units.contains_key(&member.id);
                    absence.working_since = works.then(|| absence.working_since.unwrap_or(now));
                }
                None if is_evicted => {
                    self.0.insert(
                        member.id,
                        Absence {
                            is_evicted,
                            since: now,
                            working_since: None,
                            earlier_evictions: 0,
                        },
                    );
                }
                None => {}
            }
        }
    }

    fn evicted(&self, chosen: impl Fn(&Absence) -> bool) -> BTreeSet<UnitId> {
        self.0
            .iter()
            .filter(|(_, absence)| absence.is_evicted && chosen(absence))
            .map(|(unit, _)| *unit)
            .collect()
    }

    /// The evicted units that are no longer waited for.
    pub(super) fn overdue(&self, rebuild_delay: Duration, now: Instant) -> BTreeSet<UnitId> {
        self.evicted(|absence| now - absence.since >= rebuild_delay)
    }

    /// Whether a unit has come back lately, so that others of its rack may be about to.
    pub(super) fn are_returning(&self, settings: &ControllerSettings, now: Instant) -> bool {
        let lately = settings.suspicion_timeout * STRAGGLING;
        self.0.values().any(|absence| !absence.is_evicted && now - absence.since < lately)
    }

    /// The evicted units that have worked for long enough to be taken back.
    pub(super) fn returned(
        &self,
        settings: &ControllerSettings,
        layout: &Layout,
        now: Instant,
    ) -> BTreeSet<UnitId> {
        self.evicted(|absence| {
            let timeouts = PROBATION[absence.earlier_evictions.min(PROBATION.len() - 1)];
            // A unit that appends are waiting for is better than none.
            let timeouts = if layout.halt.is_some() { timeouts.min(1) } else { timeouts };
            absence
                .working_since
                .is_some_and(|since| now - since >= settings.suspicion_timeout * timeouts)
        })
    }
}
