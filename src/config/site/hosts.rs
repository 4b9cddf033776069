//! Which site a host belongs to.

use foldhash::HashMap;

/// Sites are given by their positions in `Sites::all`.
#[derive(Clone, Debug, Default)]
pub struct HostIndex {
    by_host: HashMap<Vec<u8>, usize>,
    /// Keyed by suffix, with its leading dot.
    by_wildcard: HashMap<Vec<u8>, usize>,
    /// The site without `hosts`.
    pub any_host: Option<usize>,
}

impl HostIndex {
    /// An exact name wins, then the longest wildcard, then the site without `hosts`.
    #[inline]
    pub fn site_of(&self, host: &[u8]) -> Option<usize> {
        let wildcard = || {
            let dots = (!self.by_wildcard.is_empty()).then(|| memchr::memchr_iter(b'.', host))?;
            dots.filter_map(|dot| self.by_wildcard.get(&host[dot..])).next()
        };
        self.by_host.get(host).or_else(wildcard).or(self.any_host.as_ref()).copied()
    }

    /// Returns the site that had this entry of `hosts` before.
    pub fn insert(&mut self, host: &str, site: usize) -> Option<usize> {
        match host.strip_prefix('*') {
            Some(suffix) => self.by_wildcard.insert(suffix.into(), site),
            None => self.by_host.insert(host.into(), site),
        }
    }
}
