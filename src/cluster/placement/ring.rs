//! A consistent-hash ring, on which each node has many positions.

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

#[test]
fn the_positions_never_change() {
    let ring = Ring::new([(0, "edge-1", 1), (1, "edge-2", 1), (2, "edge-3", 2), (3, "edge-4", 1)]);
    assert_eq!(ring.points[..3], [(1673040, 3), (1977574, 2), (2223632, 0)]);
}
