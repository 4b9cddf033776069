//! What more memory would buy.

use crate::support::*;

const PAGES: usize = 600;

fn replay(mebibytes: u64, trace: &[usize]) -> Rig {
    let rig = Rig::configured(
        &format!("cache.memory = '{mebibytes}MiB'"),
        "",
        Origin::new(|_| cached(pattern(16_000))),
    );
    trace.iter().for_each(|page| _ = rig.get(&format!("/{page}")));
    rig
}

#[test]
fn the_curve_is_near_real_runs_with_other_sizes_of_memory() {
    let mut random = fastrand::Rng::with_seed(1);
    // Zipf's law, with every tenth request a crawler's.
    let page = |at: usize| if at % 10 == 9 { PAGES + at } else { (PAGES as f64).powf(random.f64()) as usize };
    let trace: Vec<_> = (0..3000).map(page).collect();
    let sizing = replay(2, &trace).admin("/sizing").send().json();
    let curve = sizing["curve"].as_array().unwrap();
    assert_eq!(
        curve.iter().map(|point| point["memory"].as_u64().unwrap() >> 19).collect::<Vec<_>>(),
        [1, 2, 4, 8, 16, 32]
    );
    let estimated = |point: usize| curve[point]["hit_ratio"].as_f64().unwrap();
    assert!(estimated(4) - estimated(1) > 0.15, "{sizing}");
    for (point, mebibytes) in [(1, 1), (4, 8)] {
        let real = replay(mebibytes, &trace).stats()["hit_ratio"].as_f64().unwrap();
        assert!((estimated(point) - real).abs() < 0.05, "{real} with {mebibytes} MiB; {sizing}");
    }
}

#[test]
fn misses_that_come_of_expiry_and_purges_promise_no_gain() {
    let rig = replay(2, &[]);
    for round in 0..6 {
        (0..20).for_each(|page| _ = rig.get(&format!("/{}", page / 2)));
        if round % 2 == 0 { rig.advance(61) } else { _ = rig.purge(serde_json::json!({ "all": true })) }
    }
    let sizing = rig.admin("/sizing").send().json();
    assert!(sizing["curve"].as_array().unwrap().iter().all(|point| point["hit_ratio"] == 0.5), "{sizing}");
}
