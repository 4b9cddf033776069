//! Purges that had no room in the ledger, and so took their whole site. In a cluster a purge is applied as it comes
//! back from the log, so its sender finds out from this record.

use std::collections::VecDeque;
use std::ops::RangeInclusive;

use parking_lot::Mutex;

use crate::config::Sites;
use crate::purge::{Scope, Selection, Widened};

const MAX_KEPT: usize = 1024;

/// Each purge's sequence, with a site that it took.
#[derive(Default)]
pub struct Record(Mutex<VecDeque<(u64, String)>>);

impl Record {
    pub fn note(&self, sequence: u64, widened: &Widened) {
        let mut kept = self.0.lock();
        for site in &widened.sites {
            tracing::warn!("{}", sentence(site, widened.selection.soft));
            kept.push_front((sequence, site.clone()));
        }
        kept.truncate(MAX_KEPT);
    }

    /// Says whether a site of `selection` was purged whole under one of `sequences`.
    pub fn describe(
        &self,
        sequences: RangeInclusive<u64>,
        selection: &Selection,
        sites: &Sites,
    ) -> Option<String> {
        let is_selected =
            |site: &str| selection.selectors.iter().any(|selector| site_of(&selector.scope, sites) == site);
        let kept = self.0.lock();
        let (_, site) =
            kept.iter().find(|(sequence, site)| sequences.contains(sequence) && is_selected(site))?;
        Some(sentence(site, selection.soft))
    }
}

/// The name is empty for a purge of every site, and for one that names what no site serves now.
pub fn site_of<'a>(scope: &Scope, sites: &'a Sites) -> &'a str {
    let site = match scope {
        Scope::Everywhere => return "",
        Scope::Site(name) => sites.named(name),
        Scope::Host(host) => sites.for_host(host),
    };
    site.map_or("", |site| &site.name)
}

fn sentence(site: &str, is_soft: bool) -> String {
    let what = if site.is_empty() { "every site".into() } else { format!("all of the site {site:?}") };
    let how = if is_soft { " softly" } else { "" };
    format!("purges came faster than their marks could be swept, so {what} was purged{how}")
}
