//! Multi-probe consistent hashing (Appleton and O'Reilly, 2015). A node has one position for each unit of its weight.
//! A key has many probes, and belongs to the node that lies closest after any of them.

use smallvec::SmallVec;

use crate::policy::{Key, KeyBuilder};

/// With k probes, the busiest of many nodes has k / (k - 1) times the mean.
const PROBES: usize = 21;

pub struct MultiProbe {
    /// In order, each with its node.
    positions: Vec<(u64, u16)>,
    nodes: usize,
}

impl MultiProbe {
    /// Takes each node's number, name and weight.
    pub fn new<'a>(nodes: impl IntoIterator<Item = (usize, &'a str, u8)>) -> Self {
        let mut this = Self { positions: vec![], nodes: 0 };
        for (node, name, weight) in nodes {
            this.nodes += 1;
            let position =
                |index| KeyBuilder::default().part("multi-probe").part(name).part([index]).finish().bits();
            this.positions.extend((0..weight).map(|index| (position(index), node as u16)));
        }
        this.positions.sort_unstable();
        this
    }

    /// Every node once: the key's owner, then the node that would own it without that one, and so on.
    pub fn walk(&self, key: Key) -> impl Iterator<Item = usize> {
        let count = self.positions.len();
        // Each probe, with the index of the next position after it. That index goes on past the end for a second lap.
        let mut probes: [(u64, usize); PROBES] = std::array::from_fn(|index| {
            let probe = probe(key, index as u64);
            (probe, self.positions.partition_point(|(position, _)| *position < probe))
        });
        let position = move |index: usize| self.positions[if index < count { index } else { index - count }];
        let mut seen = SmallVec::<[u16; 8]>::new();
        let next_node = move || {
            loop {
                let (_, next) =
                    probes.iter_mut().min_by_key(|(probe, next)| position(*next).0.wrapping_sub(*probe))?;
                let node = position(*next).1;
                *next += 1;
                if !seen.contains(&node) {
                    seen.push(node);
                    return Some(usize::from(node));
                }
            }
        };
        // Every node has been seen by the time that any probe has gone round once.
        std::iter::from_fn(next_node).take(self.nodes)
    }

    /// The fraction of all keys that each of `nodes` numbers owns.
    pub fn shares(&self, nodes: usize) -> Vec<f64> {
        let before = self.positions.last().into_iter().chain(&self.positions);
        // One is taken off and put back, so that a position that is alone has the whole circle.
        let gap = |(before, this): (&(u64, u16), &(u64, u16))| {
            ((this.0.wrapping_sub(before.0).wrapping_sub(1) as f64 + 1.0) / 2f64.powi(64), this.1)
        };
        let mut gaps: Vec<_> = before.zip(&self.positions).map(gap).collect();
        gaps.sort_by(|a, b| a.0.total_cmp(&b.0));
        // `beyond` is the chance that one probe is further than `distance` from the next position. The keys whose best
        // probe is at a given distance are shared equally by the positions whose gaps are that long.
        let (mut shares, mut distance, mut beyond, mut share) = (vec![0.0; nodes], 0.0, 1.0f64, 0.0);
        for (index, (gap, node)) in gaps.iter().enumerate() {
            let long_enough = (gaps.len() - index) as f64;
            let further = (beyond - long_enough * (gap - distance)).max(0.0);
            share += (beyond.powi(PROBES as i32) - further.powi(PROBES as i32)) / long_enough;
            (distance, beyond) = (*gap, further);
            shares[usize::from(*node)] += share;
        }
        shares
    }
}

/// The key's bits seed SplitMix64.
fn probe(key: Key, index: u64) -> u64 {
    let state = key.bits().wrapping_add((index + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    let state = (state ^ state >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let state = (state ^ state >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    state ^ state >> 31
}
