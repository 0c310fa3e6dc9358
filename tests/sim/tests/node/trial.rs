//! A workload on a node, with every reply checked, and with a copy that loses power at each step.

use std::collections::BTreeMap;

use fastrand::Rng;
use milonga_node::Geometry;
use milonga_protocol::wire::frame::CallId;
use milonga_protocol::wire::{Epoch, Offset, Refusal, Reply, Request, UnitOp, Write};
use milonga_sim::{Rig, RigConfig, SimDrive};

use crate::fixture::{A_WHILE, brief, formatted, read, scan, unit};
use crate::model::Call;
use crate::workload::{STREAMS, Workload};

/// What the node did wrong.
pub(crate) type Outcome<T = ()> = Result<T, String>;

pub(crate) struct Scenario {
    pub(crate) drives: Vec<SimDrive>,
    /// How many power cuts have been survived.
    pub(crate) cuts: usize,
    /// The most that one run of the node is known to have compacted.
    pub(crate) moved_bytes: u64,
    rig: Rig,
    config: RigConfig,
    /// One for each drive.
    workloads: Vec<Workload>,
    calls: BTreeMap<CallId, (usize, Call)>,
    /// Whether each step is followed by a power cut. Not in the copies that those cuts make.
    forks: bool,
    rng: Rng,
}

impl Scenario {
    pub(crate) fn new(drives: u8, geometry: Geometry, config: RigConfig, seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let workloads = (0..drives).map(|n| Workload::new(unit(n), rng.u64(..))).collect();
        let drives: Vec<_> =
            (0..drives).map(|n| formatted(unit(n), geometry, rng.u64(..))).collect();
        drives.iter().for_each(|drive| drive.set_thin(seed.is_multiple_of(2)));
        let rig = Rig::start(&drives, config, rng.u64(..)).unwrap();
        let calls = BTreeMap::new();
        Self { drives, cuts: 0, moved_bytes: 0, rig, config, workloads, calls, forks: true, rng }
    }

    /// Never trims the whole log.
    pub(crate) fn hoarding(mut self) -> Self {
        self.workloads.iter_mut().for_each(|workload| workload.hoards = true);
        self
    }

    /// Runs bursts of requests. Each ends in its own way: quietly, in a seal, or in a restart.
    pub(crate) fn run(&mut self, bursts: usize) -> Outcome {
        self.audit()?;
        for _ in 0..bursts {
            for _ in 0..self.rng.usize(10..40) * self.drives.len() {
                let drive = self.rng.usize(..self.drives.len());
                let op = self.workloads[drive].request();
                self.send(drive, op);
                while self.rng.u32(..3) == 0 && self.step()? {}
            }
            let drive = self.rng.usize(..self.drives.len());
            match self.rng.u32(..12) {
                0 => self.crash(SimDrive::power_cut)?,
                1 => self.crash(SimDrive::kill)?,
                2 => self.stop()?,
                3 | 4 => self.reconfigure(drive)?,
                5 => self.evict_and_readmit(drive)?,
                _ => self.drain()?,
            }
        }
        self.drain()?;
        self.audit()
    }

    fn send(&mut self, drive: usize, op: UnitOp) -> CallId {
        let Workload { model, unit, epoch, .. } = &mut self.workloads[drive];
        let id = self.rig.send(&Request::Unit { unit: *unit, epoch: *epoch, op: op.clone() });
        self.calls.insert(id, (drive, model.sent(*epoch, op)));
        id
    }

    fn step(&mut self) -> Outcome<bool> {
        self.step_and_keep(&mut BTreeMap::new())
    }

    fn step_and_keep(&mut self, kept: &mut BTreeMap<CallId, Reply>) -> Outcome<bool> {
        let was_writing = self.rig.in_flight().any(|io| io.write);
        let stepped = self.rig.step();
        for id in self.rig.take_taken() {
            self.calls.entry(id).and_modify(|(_, call)| call.is_taken = true);
        }
        let mut replies = self.rig.take_replies();
        for (id, reply) in &replies {
            let (drive, call) = self.calls.remove(id).expect("the rig allows one reply");
            let verdict = self.workloads[drive].model.answered(&call, reply);
            verdict.map_err(|rule| format!("{rule}: {} gave {}", describe(&call), brief(reply)))?;
        }
        // After any other step, a cut would find the same drives and be held to the same model.
        let is_news = was_writing || !replies.is_empty() || self.rig.in_flight().any(|io| io.write);
        if self.forks && is_news {
            let survived = self.fork().and_then(|mut fork| fork.audit());
            survived.map_err(|fault| format!("after cut {}, {fault}", self.cuts))?;
            self.cuts += 1;
        }
        kept.append(&mut replies);
        Ok(stepped)
    }

