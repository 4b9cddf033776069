//! Finds the few rules that could match a path, so that a site with thousands costs little more than one with ten.
//! Each pattern is known by one piece of its text, and one search of the path finds all such pieces.

use aho_corasick::AhoCorasick;
use foldhash::HashMap;
use smallvec::SmallVec;

use crate::config::Route;

/// Fewer patterns than this are as quickly tried one by one.
const MIN_PATTERNS: usize = 8;

#[derive(Clone, Debug)]
pub struct RuleIndex {
    pieces: AhoCorasick,
    /// For each piece, the routes that are known by it.
    routes: Vec<Vec<usize>>,
}

impl RuleIndex {
    pub fn new(routes: &[Route]) -> Option<Box<Self>> {
        let patterns: Vec<_> = routes
            .iter()
            .flat_map(|route| route.paths.iter().map(|path| (route.id, path.to_string())))
            .collect();
        (patterns.len() >= MIN_PATTERNS).then_some(())?;
        let mut uses = HashMap::<&str, usize>::default();
        patterns
            .iter()
            .flat_map(|(_, text)| text.split('*'))
            .for_each(|piece| *uses.entry(piece).or_default() += 1);
        let mut by_piece = HashMap::<&str, Vec<usize>>::default();
        for (route, text) in &patterns {
            // An empty piece is found in every path, so it serves only for a pattern that has no other.
            let rarest =
                text.split('*').min_by_key(|piece| (piece.is_empty(), uses[piece], usize::MAX - piece.len()));
            by_piece.entry(rarest.unwrap_or_default()).or_default().push(*route);
        }
        let (pieces, routes): (Vec<_>, Vec<_>) = by_piece.into_iter().unzip();
        Some(Box::new(Self { pieces: AhoCorasick::new(pieces).ok()?, routes }))
    }

    /// The ids of the routes that may match, in order.
    pub fn candidates(&self, path: &str) -> SmallVec<[usize; 8]> {
        let mut found: SmallVec<[_; 8]> =
            self.pieces.find_overlapping_iter(path).map(|found| found.pattern()).collect();
        found.sort_unstable();
        found.dedup();
        let mut routes: SmallVec<_> =
            found.into_iter().flat_map(|piece| &self.routes[piece.as_usize()]).copied().collect();
        routes.sort_unstable();
        routes.dedup();
        routes
    }
}
