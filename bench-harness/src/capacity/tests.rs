use std::time::Duration;

use super::*;
use crate::Profile;

const DAY: Duration = Duration::from_secs(24 * 3600);

fn profile(name: &str) -> Profile {
    Profile::load(name).unwrap()
}

fn plan(profile: &Profile, wanted: &Requirements) -> Result<CapacityPlan> {
    super::plan(&profile.clone().into(), wanted)
}

fn wanted(appends: f64, reads: f64) -> Requirements {
    let mut wanted = Requirements::default();
    (wanted.mix.log.appends, wanted.mix.log.reads) = (appends, reads);
    wanted
}

fn share(forecast: &Forecast, resource: Resource) -> f64 {
    forecast.resources.iter().find(|it| it.resource == resource).unwrap().share
}

#[track_caller]
fn assert_near(found: f64, expected: f64, tolerance: f64) {
    assert!((found / expected - 1.0).abs() <= tolerance, "{found}, not {expected}");
}

#[test]
fn the_papers_drives_allow_about_the_200k_writes_that_it_reports() {
    let plan = plan(&profile("tango-2013"), &wanted(0.0, 0.0)).unwrap();
    assert_eq!(
        (plan.machines.nodes, plan.whole.chains, plan.whole.bottleneck),
        (18, 18, Resource::Drive)
    );
    assert_near(plan.whole.ceiling.log.appends, 18.0 * 45e6 / (4096.0 + 88.0), 0.001);
    assert_near(plan.whole.headroom, 2.0, 1e-9);
    // The lost node's partner has nobody left in the other rack.
    assert_eq!(plan.one_node_lost.unwrap().chains, 16);
}

#[test]
fn one_client_is_bound_by_sending_every_copy() {
    let alone = Requirements { clients: Some(1), ..wanted(0.0, 0.0) };
    let whole = plan(&profile("tango-2013"), &alone).unwrap().whole;
    assert_eq!(whole.bottleneck, Resource::ClientLink);
    assert_near(whole.ceiling.log.appends, 0.956 * 125e6 / 2.0 / (4096.0 + 76.0), 0.002);
}

#[test]
fn the_cluster_that_is_found_meets_the_workload_and_no_smaller_one_does() {
    let mut random = fastrand::Rng::with_seed(5);
    for (nth, name) in ["nvme-25gbe", "nvme-100gbe"].repeat(2).into_iter().enumerate() {
        let mut wanted = wanted(random.f64() * 1e6, random.f64() * 1e6);
        wanted.copies = [1, 2, 3, 2][nth];
        wanted.survive = (nth == 3).then_some(Failure::Node);
        wanted.retention = Some(DAY / random.u32(1..=8));
        let found = plan(&profile(name), &wanted).unwrap();
        assert!(found.problems.is_empty(), "{wanted:?}: {found:?}");
        let (nodes, clients) = (found.machines.nodes, found.machines.clients);
        for (nodes, clients) in [(nodes - 1, clients), (nodes, clients - 1)] {
            let smaller = Requirements { nodes: Some(nodes), clients: Some(clients), ..wanted };
            // One client is taken to be replaced, but a plan never counts on that.
            if clients == 1 {
                continue;
            }
            let plan = plan(&profile(name), &smaller);
            assert!(!plan.is_ok_and(|it| it.problems.is_empty()), "{smaller:?}");
        }
    }
}

#[test]
fn retention_takes_hundreds_of_nodes_and_sets_the_time_to_rebuild() {
    let survive = Some(Failure::Node);
    let kept = Requirements { retention: Some(7 * DAY), survive, ..wanted(5e5, 0.0) };
    let plan = plan(&profile("nvme-25gbe"), &kept).unwrap();
    let least = 5e5 * 4096.0 * 2.0 * 7.0 * 86_400.0 / (2.0 * 7.68e12 * 0.8);
    assert!(
        (least..2.0 * least).contains(&(plan.machines.nodes as f64)),
        "{}",
        plan.machines.nodes
    );
    let lost = plan.one_node_lost.unwrap();
    assert_near(share(&lost, Resource::Space), 0.8, 0.02);
    assert_eq!(lost.bottleneck, Resource::Space);
    // A node's payload cannot come back faster than through one link.
    let held = 5e5 * 4096.0 * 2.0 * 7.0 * 86_400.0 / plan.machines.nodes as f64;
    assert!(lost.rebuild_s > Some(held / (25e9 / 8.0)));
}

