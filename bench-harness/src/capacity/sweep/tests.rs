use std::time::Duration;

use serde_json::{Value, json};

use super::*;
use crate::capacity::{Basis, CapacityPlan, LatencyBasis, Resource, plan};

/// A pair of `tango-2013` nodes at 1/40 speed, whose drives allow this many appends a second.
const MODELLED: f64 = 2.0 * 45e6 / 40.0 / (4096.0 + 88.0);

/// A sweep of a pair, whose p99 rises from 110 ms.
fn saved(testbed: &str, ceiling: f64) -> Value {
    let run = |share: Option<f64>| {
        let p99 = 1e5 + 1e5 * share.unwrap_or(9.0);
        json!({
            "rate": share.map(|it| it * ceiling), "ops_per_s": share.unwrap_or(1.0) * ceiling,
            "errors": 0, "kept_up": true,
            "latency_us": { "p50": p99 / 2.0, "p99": p99, "p999": p99, "max": p99 },
        })
    };
    let generator =
        |host| json!({ "host": host, "clients": 1, "ops": 1, "cpu_s": 1, "thread_busy": 0.5 });
    let (is_emulated, tango) = (testbed == "netns", Profile::load("tango-2013").unwrap());
    let runs = [Some(0.1), Some(0.3), Some(0.5), Some(0.7), None].map(run);
    json!({
        "workload": "append", "testbed": testbed, "ops_per_s": ceiling, "duration_s": 3, "sweep": runs,
        "generators": if is_emulated { vec![generator("a"), generator("b")] } else { vec![generator("a")] },
        "generator_cpu_us_per_op": 3.0,
        "server_cpu": [{ "role": "node", "us_per_op": 1.0 }, { "role": "node", "us_per_op": 1.0 }],
        "setup": {
            "clients": 2, "generator_threads": 1, "arrivals": "poisson", "size": 4096,
            "host": { "cpus": 2, "debug_build": false },
            "temporary": {
                "chains": 1, "copies": 2, "drives": 1 + usize::from(is_emulated), "in_memory": false,
                "bed": {
                    "testbed": testbed, "label": testbed, "scale": if is_emulated { 40 } else { 1 },
                    "profile": is_emulated.then_some(tango.name),
                    "profile_toml": is_emulated.then_some(tango.text),
                },
            },
        },
    })
}

fn basis(saved: Value, profile: Option<&str>) -> crate::Result<Basis> {
    let profile = profile.map(|name| Profile::load(name).unwrap());
    Ok(Basis::fitted(Sweep::from_json("run".into(), saved, profile.as_ref())?, profile))
}

fn planned(basis: &Basis, change: impl FnOnce(&mut Requirements)) -> CapacityPlan {
    let mut wanted = basis.requirements();
    change(&mut wanted);
    plan(basis, &wanted).unwrap()
}

fn is_near(found: f64, expected: f64) -> bool {
    (found / expected - 1.0).abs() < 0.01
}

#[test]
fn the_swept_cluster_gets_its_own_figures_back_and_is_told_so() {
    for (testbed, ceiling) in [("netns", 0.9 * MODELLED), ("netns", 1.2 * MODELLED), ("local", 2e5)]
    {
        let plan = planned(&basis(saved(testbed, ceiling), None).unwrap(), |_| {});
        let append = plan.whole.latency_us.unwrap().append.unwrap();
        assert!(
            is_near(plan.whole.ceiling.total(), ceiling) && (1.4e5..1.6e5).contains(&append.p99),
            "{plan:?}"
        );
        assert!(plan.from.unwrap().same_cluster && plan.notes[0].contains("no prediction"));
        assert!(plan.notes.iter().any(|note| note.ends_with("raise --duration")));
    }
}

#[test]
fn a_larger_cluster_keeps_the_shortfall_and_the_latency_that_the_model_lacked() {
    let basis = basis(saved("netns", 0.9 * MODELLED), None).unwrap();
    let plan = planned(&basis, |wanted| wanted.nodes = Some(8));
    assert!(is_near(plan.whole.ceiling.total(), 4.0 * 0.9 * MODELLED), "{plan:?}");
    let append = plan.whole.latency_us.unwrap().append.unwrap();
    assert!(
        append.basis == LatencyBasis::Sweep && (1.3e5..1.7e5).contains(&append.p99),
        "{plan:?}"
    );
    assert!(!plan.from.unwrap().same_cluster && plan.machines.clients == 8);
}

