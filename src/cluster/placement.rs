//! Which node owns a key. It is pure, and its hash is fixed: nodes of every version must agree.

use crate::policy::{Key, KeyBuilder};

/// Enough that the busiest of 100 nodes has less than 1.1 times its share.
const POINTS_PER_WEIGHT: u32 = 2048;

#[derive(Default)]
pub struct Ring {
    /// Each position, with the node that owns the keys up to it.
    points: Vec<(u32, u16)>,
    nodes: usize,
}

impl Ring {
    /// Takes each node's number, name and weight.
    pub fn new<'a>(nodes: impl IntoIterator<Item = (usize, &'a str, u8)>) -> Self {
        let mut ring = Self::default();
        for (node, name, weight) in nodes {
            ring.nodes += 1;
            for index in 0..u32::from(weight) * POINTS_PER_WEIGHT / 4 {
                let digest = KeyBuilder::default().part(name).part(index.to_le_bytes()).finish();
                let positions = digest.0.as_chunks().0.iter().copied().map(u32::from_le_bytes);
                ring.points.extend(positions.map(|position| (position, node as u16)));
            }
        }
        ring.points.sort_unstable();
        ring
    }

    /// Every node once: the key's owner, then the node that would own it without that one, and so on.
    pub fn walk(&self, key: Key) -> impl Iterator<Item = usize> {
        let position = (key.bits() >> 32) as u32;
        let (before, from) = self.points.split_at(self.points.partition_point(|point| point.0 < position));
        let mut seen = smallvec::SmallVec::<[u16; 8]>::new();
        let is_new = move |node: &u16| !seen.contains(node) && (seen.push(*node), true).1;
        from.iter().chain(before).map(|point| point.1).filter(is_new).take(self.nodes).map(usize::from)
    }

    /// The fraction of all keys that each of `nodes` numbers owns.
    pub fn shares(&self, nodes: usize) -> Vec<f64> {
        let mut shares = vec![0.0; nodes];
        for (previous, point) in self.points.last().into_iter().chain(&self.points).zip(&self.points) {
            shares[usize::from(point.1)] += f64::from(point.0.wrapping_sub(previous.0)) / 2f64.powi(32);
        }
        shares
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEYS: usize = 20_000;

    fn ring(weights: &[u8]) -> Ring {
        let names: Vec<_> = (1..=weights.len()).map(|number| format!("edge-{number}")).collect();
        Ring::new(names.iter().enumerate().map(|(node, name)| (node, &**name, weights[node])))
    }

    fn keys() -> impl Iterator<Item = Key> {
        (0..KEYS).map(|index| KeyBuilder::default().part(format!("/page/{index}")).finish())
    }

    #[test]
    fn the_hash_never_changes() {
        let ring = ring(&[1, 1, 2, 1]);
        let walks: Vec<Vec<_>> = keys().take(6).map(|key| ring.walk(key).collect()).collect();
        assert_eq!(
            walks,
            [[0, 2, 3, 1], [2, 1, 3, 0], [2, 3, 1, 0], [2, 3, 1, 0], [3, 1, 0, 2], [2, 0, 3, 1]]
        );
        assert_eq!(ring.points[..3], [(1673040, 3), (1977574, 2), (2223632, 0)]);
    }

    #[test]
    fn an_eleventh_node_takes_an_eleventh_and_only_from_its_next_choices() {
        let (before, after) = (ring(&[1; 10]), ring(&[1; 11]));
        let moved: Vec<_> =
            keys().filter(|key| before.walk(*key).next() != after.walk(*key).next()).collect();
        assert!((moved.len() as f64 / KEYS as f64 - 1.0 / 11.0).abs() < 0.01, "{}", moved.len());
        assert!(moved.iter().all(|key| after.walk(*key).eq([10].into_iter().chain(before.walk(*key)))));
        let by_modulo = keys().filter(|key| key.bits() % 10 != key.bits() % 11).count();
        assert_eq!((by_modulo as f64 * 100.0 / KEYS as f64).round(), 91.0);
    }

    #[test]
    fn no_node_holds_more_than_a_tenth_above_its_share() {
        for weights in [&[1; 3][..], &[1; 10], &[1; 11], &[1, 2, 4]] {
            let (ring, mut held) = (ring(weights), vec![0.0; weights.len()]);
            keys().for_each(|key| held[ring.walk(key).next().unwrap()] += 1.0 / KEYS as f64);
            let total = f64::from(weights.iter().sum::<u8>());
            for ((held, share), weight) in held.iter().zip(ring.shares(weights.len())).zip(weights) {
                assert!(
                    *held <= 1.1 * f64::from(*weight) / total && (held - share).abs() < 0.01,
                    "{weights:?}"
                );
            }
        }
        assert!(ring(&[1; 100]).shares(100).iter().all(|share| *share < 0.011));
    }
}