#[test]
fn a_rack_takes_half_as_many_nodes_again_and_longer_to_rebuild() {
    let mut profile = profile("nvme-25gbe");
    (profile.cpu.client_read, profile.cpu.client_write) = Default::default();
    let kept = |survive| Requirements {
        retention: Some(DAY),
        survive,
        clients: Some(3),
        ..wanted(3e5, 0.0)
    };
    let [node, rack, unsaid] = [Some(Failure::Node), Some(Failure::Rack), None]
        .map(|survive| plan(&profile, &kept(survive)).unwrap());
    assert_eq!((unsaid.survive, unsaid.machines), (Failure::Rack, rack.machines));
    assert!(node.problems.is_empty() && rack.problems.is_empty(), "{node:?} {rack:?}");
    assert_near(rack.machines.nodes as f64, 1.5 * (node.machines.nodes - 1) as f64, 0.07);

    // Every byte crosses the link of the sequencer's machine.
    let lost = rack.after_failure().unwrap();
    let Rebuild { bytes, bound_by, .. } = lost.rebuild.unwrap();
    assert_eq!(bound_by, Resource::SequencerLink);
    assert_near(lost.rebuild_s.unwrap(), bytes / (0.956 * 25e9 / 8.0), 0.01);
    assert!(bytes >= 3e5 * 4096.0 * 2.0 * 86_400.0 / 3.0, "{bytes}");
    let too_few = Requirements { nodes: Some(node.machines.nodes), ..kept(None) };
    let problems = plan(&profile, &too_few).unwrap().problems;
    assert!(problems[0].starts_with("with a rack lost, drive"), "{problems:?}");
}

#[test]
fn a_lost_drives_data_needs_a_spare_or_a_drive_that_is_under_half_full() {
    let planned = |hours: u32, nodes, spares| {
        let (retention, survive) = (Some(DAY / 24 * hours), Some(Failure::Node));
        let wanted = Requirements { retention, survive, nodes, spares, ..wanted(1e5, 0.0) };
        plan(&profile("nvme-25gbe"), &wanted).unwrap()
    };
    let [light, heavy] = [12, 24].map(|hours| planned(hours, Some(12), None));
    assert_eq!([light.machines.spares, heavy.machines.spares], [0, 1]);
    assert!(light.problems.is_empty() && heavy.problems.is_empty());

    let refused = planned(24, Some(12), Some(0));
    assert!(refused.problems[0].ends_with("add spares"), "{:?}", refused.problems);
    assert!(refused.after_failure().unwrap().rebuild_s.is_none());
    let roomy = planned(24, None, Some(0));
    assert!(roomy.problems.is_empty() && share(&roomy.whole, Resource::Space) < 0.44);
}

#[test]
fn after_one_of_two_racks_chains_form_in_the_other() {
    let plan = plan(&profile("tango-2013"), &wanted(0.0, 0.0)).unwrap();
    assert_eq!(plan.one_rack_lost.unwrap().chains, 9);
}

#[test]
fn the_sequencer_pays_for_each_run_so_many_idle_clients_cost_it_the_most() {
    let profile = profile("nvme-100gbe");
    let requests = 1.0 / profile.cpu.sequencer_token;
    let planned = |clients, batch| {
        let mut wanted =
            Requirements { clients: Some(clients), batch, ..wanted(2.0 * requests, 0.0) };
        wanted.mix.log.size = 16;
        plan(&profile, &wanted).unwrap()
    };
    let scattered = planned(10_000, 1);
    assert!(scattered.problems[0].starts_with("sequencer CPU is at 200%"), "{scattered:?}");
    assert_near(scattered.sequencer_ceiling_per_s, requests, 1e-6);
    assert!(scattered.machines.nodes < 100 && scattered.whole.latency_us.is_none());
    for gathered in [planned(4, 1), planned(10_000, 100)] {
        assert!(share(&gathered.whole, Resource::SequencerCpu) < 0.05, "{gathered:?}");
    }
}

#[test]
fn small_entries_share_blocks_when_they_are_many_and_are_packed_later_when_they_are_few() {
    let footprint = |rate| {
        let mut wanted = Requirements { retention: Some(DAY), nodes: Some(2), ..wanted(rate, 0.0) };
        (wanted.mix.log.size, wanted.clients) = (100, Some(1));
        let Footprint { write_amplification, drive_bytes, .. } =
            plan(&profile("nvme-25gbe"), &wanted).unwrap().whole.footprint;
        (write_amplification.unwrap(), drive_bytes.unwrap() * 2.0 / rate / 86_400.0)
    };
    let [(few, held), (many, _)] = [10.0, 5e6].map(footprint);
    assert!(few > 40.0 && (150.0..200.0).contains(&held) && many < 1.5, "{few} {held} {many}");
}

