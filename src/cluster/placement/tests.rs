use super::Owners;
use crate::config::Placement::{self, MultiProbe, Ring};
use crate::policy::{Key, KeyBuilder};

const KEYS: usize = 20_000;

fn owners(placement: Placement, weights: &[u8]) -> Owners {
    let names: Vec<_> = (1..=weights.len()).map(|number| format!("edge-{number}")).collect();
    Owners::new(placement, names.iter().enumerate().map(|(node, name)| (node, &**name, weights[node])))
}

fn keys() -> impl Iterator<Item = Key> {
    (0..KEYS).map(|index| KeyBuilder::default().part(format!("/page/{index}")).finish())
}

#[test]
fn the_hashes_never_change() {
    let walks = |placement| {
        let owners = owners(placement, &[1, 1, 2, 1]);
        keys().take(6).map(|key| owners.walk(key).collect()).collect::<Vec<Vec<_>>>()
    };
    assert_eq!(
        walks(Ring),
        [[0, 2, 3, 1], [2, 1, 3, 0], [2, 3, 1, 0], [2, 3, 1, 0], [3, 1, 0, 2], [2, 0, 3, 1]]
    );
    assert_eq!(
        walks(MultiProbe),
        [[1, 2, 0, 3], [2, 0, 3, 1], [3, 1, 2, 0], [2, 0, 3, 1], [1, 3, 2, 0], [2, 0, 3, 1]]
    );
}

#[test]
fn an_eleventh_node_takes_its_share_and_only_from_its_next_choices() {
    for placement in [Ring, MultiProbe] {
        let (before, after) = (owners(placement, &[1; 10]), owners(placement, &[1; 11]));
        let moved: Vec<_> =
            keys().filter(|key| before.walk(*key).next() != after.walk(*key).next()).collect();
        let share = if placement == Ring { 1.0 / 11.0 } else { after.shares(11)[10] };
        assert!((moved.len() as f64 / KEYS as f64 - share).abs() < 0.01, "{}", moved.len());
        assert!(moved.iter().all(|key| after.walk(*key).eq([10].into_iter().chain(before.walk(*key)))));
    }
    let by_modulo = keys().filter(|key| key.bits() % 10 != key.bits() % 11).count();
    assert_eq!((by_modulo as f64 * 100.0 / KEYS as f64).round(), 91.0);
}

#[test]
fn the_stated_shares_are_what_nodes_hold_and_on_the_ring_none_is_a_tenth_too_large() {
    for (placement, weights) in [Ring, MultiProbe].into_iter().flat_map(|placement| {
        [&[1][..], &[1; 3], &[1; 10], &[1; 11], &[1, 2, 4]].map(|weights| (placement, weights))
    }) {
        let (owners, mut held) = (owners(placement, weights), vec![0.0; weights.len()]);
        keys().for_each(|key| held[owners.walk(key).next().unwrap()] += 1.0 / KEYS as f64);
        let total = f64::from(weights.iter().sum::<u8>());
        for ((held, share), weight) in held.iter().zip(owners.shares(weights.len())).zip(weights) {
            assert!((held - share).abs() < 0.01, "{placement:?} {weights:?}");
            assert!(placement != Ring || *held <= 1.1 * f64::from(*weight) / total, "{weights:?}");
        }
    }
    assert!(owners(Ring, &[1; 100]).shares(100).iter().all(|share| *share < 0.011));
}

#[test]
fn under_multi_probe_the_busiest_of_many_nodes_has_about_a_twentieth_too_much() {
    for nodes in [100, 1000] {
        let peak =
            owners(MultiProbe, &vec![1; nodes]).shares(nodes).into_iter().fold(0.0, f64::max) * nodes as f64;
        assert!((1.0..1.08).contains(&peak), "{peak} with {nodes} nodes");
    }
    assert_eq!(owners(MultiProbe, &[]).walk(keys().next().unwrap()).next(), None);
}
