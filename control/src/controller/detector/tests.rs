use super::*;
use crate::fixtures::{address, layout, status};

/// The standby's controller, at `q`, with the active one at `p` and nodes `a` and `b`.
struct Standby {
    detector: Detector,
    layout: Layout,
}

impl Standby {
    fn new() -> Self {
        let (second, address) = (Duration::from_secs(1), address('q'));
        let settings = ControllerSettings {
            address,
            suspicion_timeout: second,
            rebuild_delay: second,
            scrub_interval: second,
        };
        let (mut detector, layout) = (Detector::new(settings, Instant::now()), layout("a1 b2"));
        detector.watch(&Vec::from_iter(layout.servers().into_iter().cloned()));
        let mut standby = Self { detector, layout };
        standby.run(1, "abpq", Some(""));
        standby
    }

    /// Lets tenths of a second pass, in which `heard` answer and `p` reports its `suspects`.
    fn run(&mut self, tenths: u32, heard: &str, suspects: Option<&str>) {
        for _ in 0..tenths {
            let now = self.detector.now + Duration::from_millis(100);
            self.detector.tick(now);
            let status = status(1, Vec::new());
            heard.chars().for_each(|host| {
                self.detector.answered(&address(host), Epoch(1), Instant::now(), status.clone())
            });
            let report = |suspects: &str| Report {
                suspects: suspects.chars().map(address).collect(),
                able: true,
                ..Report::new(address('p'))
            };
            self.detector
                .read(now, Vec::from_iter(suspects.map(|it| (report(it), Duration::ZERO))));
        }
    }

    fn all_suspect(&self, node: char) -> bool {
        self.detector.all_suspect(&self.layout, &address(node))
    }

    fn is_on_duty(&self) -> bool {
        self.detector.is_on_duty(&self.layout)
    }
}

#[test]
fn a_node_is_convicted_after_the_timeout_and_only_if_both_controllers_suspect_it() {
    let mut standby = Standby::new();
    standby.run(9, "bpq", Some("a"));
    assert!(!standby.all_suspect('a'));
    standby.run(50, "bpq", Some(""));
    assert!(!standby.all_suspect('a') && !standby.detector.report(&standby.layout).able);
    standby.run(1, "bpq", Some("a"));
    assert!(standby.all_suspect('a') && !standby.all_suspect('b'));
}

#[test]
fn the_standby_acts_alone_once_the_other_rack_is_silent() {
    let mut standby = Standby::new();
    standby.run(9, "bq", None);
    assert!(!standby.is_on_duty());
    standby.run(1, "bq", None);
    assert!(standby.is_on_duty() && standby.all_suspect('a'));
}

#[test]
fn a_sequencer_that_only_the_standby_cannot_reach_keeps_its_place() {
    let mut standby = Standby::new();
    standby.run(50, "abq", Some("q"));
    assert!(standby.detector.suspects(&address('p')) && !standby.is_on_duty());
}

#[test]
fn a_closed_port_deposes_the_sequencer_at_once_but_convicts_no_node_before_it_could_object() {
    let mut standby = Standby::new();
    standby.run(1, "abq", None);
    standby.detector.failed(&address('p'), true);
    assert!(standby.is_on_duty());

    // It was a firewall that refused.
    standby.detector.failed(&address('a'), true);
    assert!(!standby.all_suspect('a'));
    standby.run(50, "bq", Some(""));
    assert!(!standby.all_suspect('a') && !standby.is_on_duty());
}

#[test]
fn a_controller_that_was_paused_suspects_nobody_for_it() {
    let mut standby = Standby::new();
    standby.detector.tick(standby.detector.now + Duration::from_secs(60));
    assert_eq!(standby.detector.report(&standby.layout).suspects, []);
    assert!(!standby.is_on_duty());
}

#[test]
fn a_controller_that_cannot_reach_the_store_leaves_the_duty_to_another() {
    let mut standby = Standby::new();
    let report = Report::new(address('p'));
    standby.detector.read(standby.detector.now, vec![(report, Duration::ZERO)]);
    assert!(standby.is_on_duty());
    standby.detector.store_answers = false;
    assert!(!standby.is_on_duty());
}
