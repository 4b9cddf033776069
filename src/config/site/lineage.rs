//! What a change of configuration does to stored copies. A route's fingerprint is in its keys and covers its
//! origins, yet adding or removing one of several origins should not empty the route. So such a route goes on
//! with the fingerprint that it had.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::config::{Config, Route, Site, Sites, Stamp, values};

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
    #[serde(default)]
    first_stamp: Option<Stamp>,
    /// Only a site's last route has this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    site: Option<SiteNames>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct SiteNames {
    name: String,
    hosts: Vec<String>,
}

/// What no longer belongs to the site that stored its copies. A purge names a site, so none would reach those copies,
/// and undoing the change would bring them back.
#[derive(Default)]
pub struct Orphans {
    pub sites: BTreeSet<String>,
    pub hosts: BTreeSet<String>,
}

impl Orphans {
    pub fn is_empty(&self) -> bool {
        self.sites.is_empty() && self.hosts.is_empty()
    }
}

impl SiteNames {
    /// Its hosts with a `*`. A site without hosts has `*` alone.
    fn wildcards(&self) -> impl Iterator<Item = &str> {
        let with_star = self.hosts.iter().map(String::as_str).filter(|host| host.starts_with('*'));
        with_star.chain(self.hosts.is_empty().then_some("*"))
    }
}

impl Lineage {
    fn of(route: &Route, sites: &Sites) -> Self {
        let site = &sites.all[route.site_id];
        let names = || SiteNames { name: site.name.to_string(), hosts: site.hosts.clone() };
        let mut origins: Vec<_> = route.upstream.origins.iter().map(ToString::to_string).collect();
        origins.sort();
        let paths = if has_only_globs(route) {
            route.matcher.globs.iter().map(ToString::to_string).collect()
        } else {
            // A condition may hold a secret.
            vec![hex::encode(values::digest::<8>(&route.matcher.identity()))]
        };
        Self {
            settings: route.fingerprint_with(&[]),
            paths,
            origins,
            fingerprint: route.fingerprint,
            first_stamp: Some(route.first_stamp),
            site: (sites.fallback(site).id == route.id).then(names),
        }
    }
}

impl Config {
    pub(crate) fn lineage(&self) -> Vec<Lineage> {
        self.sites.routes.iter().map(|route| Lineage::of(route, &self.sites)).collect()
    }

    pub(crate) fn orphans_since(&self, earlier: &[Lineage]) -> Orphans {
        let mut orphans = Orphans::default();
        for old in earlier.iter().filter_map(|route| route.site.as_ref()) {
            let is_same = |site: Option<&Site>| site.is_some_and(|site| *site.name == old.name);
            if !is_same(self.sites.named(&old.name)) {
                orphans.sites.insert(old.name.clone());
            }
            let has_left = |host: &&String| !host.starts_with('*') && !is_same(self.sites.for_host(host));
            orphans.hosts.extend(old.hosts.iter().filter(has_left).cloned());
            // No purge can name the hosts under a wildcard, so both the site that had them and the one that has them are
            // emptied. The second may have served them before. A wildcard's own text stands for its hosts.
            for wildcard in old.wildcards() {
                let heir = self.sites.for_host(wildcard);
                if !is_same(heir) {
                    orphans.sites.insert(old.name.clone());
                    orphans.sites.extend(heir.map(|site| site.name.to_string()));
                }
            }
        }
        orphans
    }