#[test]
fn a_shortfall_that_the_bottleneck_cannot_explain_slows_everything_and_widens_the_range() {
    let by_links = |efficiency: f64| {
        let basis = basis(saved("netns", efficiency * MODELLED), None).unwrap();
        let plan = planned(&basis, |wanted| (wanted.nodes, wanted.clients) = (Some(18), Some(1)));
        assert_eq!(plan.whole.ceiling_bound_by, Resource::ClientLink);
        (plan.whole.ceiling.total(), plan.whole.ceiling_range.unwrap()[1].total())
    };
    let [(full, most), (explained, _), (unexplained, still_most)] = [1.0, 0.85, 0.4].map(by_links);
    assert!(
        is_near(explained, full) && is_near(unexplained, full / 2.0) && is_near(still_most, most)
    );
}

#[test]
fn a_target_is_held_against_the_top_of_the_range_and_only_where_the_sweep_reached() {
    let basis = basis(saved("netns", MODELLED), None).unwrap();
    let problem = |share: f64, millis| {
        let plan = planned(&basis, |wanted| {
            (wanted.nodes, wanted.clients) = (Some(8), Some(8));
            wanted.mix.log.appends = 4.0 * share * MODELLED;
            wanted.p99 = Some(Duration::from_millis(millis));
        });
        plan.problems.into_iter().find(|it| it.contains("p99")).unwrap_or_default()
    };
    assert!(problem(0.3, 160).starts_with("p99 may be"));
    assert!(problem(0.9, 10_000).contains("the sweep says nothing"));
    assert_eq!(problem(0.2, 10_000), "");
}

#[test]
fn one_machine_has_a_latency_for_other_copies_and_none_for_other_calls() {
    let basis = basis(saved("local", 2e5), None).unwrap();
    let tripled = planned(&basis, |wanted| wanted.copies = 3).whole;
    assert!(
        tripled.ceiling.total() < 2e5 && tripled.resources.iter().all(|it| it.resource.is_cpu())
    );
    // An append's 5 µs become over 6, whichever process has them.
    assert!(tripled.ceiling_bound_by == Resource::SharedCpu && tripled.ceiling.total() < 1.67e5);
    assert!(is_near(tripled.latency_us.unwrap().append.unwrap().p99, 1.5e5 * 4.0 / 3.0));
    assert!(planned(&basis, |wanted| wanted.mix.log.size = 100).whole.latency_us.is_none());
    assert!(planned(&basis, |wanted| wanted.mix.log.reads = 1e3).whole.latency_us.is_none());
}

#[test]
fn a_sweep_that_kept_up_no_rate_still_gives_its_ceiling() {
    let mut saved = saved("local", 2e5);
    saved["sweep"].as_array_mut().unwrap().drain(..4);
    let whole = planned(&basis(saved, None).unwrap(), |_| {}).whole;
    assert!(is_near(whole.ceiling.total(), 2e5) && whole.latency_us.is_none(), "{whole:?}");
}

#[test]
fn a_local_sweep_gives_other_hardware_only_the_costs_of_calls() {
    let basis = basis(saved("local", 2e5), Some("nvme-25gbe")).unwrap();
    assert!(is_near(basis.profile().cpu.of_an_append(4096.0, 2), 3e-6));
    let whole = planned(&basis, |_| {}).whole;
    assert_eq!(whole.latency_us.unwrap().append.unwrap().basis, LatencyBasis::Floor);
    assert!(whole.ceiling_range.is_none());
}

#[test]
fn a_run_that_is_no_basis_is_refused_with_the_reason() {
    let refusal = |testbed, pointer: &str, value: Value, profile| {
        let mut saved = saved(testbed, 500.0);
        *saved.pointer_mut(pointer).unwrap() = value;
        basis(saved, profile).err().unwrap().to_string()
    };
    for (testbed, pointer, value, profile, told) in [
        ("local", "/sweep", json!([]), None, "--sweep"),
        ("local", "/sweep/4/rate", json!(500), None, "never reached its ceiling"),
        ("local", "/workload", json!("lock"), None, "append, read and tx"),
        ("local", "/setup/temporary", Value::Null, None, "add their --profile"),
        ("local", "/setup/temporary/copies", json!(0), None, "copies must be"),
        ("local", "/setup/temporary/chains", json!(u64::MAX), None, "nodes"),
        ("local", "/sweep/4/ops_per_s", json!(1e300), None, "a rate must be"),
        ("netns", "/testbed", json!("netns"), Some("nvme-25gbe"), "a profile of its own"),
    ] {
        let error = refusal(testbed, pointer, value, profile);
        assert!(error.starts_with("cannot plan from run: ") && error.contains(told), "{error}");
    }
}

#[test]
fn a_sweep_with_few_calls_in_flight_is_doubted() {
    let is_doubted = |in_flight: f64| {
        let mut saved = saved("local", 2e5);
        saved["sweep"][4]["latency_us"]["p50"] = json!(in_flight / 2e5 * 1e6);
        let notes = planned(&basis(saved, None).unwrap(), |_| {}).notes;
        notes.iter().any(|note| note.ends_with("raise --in-flight"))
    };
    assert_eq!([16.0, 512.0].map(is_doubted), [true, false]);
}
