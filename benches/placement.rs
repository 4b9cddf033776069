//! The two placements side by side, as Markdown: `cargo run --release --example placement`.

// The crate keeps placement private, so its source is compiled here with the little that it imports.
#[path = "../src/cluster/placement/mod.rs"]
mod placement;
#[path = "../src/policy/request/key.rs"]
#[expect(dead_code, reason = "only the digest is needed")]
mod policy;
#[path = "../src/config/process"]
mod config {
    mod placement;
    pub use self::placement::Placement;
    pub struct Route {
        pub fingerprint: [u8; 16],
    }
}

use std::hint::black_box;
use std::time::Instant;

use config::Placement;
use placement::Owners;
use policy::{Key, KeyBuilder};

/// Balance depends on the nodes' names, so each size is tried with this many sets of them.
const FLEETS: usize = 101;
/// The first few of those are also tried with keys.
const FLEETS_WITH_KEYS: usize = 11;
const KEYS: usize = 200_000;

fn main() {
    let keys: Vec<_> =
        (0..KEYS).map(|index| KeyBuilder::default().part(format!("/page/{index}")).finish()).collect();
    println!(
        "| Nodes | Placement | Peak over mean | In the worst fleet | Least over mean | Moved by a join | By a leave | Lookup | Build |"
    );
    println!("|---|---|---|---|---|---|---|---|---|");
    for nodes in [3, 10, 100, 1000] {
        Placement::ALL.into_iter().for_each(|placement| row(placement, nodes, &keys));
    }
}

fn row(placement: Placement, nodes: usize, keys: &[Key]) {
    let [mut peaks, mut leasts, mut joins, mut leaves, mut lookups, mut builds] = [const { vec![] }; 6];
    for fleet in 0..FLEETS {
        let started = Instant::now();
        let owners = owners(placement, fleet, nodes);
        builds.push(started.elapsed().as_secs_f64() * 1e3);
        let loads = || owners.shares(nodes).into_iter().map(|share| share * nodes as f64);
        peaks.push(loads().fold(0.0, f64::max));
        leasts.push(loads().fold(f64::MAX, f64::min));
        if fleet < FLEETS_WITH_KEYS {
            let started = Instant::now();
            let before = black_box(owner_of_each(&owners, keys));
            lookups.push(started.elapsed().as_nanos() as f64 / KEYS as f64);
            let moved = |nodes| {
                let after = owner_of_each(&self::owners(placement, fleet, nodes), keys);
                100.0 * before.iter().zip(after).filter(|(before, after)| **before != *after).count() as f64
                    / KEYS as f64
            };
            joins.push(moved(nodes + 1));
            leaves.push(moved(nodes - 1));
        }
    }
    let worst = peaks.iter().copied().fold(0.0, f64::max);
    let [peak, least, join, leave, lookup, build] =
        [peaks, leasts, joins, leaves, lookups, builds].map(median);
    let name = placement.name();
    println!(
        "| {nodes} | `{name}` | {peak:.3} | {worst:.2} | {least:.2} | {join:.2}% | {leave:.2}% | {lookup:.0} ns | {build:.2} ms |"
    );
}

fn owners(placement: Placement, fleet: usize, nodes: usize) -> Owners {
    let names: Vec<_> = (0..nodes).map(|node| format!("edge-{fleet}-{node}")).collect();
    Owners::new(placement, names.iter().enumerate().map(|(node, name)| (node, &**name, 1)))
}

fn owner_of_each(owners: &Owners, keys: &[Key]) -> Vec<Option<usize>> {
    keys.iter().map(|key| owners.walk(*key).next()).collect()
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}