#[test]
fn more_maps_share_playback_and_more_views_do_not() {
    let profile = profile("nvme-25gbe");
    let playback = profile.cpu.transactions.unwrap().playback.of(100.0);
    let planned = |views| {
        let mix = Mix { transactions: 2.0 / playback, ..Mix::default() };
        plan(&profile, &Requirements { mix, views, ..Requirements::default() }).unwrap()
    };
    let [one, many] = [1, 100].map(planned);
    assert!(one.machines.maps > many.machines.maps && many.machines.maps >= 3, "{many:?}");
    assert!(one.whole.latency_us.is_none() && one.notes[0].ends_with("latency of transactions"));
}

#[test]
fn more_gateways_share_reads_and_no_number_of_them_shares_playback() {
    let profile = profile("nvme-25gbe");
    let costs = profile.cpu.gateway.unwrap();
    let planned = |zk_writes, zk_reads| {
        let mix = Mix { zk_writes, zk_reads, ..Mix::default() };
        plan(&profile, &Requirements { mix, ..Requirements::default() }).unwrap()
    };
    // Four carry it, and a rack of the three takes two of six.
    let read = planned(0.0, 3.0 / costs.read.of(100.0));
    assert!(read.machines.gateways == 6 && read.problems.is_empty(), "{read:?}");
    let written = planned(1.0 / costs.playback.of(100.0), 0.0);
    assert!(written.machines.gateways == 2 && written.problems[0].starts_with("gateway CPU"));
}

#[test]
fn an_append_alone_takes_its_round_trips_and_one_write_of_two_blocks() {
    let whole = plan(&profile("tango-2013"), &wanted(1.0, 0.0)).unwrap().whole;
    let expected = 3.0 * 100.0 + 2.0 * 4096.0 / 119.0 + 8192.0 / 45.0;
    assert_near(whole.latency_us.unwrap().append.unwrap().p99, expected, 0.03);
    assert_near(whole.footprint.write_amplification.unwrap(), 2.0, 0.01);
    let years = 35e12 / (8192.0 / whole.chains as f64) / (365.25 * 86_400.0);
    assert_near(whole.footprint.drive_life_years.unwrap(), years, 0.01);
}

#[test]
fn latency_rises_with_the_load_and_a_target_buys_machines_only_if_they_help() {
    let mut profile = profile("tango-2013");
    profile.drive.endurance = None;
    let p99 = |forecast: &Forecast| forecast.latency_us.unwrap().append.unwrap().p99;
    let at = |rate| Requirements { nodes: Some(18), clients: Some(18), ..wanted(rate, 0.0) };
    let rising = [2e4, 1e5, 1.8e5].map(|rate| p99(&plan(&profile, &at(rate)).unwrap().whole));
    assert!(rising.is_sorted(), "{rising:?}");

    let within = |micros| Requirements {
        p99: Some(Duration::from_micros(micros)),
        survive: Some(Failure::Node),
        ..wanted(1e5, 0.0)
    };
    let [loose, tight, hopeless] =
        [50_000, 1000, 100].map(|it| plan(&profile, &within(it)).unwrap());
    assert!(
        tight.machines.nodes > loose.machines.nodes && p99(&tight.one_node_lost.unwrap()) <= 1000.0
    );
    assert!(
        hopeless.machines.nodes == loose.machines.nodes
            && hopeless.problems[0].contains("above the target")
    );
}

#[test]
fn random_reads_need_memory_for_the_index_and_followers_do_not() {
    let kept = Requirements { retention: Some(DAY), nodes: Some(6), ..wanted(1e5, 1e5) };
    let cache =
        |it| plan(&profile("nvme-25gbe"), &it).unwrap().whole.footprint.index_cache_bytes.unwrap();
    // One client's parts have several entries, and those of a hundred clients have one.
    let each =
        |clients| cache(Requirements { clients: Some(clients), ..kept }) * 3.0 / 1e5 / 86_400.0;
    assert!((8.0 + 80.0 / 20.0..8.0 + 80.0 / 3.0).contains(&each(1)), "{}", each(1));
    assert_near(each(100), 8.0 + 80.0, 0.01);
    assert_eq!(
        cache(Requirements { read_window: Some(Duration::from_secs(1)), ..kept }),
        16_777_216.0
    );
}

#[test]
fn one_machine_holds_every_copy() {
    let mut profile = profile("nvme-25gbe");
    (profile.storage.machines, profile.storage.drives) = (2, 1);
    let kept = Requirements { retention: Some(DAY), nodes: Some(2), ..wanted(1000.0, 0.0) };
    let space = |profile: &Profile| share(&plan(profile, &kept).unwrap().whole, Resource::Space);
    let apart = space(&profile);
    profile.one_machine = true;
    assert_near(space(&profile), 2.0 * apart, 0.05);
    assert!(plan(&profile, &kept).unwrap().whole.latency_us.is_none());
}