    /// Sends requests together, and runs until they are answered.
    fn call_all(&mut self, drive: usize, ops: Vec<UnitOp>) -> Outcome<Vec<Reply>> {
        let ids: Vec<_> = ops.into_iter().map(|op| self.send(drive, op)).collect();
        let mut replies = BTreeMap::new();
        while self.step_and_keep(&mut replies)? {}
        ids.iter().map(|id| replies.remove(id).ok_or("a request has no answer".into())).collect()
    }

    fn call(&mut self, drive: usize, op: UnitOp) -> Outcome<Reply> {
        Ok(self.call_all(drive, vec![op])?.remove(0))
    }

    /// Runs until every wait is over and the node has done what it does when idle.
    fn drain(&mut self) -> Outcome {
        while self.step()? {}
        for _ in 0..2 {
            self.rig.advance(A_WHILE);
            while self.step()? {}
        }
        if let Reply::Status(status) = self.rig.call(&Request::Status) {
            let moved_bytes = status.units.iter().map(|unit| unit.moved_bytes).sum();
            self.moved_bytes = self.moved_bytes.max(moved_bytes);
        }
        let unanswered = self.calls.values().next();
        unanswered.map_or(Ok(()), |(_, call)| Err(format!("no answer to {}", describe(call))))
    }

    fn seal(&mut self, drive: usize) -> Outcome<Offset> {
        match self.call(drive, UnitOp::Seal)? {
            Reply::Sealed(sealed) => Ok(sealed.tail),
            reply => Err(format!("a seal gave {reply:?}")),
        }
    }

    fn reconfigure(&mut self, drive: usize) -> Outcome {
        let tail = self.seal(drive)?;
        let install = self.workloads[drive].next_layout(tail);
        self.call(drive, install).map(drop)
    }

    fn evict_and_readmit(&mut self, drive: usize) -> Outcome {
        let tail = self.seal(drive)?;
        let (base, ops) = self.workloads[drive].eviction(tail);
        ops.into_iter().try_for_each(|op| self.call(drive, op).map(drop))?;
        let install = self.workloads[drive].next_layout(base);
        self.call(drive, install).map(drop)
    }

    fn stop(&mut self) -> Outcome {
        self.rig.begin_stop();
        self.workloads.iter_mut().for_each(|it| it.model.stopping(it.epoch));
        while self.step()? {}
        if !self.rig.has_stopped() {
            return Err("the node does not stop".into());
        }
        self.drives.iter().for_each(SimDrive::power_cut);
        self.start_again()
    }

    fn crash(&mut self, end: fn(&SimDrive)) -> Outcome {
        self.drives.iter().for_each(end);
        self.start_again()
    }

    fn start_again(&mut self) -> Outcome {
        self.workloads.iter_mut().for_each(|workload| workload.model.restarted());
        self.calls.clear();
        self.rig = start(&self.drives, self.config, &mut self.rng)?;
        self.forks = false;
        self.audit()?;
        self.forks = true;
        Ok(())
    }

