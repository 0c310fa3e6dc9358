//! What can be done to a cluster.

use std::time::Duration;

use milonga_protocol::wire::Offset;
use milonga_server::reactor::BLOCK;

use super::history::{EntryId, marker};
use super::world::{Power, boot};
use super::{Cluster, Machine, Milestone, Tampering, WrongClock};
use crate::SimDrive;

/// What to damage of a stored entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Damage {
    /// A byte of its payload.
    Body,
    /// The first byte of its block, which for a small entry is in the header of its frame.
    Header,
    /// The same, and the first byte of the next block, which is the index if the entry is small and
    /// the last of a closed segment.
    HeaderAndNext,
    /// Its block, which cannot be read until it is written again.
    Unreadable,
}

impl Cluster {
    /// Starts the servers of those machines that are not running.
    pub async fn start(&self, machines: &[Machine]) {
        let (world, machines) = (self.world.clone(), machines.to_vec());
        let order = move |sim: &mut turmoil::Sim<'static>| {
            for machine in machines {
                let was = world.fabric.state().condition(machine);
                if was.power == Power::Running && was.starts > 0 {
                    continue;
                }
                tracing::info!("{machine} starts");
                world.fabric.change_machine(machine, |it| {
                    (it.power, it.starts) = (Power::Running, it.starts + 1)
                });
                let world = world.clone();
                match was.starts {
                    0 => sim.host(machine.to_string(), move || boot(world.clone(), machine)),
                    _ => sim.bounce(machine.to_string()),
                }
            }
        };
        self.world.between_ticks(order).await;
    }

    /// `kill -9`: connections are closed and refused, and drives keep their caches.
    pub async fn kill(&self, machines: &[Machine]) {
        self.stop(machines, Power::Killed).await;
    }

    /// Stops a running sequencer as SIGTERM does: its controller first saves what it knows.
    pub async fn stop_sequencer(&self, sequencer: Machine) {
        let Machine::Sequencer(number) = sequencer else { panic!("{sequencer} has no controller") };
        let signals = &self.world.signals[number];
        let stopped = signals.stopped.notified();
        signals.stop.notify_waiters();
        stopped.await;
        self.kill(&[sequencer]).await;
    }

    /// Gives every server a new address, in the cluster file too. None may be running.
    pub fn renumber(&self) {
        tracing::info!("every address changes");
        self.world.fabric.change(|state| state.renumberings += 1);
        self.world.save_file();
        self.world.note(Milestone::Renumbering);
    }

    /// Cuts the power: the machines fall silent, and drives lose or tear what was not durable.
    pub async fn power_cut(&self, machines: &[Machine]) {
        self.stop(machines, Power::Off).await;
    }

    async fn stop(&self, machines: &[Machine], power: Power) {
        let (cluster, machines) = (self.clone(), machines.to_vec());
        let order = move |sim: &mut turmoil::Sim<'static>| {
            // tokio drops tasks in an order that no seed decides. With no latency to draw for the
            // sockets that they close, that order changes nothing.
            sim.set_max_message_latency(Duration::ZERO);
            for machine in machines {
                tracing::info!("{machine} is {power:?}");
                cluster.world.fabric.change_machine(machine, |it| {
                    (it.power, it.paused) = (power, false);
                    it.outages += u32::from(power == Power::Off);
                });
                sim.crash(machine.to_string());
                for bay in cluster.bays(machine) {
                    if power == Power::Off { bay.drive().power_cut() } else { bay.drive().kill() }
                }
            }
            sim.set_max_message_latency(cluster.shape().max_latency);
        };
        self.world.between_ticks(order).await;
    }

    /// SIGSTOP, or SIGCONT. Connections are accepted, and nothing is read or written.
    ///
    /// turmoil cannot hold back the tasks that a controller or a client has spawned, so their
    /// timers still run out. [`Cluster::leap_clock`] shows them the other half of a pause.
    pub fn set_paused(&self, machine: Machine, paused: bool) {
        tracing::info!("{machine} {}", if paused { "is paused" } else { "goes on" });
        self.world.fabric.change_machine(machine, |it| it.paused = paused);
    }

    /// Makes the clock of a sequencer's machine leap several suspicion timeouts ahead.
    pub fn leap_clock(&self, sequencer: Machine) {
        let Machine::Sequencer(number) = sequencer else { panic!("{sequencer} has no controller") };
        tracing::info!("the clock of {sequencer} leaps");
        self.world.signals[number].leap.notify_waiters();
    }

    /// How far those clocks have leapt, all told.
    pub fn leaps(&self) -> Duration {
        self.world.leaps.get()
    }

    /// Has every server's messages changed from now on, or no longer.
    pub fn tamper(&self, tampering: Option<impl Tampering + 'static>) {
        self.world.tampering.replace(tampering.map(|it| Box::new(it) as _));
    }

    /// Puts one machine's wall clock a year out, and sets every other right.
    pub fn set_wrong_clock(&self, clock: WrongClock) {
        tracing::info!("a wall clock is wrong: {clock:?}");
        self.world.wrong_clock.set(Some(clock));
        self.world.note(Milestone::WrongClock);
    }

    /// Holds back all that `from` send to `to`, until the result is dropped.
    #[must_use]
    pub fn cut_one_way(&self, from: &[Machine], to: &[Machine]) -> impl Drop + use<> {
        tracing::info!("{from:?} cannot reach {to:?}");
        Cut::new(self, pairs(from, to).collect())
    }

    /// Holds back all that passes between two sides, until the result is dropped.
    #[must_use]
    pub fn cut(&self, left: &[Machine], right: &[Machine]) -> impl Drop + use<> {
        tracing::info!("{left:?} and {right:?} are cut apart");
        Cut::new(self, pairs(left, right).chain(pairs(right, left)).collect())
    }

    /// Damages a node's copy of an entry that was acknowledged. Returns false if it has none.
    pub fn damage(&self, node: Machine, offset: Offset, damage: Damage) -> bool {
        let entry = self.world.history.borrow().entry_at(offset);
        entry.is_some_and(|entry| self.damage_entry(node, (offset, entry), damage))
    }

    /// The same for the entry that was last proposed at an offset, whose copy may be the only one.
    pub fn damage_proposed(&self, node: Machine, offset: Offset, damage: Damage) -> bool {
        let entry = self.world.history.borrow().proposed_at(offset);
        entry.is_some_and(|entry| self.damage_entry(node, (offset, entry), damage))
    }

    fn damage_entry(
        &self,
        node: Machine,
        (offset, entry): (Offset, EntryId),
        damage: Damage,
    ) -> bool {
        self.world.history.borrow_mut().note_damage();
        let (marker, mut found) = (marker(entry), false);
        for drive in self.bays(node).iter().map(|bay| bay.drive()) {
            for block in drive.written_blocks() {
                let Some(at) =
                    drive.peek(block).windows(marker.len()).position(|it| it == marker.as_bytes())
                else {
                    continue;
                };
                tracing::info!("{damage:?} of offset {offset} is damaged on {node}");
                match damage {
                    Damage::Body => drive.flip(block + at as u64..block + at as u64 + 1),
                    Damage::Header => drive.flip(block..block + 1),
                    Damage::HeaderAndNext => {
                        drive.flip(block..block + 1);
                        drive.flip(block + BLOCK as u64..block + BLOCK as u64 + 1);
                    }
                    Damage::Unreadable => drive.make_unreadable(block..block + BLOCK as u64),
                }
                found = true;
            }
        }
        found
    }

    /// Puts a newly formatted drive in a bay of a node that is not running.
    pub fn swap_drive(&self, node: Machine, bay: usize) {
        tracing::info!("{node} gets a new drive in bay {bay}");
        self.bays(node)[bay].drive.replace(self.world.new_drive());
    }

    /// A copy of a drive, as a power cut would leave it now.
    pub fn snapshot(&self, node: Machine, bay: usize) -> SimDrive {
        tracing::info!("a snapshot is taken of bay {bay} of {node}");
        let luck = self.world.seed.rng(format_args!("snapshot {}", self.world.serial())).u64(..);
        let copy = self.bays(node)[bay].drive().deep_copy(luck);
        copy.power_cut();
        copy
    }

    /// Puts a drive in a bay of a node that is not running, and returns the one that was there.
    pub fn insert_drive(&self, node: Machine, bay: usize, drive: SimDrive) -> SimDrive {
        tracing::info!("{node} gets another drive in bay {bay}");
        self.bays(node)[bay].drive.replace(drive)
    }
}

fn pairs(from: &[Machine], to: &[Machine]) -> impl Iterator<Item = (Machine, Machine)> {
    from.iter().flat_map(|from| to.iter().map(|to| (*from, *to))).filter(|(from, to)| from != to)
}

struct Cut {
    cluster: Cluster,
    directions: Vec<(Machine, Machine)>,
}

impl Cut {
    fn new(cluster: &Cluster, directions: Vec<(Machine, Machine)>) -> Self {
        cluster.world.fabric.change(|state| {
            directions.iter().for_each(|it| *state.cuts.entry(*it).or_default() += 1)
        });
        Self { cluster: cluster.clone(), directions }
    }
}

impl Drop for Cut {
    fn drop(&mut self) {
        tracing::info!("a cut heals, from {:?} on", self.directions.first());
        self.cluster.world.fabric.change(|state| {
            self.directions.iter().for_each(|it| *state.cuts.entry(*it).or_default() -= 1)
        });
    }
}