#[test]
fn a_lone_pair_has_no_headroom_for_a_loss() {
    let plan =
        plan(&profile("nvme-25gbe"), &Requirements { nodes: Some(2), ..wanted(1.0, 0.0) }).unwrap();
    assert!(plan.one_node_lost.is_none() && plan.problems[0].contains("appends stop"));
}

#[test]
fn absurd_workloads_are_refused() {
    let sound = wanted(1.0, 0.0);
    for wrong in [
        wanted(f64::NAN, 0.0),
        wanted(1.0, -1.0),
        Requirements { copies: 0, ..sound },
        Requirements { nodes: Some(1), ..sound },
        Requirements { clients: Some(0), ..sound },
        Requirements { max_use: 0.0, ..sound },
        Requirements { batch: 0, ..sound },
        Requirements { views: 0, ..sound },
        Requirements { keys: f64::NAN, ..sound },
        Requirements { nodes: Some(3), spares: Some(2), ..sound },
        Requirements { spares: Some(17), ..wanted(0.0, 0.0) },
        Requirements { copies: 1, survive: Some(Failure::Node), ..sound },
    ] {
        assert!(plan(&profile("tango-2013"), &wrong).is_err(), "{wrong:?}");
    }
}

#[test]
fn a_target_for_latency_costs_neither_room_nor_spares() {
    let planned = |micros: Option<u64>| {
        let (retention, p99) = (Some(30 * DAY), micros.map(Duration::from_micros));
        plan(&profile("nvme-25gbe"), &Requirements { retention, p99, ..wanted(5e4, 0.0) }).unwrap()
    };
    let [any, tight, hopeless] = [None, Some(340), Some(100)].map(planned);
    assert!(
        tight.problems.is_empty() && tight.machines.clients > any.machines.clients,
        "{tight:?}"
    );
    assert!(any.machines.spares > 0 && hopeless.machines == any.machines, "{hopeless:?}");
    assert!(matches!(&hopeless.problems[..], [only] if only.starts_with("p99")));

    let (retention, p99) = (Some(30 * DAY), Some(Duration::from_micros(100)));
    let given = Requirements {
        retention,
        p99,
        nodes: Some(any.machines.nodes),
        spares: Some(0),
        ..wanted(5e4, 0.0)
    };
    let problems = plan(&profile("nvme-25gbe"), &given).unwrap().problems;
    assert!(problems.last().unwrap().ends_with("add spares"), "{problems:?}");
}

#[test]
fn what_nothing_says_is_left_out_and_asked_for() {
    let mut profile = profile("nvme-25gbe");
    let has = |plan: &CapacityPlan, words| plan.notes.iter().any(|note| note.contains(words));
    for (appends, retention, flags) in
        [(1e5, None, "give --retention"), (0.0, Some(DAY), "--appends")]
    {
        let plan = plan(&profile, &Requirements { retention, ..wanted(appends, 1e6) }).unwrap();
        let Footprint { drive_bytes, index_cache_bytes, node_memory_bytes, .. } =
            plan.whole.footprint;
        assert_eq!([drive_bytes, index_cache_bytes, node_memory_bytes], [None; 3]);
        assert!(has(&plan, flags) && !has(&plan, "DWPD"), "{:?}", plan.notes);
    }
    let kept = Requirements { retention: Some(30 * DAY), ..wanted(1e5, 1e6) };
    assert!(has(&plan(&profile, &kept).unwrap(), "--read-window"));

    // A pair is left, whose four drives get 4.1 GB a second.
    profile.drive.endurance = None;
    let worn = plan(&profile, &Requirements { nodes: Some(3), ..wanted(5e5, 0.0) }).unwrap();
    assert!(has(&worn, "needs 11.") || has(&worn, "needs 12."), "{:?}", worn.notes);
}

#[test]
fn a_rebuild_ends_when_its_entries_expire() {
    let rebuild = |retention| {
        let wanted = Requirements { retention: Some(retention), ..wanted(1e5, 0.0) };
        let lost = plan(&profile("nvme-25gbe"), &wanted).unwrap().one_rack_lost.unwrap();
        (lost.rebuild.unwrap().is_outlived, lost.rebuild_s.unwrap())
    };
    assert_eq!(rebuild(Duration::from_secs(30)), (true, 30.0));
    assert!(!rebuild(DAY).0);
}
