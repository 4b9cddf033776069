//! What a change of configuration does to stored copies. A route's fingerprint is in its keys and covers its
//! origins, yet adding or removing one of several origins should not empty the route. So such a route goes on
//! with the fingerprint that it had.

use serde::{Deserialize, Serialize};

use super::{Config, Route, Sites};

/// What is remembered of a route. A disk keeps a list of these, so that a restart finds the same keys.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lineage {
    /// The fingerprint of its settings other than the origins.
    #[serde(with = "hex")]
    settings: [u8; 8],
    paths: Vec<String>,
    origins: Vec<String>,
    #[serde(with = "hex")]
    fingerprint: [u8; 8],
}

impl Lineage {
    fn of(route: &Route) -> Self {
        let mut origins: Vec<_> = route.upstream.origins.iter().map(ToString::to_string).collect();
        origins.sort();
        let paths = route.paths.iter().map(ToString::to_string).collect();
        Self { settings: route.fingerprint_with(&[]), paths, origins, fingerprint: route.fingerprint }
    }
}

impl Config {
    pub(crate) fn lineage(&self) -> Vec<Lineage> {
        self.sites.routes.iter().map(Lineage::of).collect()
    }

    pub(crate) fn inherit(&mut self, earlier: &[Lineage]) {
        // The nodes of a cluster must agree on keys whatever each has run before, so theirs follow from the file alone.
        if self.cluster.is_some() {
            return;
        }
        let all = self.lineage();
        for (route, new) in self.sites.routes.iter_mut().zip(&all) {
            let alike = || earlier.iter().filter(|old| old.settings == new.settings);
            // Routes with the same settings share their keys, so each goes by what became of any of them.
            let became = |old: &&Lineage| {
                let mut twins =
                    all.iter().filter(|twin| (twin.settings, &twin.origins) == (new.settings, &new.origins));
                twins.any(|twin| twin.paths == old.paths)
                    && old.origins.iter().any(|origin| new.origins.contains(origin))
            };
            if let Some(old) = alike().find(|old| old.origins == new.origins).or_else(|| alike().find(became))
            {
                route.fingerprint = old.fingerprint;
            }
        }
    }

    /// The sites and rules of `earlier` whose stored copies no longer answer under this configuration.
    pub(crate) fn emptied_since(&self, earlier: &Self) -> Vec<String> {
        let mut emptied = vec![];
        for old_site in &earlier.sites.all {
            let Some(site) = self.sites.all.iter().find(|site| site.name == old_site.name) else {
                emptied.push(format!("site {}", old_site.name));
                continue;
            };
            let paths = |sites: &Sites, id| -> Vec<String> {
                let routes = sites.routes.iter().filter(|route| route.site_id == id);
                routes.flat_map(|route| &route.paths).map(ToString::to_string).collect()
            };
            let mut patterns = [paths(&earlier.sites, old_site.id), paths(&self.sites, site.id)].concat();
            patterns.sort();
            patterns.dedup();
            // A pattern matches its own text, which therefore stands for the paths that it covers.
            let has_changed = |path: &String| {
                earlier.sites.route_for(old_site, path).fingerprint
                    != self.sites.route_for(site, path).fingerprint
            };
            let (changed, kept): (Vec<_>, Vec<_>) = patterns.into_iter().partition(has_changed);
            if earlier.sites.fallback(old_site).fingerprint == self.sites.fallback(site).fingerprint {
                emptied.extend(changed.iter().map(|path| format!("site {}, {path}", site.name)));
            } else if kept.is_empty() {
                emptied.push(format!("site {}", site.name));
            } else {
                emptied.push(format!("site {}, except {}", site.name, kept.join(" and ")));
            }
        }
        emptied
    }
}
