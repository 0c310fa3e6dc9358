//! A seeded simulation of appends, on their way through a cluster's queues.
//!
//! A formula for one queue would miss what matters most. A client has few runs in flight, a stripe
//! sends a burst to one chain, a drive takes all that is waiting in one write, and a copy sets out
//! when the one before it goes to its drive. The rest of the load slows whatever it shares.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use milonga_server::reactor::BLOCK;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use rand_distr::{Exp1, Poisson, StandardNormal};

use super::Quantiles;
use crate::Arrivals;
use crate::capacity::Resource;
use crate::capacity::cluster::LoadedCluster;
use crate::capacity::runs::{EAGER_RUNS, PART_HEADER, ROW, message};

/// Enough for a 99th percentile to within a few percent.
const PARTS: usize = 12_000;
/// These find the queues empty, and are not counted.
const WARM_UP_PARTS: usize = PARTS / 10;
/// The entries of a run that are timed.
const SAMPLES: usize = 4;
/// As in a client: the longest that an entry waits for the runs in flight.
const LINGER: f64 = 0.010;
/// As in a node: the writes in flight, the bytes for which one does not wait for those before it,
/// and its most bytes.
const MOST_FRAMES: usize = 4;
const EAGER_FRAME: f64 = (256 << 10) as f64;
const LARGEST_FRAME: f64 = (2 << 20) as f64;
const FRAME_HEADER: f64 = 48.0;
/// The 99th percentile of the standard normal distribution.
const NORMAL_P99: f64 = 2.326;

pub(in crate::capacity) struct SimulatedAppends {
    pub(in crate::capacity) latency: Quantiles,
    /// Bytes that a drive writes for each entry, with frames' headers and padding.
    pub(in crate::capacity) written_per_entry: f64,
    /// The entries in a part, on average.
    pub(in crate::capacity) part: f64,
    /// When each write of one drive began, and when that drive was free again.
    pub(super) writes: Vec<[f64; 2]>,
    pub(super) duration: f64,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    /// A client's next run may be due.
    Due {
        client: usize,
    },
    /// A run's request reaches the sequencer.
    Asked {
        run: usize,
    },
    Granted {
        run: usize,
    },
    /// The unit before has taken a part.
    Taken(PartCopy),
    /// Its first byte reaches its node's switch.
    Sent(PartCopy),
    Received(PartCopy),
    /// A drive's oldest write is durable.
    Written {
        drive: usize,
    },
    Held {
        run: usize,
    },
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct PartCopy {
    run: usize,
    entries: usize,
    /// The drives of a chain have consecutive numbers.
    drive: usize,
}

/// What does one thing at a time, in the order of arrival.
#[derive(Clone, Copy, Default)]
struct Queue {
    free_at: f64,
}

impl Queue {
    /// Says when the work ends.
    fn book(&mut self, now: f64, work: f64) -> f64 {
        self.free_at = self.free_at.max(now) + work;
        self.free_at
    }
}

#[derive(Clone, Default)]
struct Client {
    /// When the first call that is in no run is made.
    next_call: f64,
    in_flight: usize,
    cores: Queue,
    link: Queue,
}

#[derive(Clone, Default)]
struct Node {
    link: Queue,
    cores: Queue,
}

#[derive(Clone, Default)]
struct Drive {
    waiting: VecDeque<PartCopy>,
    waiting_entries: usize,
    frames: VecDeque<Vec<PartCopy>>,
    device: Queue,
    /// When its latest write is durable.
    done_at: f64,
}

struct Run {
    client: usize,
    entries: usize,
    /// When its first call was made, and its last.
    calls: [f64; 2],
    /// The copies of its parts that are not yet durable.
    pending: usize,
    is_counted: bool,
}

struct Simulation<'a> {
    case: &'a LoadedCluster<'a>,
    arrivals: Arrivals,
    /// The mean time between a client's calls.
    gap: f64,
    /// The share of a node's link, and of a drive, that other calls leave.
    left: [f64; 2],
    random: SmallRng,
    now: f64,
    /// Times are never negative, so their bits are in their order.
    events: BinaryHeap<Reverse<(u64, Event)>>,
    clients: Vec<Client>,
    sequencer: Queue,
    nodes: Vec<Node>,
    drives: Vec<Drive>,
    runs: Vec<Run>,
    tail: usize,
    /// About how many the runs so far are cut into.
    parts: usize,
    written: f64,
    writes: Vec<[f64; 2]>,
    /// Latencies, each with the number of entries that it stands for.
    samples: Vec<(f64, f64)>,
}

