//! The certificates that come from files. Those of `tls.certs` are shared by all sites. A site's own is shown only for
//! the names that this site serves.

use std::collections::HashMap;

use super::certificate::Certificate;
use crate::config::HostIndex;
use crate::config::tls::{CertificateFiles, covers};

#[derive(Default)]
pub struct FromFiles {
    /// The shared ones come first.
    pub all: Vec<(CertificateFiles, Certificate)>,
    pub hosts: HostIndex,
    /// For each name, the position of the first shared certificate that has it.
    shared_by_name: HashMap<String, usize>,
    /// For each site that has its own, the position of that.
    by_site: HashMap<usize, usize>,
}

impl FromFiles {
    pub fn new(all: Vec<(CertificateFiles, Certificate)>, hosts: HostIndex) -> Self {
        let mut shared_by_name = HashMap::new();
        let mut by_site = HashMap::new();
        for (position, (files, certificate)) in all.iter().enumerate() {
            if let Some(owner) = &files.owner {
                by_site.insert(owner.site, position);
                continue;
            }
            for name in &certificate.names {
                shared_by_name.entry(name.clone()).or_insert(position);
            }
        }
        Self { all, hosts, shared_by_name, by_site }
    }

    /// The certificate of the site that serves `name`, if it is valid for that.
    pub fn sites_own(&self, name: &str) -> Option<&Certificate> {
        let own = self.of_site(self.hosts.site_of(name.as_bytes())?)?;
        covers(&own.names, name).then_some(own)
    }

    /// The shared one that has exactly this name, which may be a wildcard.
    pub fn shared(&self, name: &str) -> Option<&Certificate> {
        self.shared_by_name.get(name).map(|position| &self.all[*position].1)
    }

    /// For a name that nothing covers. A stranger is not shown a customer's names, so a site's own will do only if that
    /// site takes any host.
    pub fn fallback(&self) -> Option<&Certificate> {
        let first_shared = self.all.first().filter(|(files, _)| files.owner.is_none());
        first_shared.map(|(_, certificate)| certificate).or_else(|| self.of_site(self.hosts.any_host?))
    }

    fn of_site(&self, site: usize) -> Option<&Certificate> {
        self.by_site.get(&site).map(|position| &self.all[*position].1)
    }
}
