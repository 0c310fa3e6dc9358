use super::*;

const DAY: Duration = Duration::from_secs(24 * 3600);

fn profile(name: &str) -> Profile {
    Profile::load(name).unwrap()
}

fn wanted(appends: f64, reads: f64) -> Requirements {
    Requirements {
        mix: CallRates { appends, reads, size: 4096 },
        copies: 2,
        retention: None,
        read_window: None,
        p99: None,
        max_use: 0.8,
        nodes: None,
        clients: None,
    }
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
    assert_eq!((plan.nodes, plan.whole.chains, plan.whole.bottleneck), (18, 18, Resource::Drive));
    assert_near(plan.whole.ceiling.appends, 18.0 * 45e6 / 4096.0, 0.02);
    assert_near(plan.whole.headroom, 2.0, 1e-9);
    // The lost node's partner has nobody left in the other rack.
    assert_eq!(plan.one_node_lost.unwrap().chains, 16);
}

#[test]
fn one_client_is_bound_by_sending_every_copy() {
    let alone = Requirements { clients: Some(1), ..wanted(0.0, 0.0) };
    let whole = plan(&profile("tango-2013"), &alone).unwrap().whole;
    assert_eq!(whole.bottleneck, Resource::ClientLink);
    assert_near(whole.ceiling.appends, 0.956 * 125e6 / 8192.0, 0.02);
}

#[test]
fn the_cluster_that_is_found_meets_the_workload_and_no_smaller_one_does() {
    let mut random = fastrand::Rng::with_seed(5);
    for name in ["nvme-25gbe", "nvme-100gbe"].repeat(3) {
        let mut wanted = wanted(random.f64() * 1e6, random.f64() * 1e6);
        wanted.copies = random.usize(1..=3);
        wanted.retention = Some(DAY / random.u32(1..=8));
        let found = plan(&profile(name), &wanted).unwrap();
        assert!(found.problems.is_empty(), "{wanted:?}: {found:?}");
        let (nodes, clients) = (found.nodes, found.clients);
        for (nodes, clients) in [(nodes - 1, clients), (nodes, clients - 1)] {
            let smaller = Requirements { nodes: Some(nodes), clients: Some(clients), ..wanted };
            let plan = plan(&profile(name), &smaller);
            assert!(!plan.is_ok_and(|it| it.problems.is_empty()), "{smaller:?}");
        }
    }
}

#[test]
fn retention_takes_hundreds_of_nodes_and_sets_the_time_to_rebuild() {
    let kept = Requirements { retention: Some(7 * DAY), ..wanted(5e5, 0.0) };
    let plan = plan(&profile("nvme-25gbe"), &kept).unwrap();
    let least = 5e5 * 4096.0 * 2.0 * 7.0 * 86_400.0 / (2.0 * 7.68e12 * 0.8);
    assert!((least..2.0 * least).contains(&(plan.nodes as f64)), "{}", plan.nodes);
    let lost = plan.one_node_lost.unwrap();
    assert_near(share(&lost, Resource::Space), 0.8, 0.02);
    assert_eq!(lost.bottleneck, Resource::Space);
    // A node's payload cannot come back faster than through one link.
    let held = 5e5 * 4096.0 * 2.0 * 7.0 * 86_400.0 / plan.nodes as f64;
    assert!(lost.footprint.rebuild_s > Some(held / (25e9 / 8.0)));
}

#[test]
fn no_number_of_nodes_lifts_the_sequencers_ceiling() {
    let profile = profile("nvme-100gbe");
    let ceiling = plan(&profile, &wanted(1.0, 0.0)).unwrap().sequencer_ceiling_per_s;
    let mut wanted = wanted(2.0 * ceiling, 0.0);
    wanted.mix.size = 16;
    let plan = plan(&profile, &wanted).unwrap();
    assert!(plan.problems[0].starts_with("sequencer CPU is at 200%"), "{:?}", plan.problems);
    assert!(plan.nodes < 100 && plan.whole.latency_us.is_none());
}

#[test]
fn an_append_alone_takes_its_round_trips_and_one_write_of_two_blocks() {
    let whole = plan(&profile("tango-2013"), &wanted(1.0, 0.0)).unwrap().whole;
    let expected = 3.0 * 100.0 + 2.0 * (4096.0 / 119.0 + 4.5 + 4.1) + 8192.0 / 45.0;
    assert_near(whole.latency_us.unwrap().append.unwrap().p99, expected, 0.03);
    assert_near(whole.footprint.write_amplification.unwrap(), 2.0, 0.001);
    let years = 35e12 / (8192.0 / whole.chains as f64) / (365.25 * 86_400.0);
    assert_near(whole.footprint.drive_life_years.unwrap(), years, 0.001);
}

#[test]
fn latency_rises_with_the_load_and_a_target_buys_machines_only_if_they_help() {
    let mut profile = profile("tango-2013");
    profile.drive.endurance = None;
    let p99 = |forecast: &Forecast| forecast.latency_us.unwrap().append.unwrap().p99;
    let at = |rate| Requirements { nodes: Some(18), clients: Some(18), ..wanted(rate, 0.0) };
    let rising = [2e4, 1e5, 1.8e5].map(|rate| p99(&plan(&profile, &at(rate)).unwrap().whole));
    assert!(rising.is_sorted(), "{rising:?}");

    let within =
        |micros| Requirements { p99: Some(Duration::from_micros(micros)), ..wanted(1e5, 0.0) };
    let [loose, tight, hopeless] =
        [50_000, 1000, 100].map(|it| plan(&profile, &within(it)).unwrap());
    assert!(tight.nodes > loose.nodes && p99(&tight.one_node_lost.unwrap()) <= 1000.0);
    assert!(hopeless.nodes == loose.nodes && hopeless.problems[0].contains("above the target"));
}

#[test]
fn random_reads_need_memory_for_the_index_and_followers_do_not() {
    let kept = Requirements { retention: Some(DAY), nodes: Some(6), ..wanted(1e5, 1e5) };
    let cache = |it| plan(&profile("nvme-25gbe"), &it).unwrap().whole.footprint.index_cache_bytes;
    // One client's parts have four entries, and those of ten clients have one.
    for (clients, each) in [(1, 8.0 + 80.0 / 4.0), (10, 8.0 + 80.0)] {
        let found = cache(Requirements { clients: Some(clients), ..kept });
        assert_near(found, 1e5 * 86_400.0 * each / 3.0, 1e-9);
    }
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
    assert_near(space(&Profile { one_machine: true, ..profile }), 2.0 * apart, 0.05);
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
    ] {
        assert!(plan(&profile("tango-2013"), &wrong).is_err(), "{wrong:?}");
    }
}