/// The case must have appends, and be under its ceiling.
pub(in crate::capacity) fn simulate(case: &LoadedCluster, arrivals: Arrivals) -> SimulatedAppends {
    let mut others = case.mix;
    others.log.appends = 0.0;
    let others = LoadedCluster { mix: others, ..*case };
    // Reads cross a link the other way, so only objects' records are counted there.
    let recorded = case.objects_traffic()[0] * case.share_of_a_node() / case.profile.network.link;
    let mut simulation = Simulation {
        case,
        arrivals,
        gap: (case.clients() * case.wanted.batch) as f64 / case.mix.log.appends,
        left: [1.0 - recorded, 1.0 - others.use_of(Resource::Drive)],
        random: SmallRng::seed_from_u64(1),
        now: 0.0,
        events: BinaryHeap::new(),
        clients: vec![Client::default(); case.clients()],
        sequencer: Queue::default(),
        nodes: vec![Node::default(); case.working_nodes()],
        drives: vec![Drive::default(); case.chains() * case.wanted.copies],
        runs: Vec::new(),
        tail: 0,
        parts: 0,
        written: 0.0,
        writes: Vec::new(),
        samples: Vec::new(),
    };
    simulation.run();
    let Simulation { samples, written, tail, parts, writes, now, .. } = simulation;
    SimulatedAppends {
        latency: Quantiles::of(samples),
        written_per_entry: written / (tail * case.wanted.copies) as f64,
        part: tail as f64 / parts as f64,
        writes,
        duration: now,
    }
}