    pub(crate) fn inherit(&mut self, earlier: &[Lineage]) {
        let first_stamps: foldhash::HashMap<_, _> =
            earlier.iter().filter_map(|old| Some((old.settings, old.first_stamp?))).collect();
        let all = self.lineage();
        for (route, new) in self.sites.routes.iter_mut().zip(&all) {
            route.first_stamp = first_stamps.get(&new.settings).copied().unwrap_or(route.stamp);
        }
        // The nodes of a cluster must agree on keys whatever each has run before, so theirs follow from the file alone.
        if self.cluster.is_some() {
            return;
        }
        let mut by_settings = foldhash::HashMap::<_, Vec<_>>::default();
        earlier.iter().for_each(|old| by_settings.entry(old.settings).or_default().push(old));
        let twins: foldhash::HashSet<_> =
            all.iter().map(|twin| (twin.settings, &twin.origins, &twin.paths)).collect();
        let mut inherited = foldhash::HashMap::default();
        for (route, new) in self.sites.routes.iter_mut().zip(&all) {
            let alike = || by_settings.get(&new.settings).into_iter().flatten().copied();
            // Routes with the same settings share their keys, so each goes by what became of any of them.
            let became = |old: &&Lineage| {
                twins.contains(&(new.settings, &new.origins, &old.paths))
                    && old.origins.iter().any(|origin| new.origins.contains(origin))
            };
            let find = || alike().find(|old| old.origins == new.origins).or_else(|| alike().find(became));
            let choose = || match find() {
                Some(old) => old.fingerprint,
                // Other origins have inherited this route's own keys, and have stored their pages under them.
                None if alike().any(|old| old.fingerprint == new.fingerprint) => {
                    fastrand::u64(..).to_le_bytes()
                }
                None => new.fingerprint,
            };
            route.fingerprint = *inherited.entry((new.settings, &new.origins)).or_insert_with(choose);
        }
    }

    /// The sites, hosts and rules of `earlier` whose stored copies no longer answer under this configuration.
    pub(crate) fn emptied_since(&self, earlier: &Self) -> Vec<String> {
        let orphans = self.orphans_since(&earlier.lineage());
        let mut emptied = vec![];
        for old_site in &earlier.sites.all {
            let Some(site) =
                self.sites.named(&old_site.name).filter(|_| !orphans.sites.contains(&*old_site.name))
            else {
                emptied.push(format!("site {}", old_site.name));
                continue;
            };
            let gone_hosts = old_site.hosts.iter().filter(|host| orphans.hosts.contains(*host));
            emptied.extend(gone_hosts.map(|host| format!("site {}, host {host}", site.name)));
            let paths = |sites: &Sites, site| -> Vec<String> {
                let routes = sites.routes_of(site).iter().filter(|route| has_only_globs(route));
                routes.flat_map(|route| &route.matcher.globs).map(ToString::to_string).collect()
            };
            let mut patterns = [paths(&earlier.sites, old_site), paths(&self.sites, site)].concat();
            patterns.sort();
            patterns.dedup();
            // A pattern matches its own text, which therefore stands for the paths that it covers.
            let has_changed = |path: &String| {
                !keeps_copies(earlier.sites.route_for(old_site, path), self.sites.route_for(site, path))
            };
            let (mut changed, mut kept): (Vec<_>, Vec<_>) = patterns.into_iter().partition(has_changed);
            let by_identity: foldhash::HashMap<_, _> = self
                .sites
                .routes_of(site)
                .iter()
                .rev()
                .map(|route| (route.matcher.identity(), route))
                .collect();
            for old in
                earlier.sites.routes_of(old_site).iter().filter(|old| !has_only_globs(old) && has_copies(old))
            {
                let new =
                    by_identity.get(&old.matcher.identity()).copied().unwrap_or(self.sites.fallback(site));
                if keeps_copies(old, new) { &mut kept } else { &mut changed }.push(old.matcher.to_string());
            }
            if keeps_copies(earlier.sites.fallback(old_site), self.sites.fallback(site)) {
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

fn keeps_copies(old: &Route, new: &Route) -> bool {
    (old.fingerprint, old.stamp, old.condition_key) == (new.fingerprint, new.stamp, new.condition_key)
}

fn has_only_globs(route: &Route) -> bool {
    route.matcher.regex.is_none() && route.condition_key.is_none()
}

fn has_copies(route: &Route) -> bool {
    route.own_answer.is_none() && route.bypass.always != Some(true)
}