    /// This trial as it would be if the power failed now, and perhaps again during recovery.
    fn fork(&self) -> Outcome<Self> {
        // Luck of its own, so that the original's course does not depend on its copies.
        let mut rng = Rng::with_seed(self.rng.get_seed() ^ self.cuts as u64);
        let drives: Vec<_> = self.drives.iter().map(|drive| drive.deep_copy(rng.u64(..))).collect();
        if rng.u32(..3) == 0 {
            // If only the process dies first, recovery reads what the cut can still take away.
            drives.iter().for_each(if rng.bool() { SimDrive::kill } else { SimDrive::power_cut });
            drives.iter().for_each(|drive| drive.cut_power_after(rng.u64(..40)));
            drop(Rig::start(&drives, self.config, 0));
        }
        drives.iter().for_each(SimDrive::power_cut);
        // The count of cores is no part of the stored format.
        let config = RigConfig { cores: rng.usize(1..=2), ..self.config };
        let rig = start(&drives, config, &mut rng)?;
        let mut workloads = self.workloads.clone();
        workloads.iter_mut().for_each(|workload| workload.model.restarted());
        let calls = BTreeMap::new();
        Ok(Self {
            drives,
            cuts: 0,
            moved_bytes: 0,
            rig,
            config,
            workloads,
            calls,
            forks: false,
            rng,
        })
    }

    /// Brings each unit into a new epoch, and asks it about everything.
    fn audit(&mut self) -> Outcome {
        (0..self.drives.len()).try_for_each(|drive| self.audit_unit(drive))
    }

    fn audit_unit(&mut self, drive: usize) -> Outcome {
        self.check_seal(drive)?;
        self.reconfigure(drive)?;
        let workload = &self.workloads[drive];
        let (start, end) = (workload.model.mark(None), Offset(workload.next.0 + 10));
        // Some of what was sent is trimmed, or above the tail, and must be missing.
        let offered = workload.model.offered().keys().filter(|offset| offset.0 + 10 >= start.0);
        let mut asked: Vec<_> = offered.map(|offset| workload.own_from(*offset)).collect();
        asked.push(workload.own_from(workload.next));
        self.call_all(drive, asked.iter().step_by(4).copied().map(read).collect())?;

        self.call(drive, UnitOp::EndDoubt { complete: true })?;
        let Reply::Gaps(gaps) = self.call(drive, UnitOp::Gaps(start..end))? else { unreachable!() };
        let lacked = Vec::from_iter(gaps.offsets());
        asked.extend(lacked.iter().step_by(16));
        let found = self.call_all(drive, asked.iter().copied().map(read).collect())?;
        for (offset, reply) in asked.iter().zip(found).filter(|(offset, _)| **offset < gaps.end) {
            if lacked.contains(offset) != (reply == Reply::Unwritten) {
                return Err(format!("the gaps do not say that {offset} is {}", brief(&reply)));
            }
        }
        for stream in STREAMS.map(Some).into_iter().chain([None]) {
            let mut range = Offset(0)..end;
            while !range.is_empty() {
                let reply = self.call(drive, UnitOp::List { range: range.clone(), stream })?;
                let Reply::Listing(page) = reply else { unreachable!("the model allows no other") };
                range.start = page.end;
            }
            let mut range = Offset(0)..end;
            while !range.is_empty() {
                let reply = self.call(drive, UnitOp::Scan(scan(range.clone(), stream)))?;
                let Reply::Page(page) = reply else { unreachable!("the model allows no other") };
                range.start = page.end;
            }
        }
        self.call(drive, UnitOp::Marks(None)).map(drop)
    }

    /// The model objects if an epoch that was sealed is served.
    fn check_seal(&mut self, drive: usize) -> Outcome {
        let Workload { model, unit, epoch, .. } = &mut self.workloads[drive];
        for epoch in (epoch.0.saturating_sub(1)..=epoch.0).map(Epoch) {
            let call = model.sent(epoch, UnitOp::Marks(None));
            let reply = self.rig.call(&Request::Unit { unit: *unit, epoch, op: call.op.clone() });
            // The cut may have come before the install, so a refusal proves nothing.
            if reply != Refusal::WrongEpoch.into() {
                model.answered(&call, &reply)?;
            }
        }
        Ok(())
    }
}

fn start(drives: &[SimDrive], config: RigConfig, rng: &mut Rng) -> Outcome<Rig> {
    Rig::start(drives, config, rng.u64(..)).map_err(|error| format!("it cannot start: {error}"))
}

fn describe(Call { epoch, op, .. }: &Call) -> String {
    match op {
        UnitOp::Write(Write { mode, batch, .. }) => {
            format!("{mode:?} of {batch:?} in epoch {epoch}")
        }
        op => format!("{op:?} in epoch {epoch}"),
    }
}