impl Simulation<'_> {
    fn run(&mut self) {
        for client in 0..self.clients.len() {
            self.clients[client].next_call = match self.arrivals {
                Arrivals::Poisson => self.random.sample::<f64, _>(Exp1) * self.gap,
                Arrivals::Fixed => client as f64 / self.clients.len() as f64 * self.gap,
            };
            self.await_run(client);
        }
        while let Some(Reverse((at, event))) = self.events.pop() {
            self.now = f64::from_bits(at);
            match event {
                Event::Due { client } => self.begin_run(client),
                Event::Asked { run } => {
                    let granted =
                        self.sequencer.book(self.now, self.case.profile.cpu.sequencer_token);
                    self.at(granted + self.one_way(), Event::Granted { run });
                }
                Event::Granted { run } => self.cut(run),
                Event::Taken(copy) => self.send(copy),
                Event::Sent(copy) => self.receive(copy),
                Event::Received(copy) => {
                    let drive = &mut self.drives[copy.drive];
                    drive.waiting.push_back(copy);
                    drive.waiting_entries += copy.entries;
                    self.write(copy.drive);
                }
                Event::Written { drive } => self.acknowledge(drive),
                Event::Held { run } => self.end_run(run),
            }
        }
    }

    fn at(&mut self, time: f64, event: Event) {
        self.events.push(Reverse((time.max(self.now).to_bits(), event)));
    }

    fn one_way(&self) -> f64 {
        self.case.profile.network.round_trip / 2.0
    }

    /// The time that bytes take to cross a link.
    fn wire(&self, bytes: f64) -> f64 {
        let profile = self.case.profile;
        if profile.one_machine { 0.0 } else { bytes / profile.network.link }
    }

    /// When a client's next run goes, unless one that is in flight ends first.
    fn due(&self, client: usize) -> f64 {
        let Client { next_call, in_flight, .. } = self.clients[client];
        let later_calls = self.case.longest_run().div_ceil(self.case.wanted.batch) - 1;
        let until_full = later_calls as f64 * self.gap;
        next_call + if in_flight < EAGER_RUNS { 0.0 } else { until_full.min(LINGER) }
    }

    fn await_run(&mut self, client: usize) {
        self.at(self.due(client), Event::Due { client });
    }

    fn begin_run(&mut self, number: usize) {
        if self.due(number) > self.now || self.parts >= PARTS {
            return;
        }
        let (case, first) = (self.case, self.clients[number].next_call);
        let gaps = (self.now - first) / self.gap;
        let (later_calls, next_call) = match self.arrivals {
            Arrivals::Poisson => (
                Poisson::new(gaps).map_or(0.0, |calls| self.random.sample(calls)),
                self.now + self.random.sample::<f64, _>(Exp1) * self.gap,
            ),
            Arrivals::Fixed => (gaps.floor(), first + (gaps.floor() + 1.0) * self.gap),
        };
        let calls = [first, first + (self.now - first) * later_calls / (later_calls + 1.0)];
        let entries = (1 + later_calls as usize) * case.wanted.batch;
        let work = entries as f64 * case.profile.cpu.of_an_append(case.size(), case.wanted.copies);
        let (request, run) = (self.wire(message(0.0)), self.runs.len());

        let client = &mut self.clients[number];
        (client.next_call, client.in_flight) = (next_call, client.in_flight + 1);
        let ready = client.cores.book(self.now, work / case.cores()[1]).max(self.now + work);
        let sent = client.link.book(self.now, request).max(ready);
        let part = case.entries_in_a_part(entries.min(case.longest_run()) as f64);
        self.parts += (entries as f64 / part).round() as usize;
        let is_counted = self.parts > WARM_UP_PARTS;
        self.runs.push(Run { client: number, entries, calls, pending: 0, is_counted });
        self.at(sent + self.one_way(), Event::Asked { run });
        self.await_run(number);
    }

    /// Gives a run its offsets, and sends each part to the head of its chain.
    fn cut(&mut self, run: usize) {
        let (case, copies) = (self.case, self.case.wanted.copies);
        let (stripe, chains) = (case.profile.storage.stripe, self.drives.len() / copies);
        let end = self.tail + self.runs[run].entries;
        while self.tail < end {
            let room = if chains > 1 { stripe - self.tail % stripe } else { usize::MAX };
            let entries = (end - self.tail).min(room).min(case.longest_run());
            self.send(PartCopy { run, entries, drive: self.tail / stripe % chains * copies });
            self.runs[run].pending += copies;
            self.tail += entries;
        }
    }

    fn send(&mut self, copy: PartCopy) {
        let wire = self.wire(self.case.sent(copy.entries as f64));
        let sent = self.clients[self.runs[copy.run].client].link.book(self.now, wire);
        // Its packets cross both links together, so its time on the wire counts once.
        self.at(sent - wire + self.one_way(), Event::Sent(copy));
    }

    fn receive(&mut self, copy: PartCopy) {
        let (case, entries) = (self.case, copy.entries as f64);
        let wire = self.wire(case.sent(entries)) / self.left[0];
        let work = entries * case.profile.cpu.node_write.of(case.size());
        let number = copy.drive % self.nodes.len();
        let node = &mut self.nodes[number];
        let arrived = node.link.book(self.now, wire);
        let checked = node.cores.book(arrived, work / case.cores()[0]).max(arrived + work);
        self.at(checked, Event::Received(copy));
    }

    /// Group commit.
    fn write(&mut self, number: usize) {
        let (size, copies) = (self.case.size(), self.case.wanted.copies);
        loop {
            let drive = &mut self.drives[number];
            let is_eager = drive.waiting_entries as f64 * (size + ROW) >= EAGER_FRAME;
            let most_in_flight = if is_eager { MOST_FRAMES } else { 1 };
            if drive.waiting.is_empty() || drive.frames.len() >= most_in_flight {
                return;
            }
            let (mut frame, mut entries) = (Vec::new(), 0);
            while (entries as f64) * (size + ROW) < LARGEST_FRAME
                && let Some(copy) = drive.waiting.pop_front()
            {
                entries += copy.entries;
                frame.push(copy);
            }
            drive.waiting_entries -= entries;
            let done_at = self.book_frame(number, entries as f64, frame.len() as f64);
            self.at(done_at, Event::Written { drive: number });
            for copy in frame.iter().filter(|_| !(number + 1).is_multiple_of(copies)) {
                let next = PartCopy { drive: number + 1, ..*copy };
                self.at(self.now + self.one_way(), Event::Taken(next));
            }
            self.drives[number].frames.push_back(frame);
        }
    }

    /// Says when it is durable.
    fn book_frame(&mut self, number: usize, entries: f64, parts: f64) -> f64 {
        let (profile, bodies, block) =
            (self.case.profile, entries * self.case.size(), BLOCK as f64);
        let table = entries * ROW + parts * PART_HEADER;
        let aligned = if self.case.mix.log.size.is_multiple_of(BLOCK) { bodies } else { 0.0 };
        let frame = ((FRAME_HEADER + table + bodies - aligned) / block).ceil() * block + aligned;
        // Its table is written again in the segment's index.
        self.written += frame + table;

        let (latency, p99) = (profile.drive.write_latency, profile.drive.write_latency_p99);
        let spread = p99.map_or(1.0, |p99| p99 / latency.max(1e-9)).max(1.0).ln() / NORMAL_P99;
        let luck = (spread * self.random.sample::<f64, _>(StandardNormal)).exp();
        let device = if profile.one_machine { 0 } else { number };
        let work = frame / profile.drive.write_bandwidth / self.left[1];
        let free_at = self.drives[device].device.book(self.now, work);
        self.writes.extend((device == 0).then_some([self.now, free_at]));
        let drive = &mut self.drives[number];
        drive.done_at = drive.done_at.max(free_at).max(self.now + latency * luck);
        drive.done_at
    }

    fn acknowledge(&mut self, drive: usize) {
        for PartCopy { run, .. } in self.drives[drive].frames.pop_front().unwrap_or_default() {
            self.runs[run].pending -= 1;
            if self.runs[run].pending == 0 {
                self.at(self.now + self.one_way(), Event::Held { run });
            }
        }
        self.write(drive);
    }

    fn end_run(&mut self, run: usize) {
        let Run { client, entries, calls: [first, last], is_counted, .. } = self.runs[run];
        let count = if is_counted { entries.min(SAMPLES) } else { 0 };
        for nth in 0..count {
            let called = first + (last - first) * nth as f64 / (count - 1).max(1) as f64;
            self.samples.push((self.now - called, entries as f64 / count as f64));
        }
        self.clients[client].in_flight -= 1;
        self.await_run(client);
    }
}
