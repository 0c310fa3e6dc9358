//! Telling the sequencer what room the drives have, and having them make more when it is short.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use milonga_protocol::transport::{Dialer, Peers};
use milonga_protocol::wire::{
    Fullness, Granted, Halt, Layout, Member, MemberState, Request, Room, Space, SpaceOp, UnitId,
    UnitOp, UnitStatus,
};
use tokio::time::{Instant, sleep, timeout};

use super::observations::Observations;
use crate::plan::room;

/// How often the drives are counted when appends are about to reach their line.
const SHORTEST_PERIOD: Duration = Duration::from_millis(5);
/// How long nodes take to answer a heartbeat.
const ANSWERS: Duration = Duration::from_millis(2);
/// Enough to reach back to the last answer of a node that is not yet suspected.
const MAX_SAMPLES: usize = 512;

/// What the sequencer had granted by each of some recent moments, the oldest first.
#[derive(Default)]
struct Samples(VecDeque<(Instant, Granted)>);

impl Samples {
    fn push(&mut self, at: Instant, granted: Granted) {
        if self.0.len() == MAX_SAMPLES {
            self.0.pop_front();
        }
        self.0.push_back((at, granted));
    }

    /// What drives that were asked at this moment can be taken to hold. It is one sample older than
    /// it need be, for the appends that were still on their way.
    fn stored_by(&self, asked: Instant) -> Granted {
        let before = self.0.partition_point(|(at, _)| *at <= asked);
        self.0.get(before.saturating_sub(2)).map(|(_, granted)| *granted).unwrap_or_default()
    }

    /// How long to wait, so that appends at their latest rate use little of what is available. It
    /// only doubles at a time, since appends that have stopped may be waiting for the next count.
    fn period(&self, space: Space, longest: Duration) -> Duration {
        let mut latest = self.0.iter().rev();
        let (Some((now, granted)), Some((then, before))) = (latest.next(), latest.next()) else {
            return SHORTEST_PERIOD;
        };
        let used = granted.all.saturating_sub(before.all);
        let periods_left = (space.available() / 16).checked_div(used).map_or(2, |it| it.min(2));
        let period = (*now - *then) * periods_left as u32;
        let longest = if space.fullness >= Fullness::Full { longest / 4 } else { longest };
        period.max(SHORTEST_PERIOD).min(longest)
    }
}

/// Every controller tells its own sequencer, so that a standby is ready to take over.
pub(super) async fn watch_room(observed: Arc<Observations>, dialer: Dialer) {
    let (mut peers, mut samples) = (Peers::new(dialer), Samples::default());
    let (own, heartbeat) = (&observed.settings.address, observed.settings.heartbeat());
    let (mut drives, mut next_compaction) = (Drives::default(), Instant::now());
    loop {
        let layout = observed.layout();
        let op = drives.update(&observed, &layout).map_or(SpaceOp::Ask, |asked| {
            let (free, capacity) = room(&layout, &drives.units);
            // With too few drives for a chain the layout halts appends, and names the cause.
            let room = Room { capacity, free, after: samples.stored_by(asked) };
            if capacity == 0 { SpaceOp::Ask } else { SpaceOp::Room(room) }
        });
        let Ok(Ok((space, _))) = timeout(heartbeat, peers.get(own).space(op)).await else {
            sleep(heartbeat).await;
            continue;
        };
        samples.push(Instant::now(), space.granted);
        let is_active = layout.sequencer.as_ref().is_some_and(|it| it.address == *own);
        let is_short = space.fullness > Fullness::Ample || layout.halt == Some(Halt::Full);
        if is_active && is_short && Instant::now() >= next_compaction {
            next_compaction = Instant::now() + heartbeat;
            let _ = timeout(SHORTEST_PERIOD, compact(&mut peers, &layout)).await;
        }
        let period = match space.capacity {
            0 => heartbeat / 8,
            _ => samples.period(space, heartbeat),
        };
        sleep(period.saturating_sub(ANSWERS)).await;
        if is_active && space.capacity > 0 && period < heartbeat {
            observed.hurry();
        }
        sleep(ANSWERS).await;
    }
}

/// What each member last said. One that is silent for a moment still has its room.
#[derive(Default)]
struct Drives {
    units: BTreeMap<UnitId, UnitStatus>,
    asked: BTreeMap<UnitId, Instant>,
}

impl Drives {
    /// Takes in the latest heartbeats, and gives when the oldest that counts was sent. None until
    /// every unit in use has answered or is suspected.
    fn update(&mut self, observed: &Observations, layout: &Layout) -> Option<Instant> {
        let (detector, mut oldest) = (observed.detector(), Some(Instant::now()));
        self.units.retain(|id, _| layout.member(*id).is_some());
        self.asked.retain(|id, _| self.units.contains_key(id));
        for Member { id, node, state, .. } in &layout.members {
            if let Some(status) = detector.status(node, layout.epoch) {
                self.units.extend(status.unit(*id).map(|unit| (*id, unit.clone())));
                self.asked.extend(detector.asked(node).map(|asked| (*id, asked)));
            }
            if *state == MemberState::Current && !detector.suspects(node) {
                oldest = oldest.min(self.asked.get(id).copied());
            }
        }
        oldest
    }
}

/// No answer matters, since it is asked again for as long as space is short.
async fn compact(peers: &mut Peers, layout: &Layout) {
    peers.advance(layout);
    let asks = layout.members.iter().map(|member| {
        let peer = peers.get(&member.node);
        let request = Request::Unit { unit: member.id, epoch: layout.epoch, op: UnitOp::Compact };
        async move { peer.call(request).await }
    });
    join_all(asks).await;
}
