//! Which names should have a certificate by ACME.

use std::collections::HashSet;

use crate::config::Config;
use crate::tls::Certificates;
use crate::tls::names::{self, Source, wildcard_for};

pub struct Wanted<'a> {
    config: &'a Config,
    certificates: &'a Certificates,
    /// The listed names that need a certificate of their own.
    pub listed: Vec<String>,
    own: HashSet<String>,
    /// The other listed names, which a wildcard is to cover once it has been issued.
    awaiting_wildcard: HashSet<String>,
}

impl<'a> Wanted<'a> {
    /// A name under a listed wildcard needs no certificate of its own, unless the wildcard `is_failing`.
    pub fn new(
        config: &'a Config,
        certificates: &'a Certificates,
        is_failing: impl Fn(&str) -> bool,
    ) -> Self {
        let mut all = config.tls.acme.as_ref().map(|acme| acme.names(&config.sites)).unwrap_or_default();
        all.retain(|name| !certificates.file_covers(name));
        let working_wildcards: HashSet<_> =
            all.iter().filter(|name| name.starts_with('*') && !is_failing(name)).cloned().collect();
        let mut listed = vec![];
        let mut awaiting_wildcard = HashSet::new();
        for name in all {
            match wildcard_for(&name)
                .filter(|wildcard| *wildcard != name && working_wildcards.contains(wildcard))
            {
                None => listed.push(name),
                Some(wildcard) if certificates.issued(&wildcard).is_none() => {
                    _ = awaiting_wildcard.insert(name)
                }
                Some(_) => {}
            }
        }
        Self { config, certificates, own: listed.iter().cloned().collect(), listed, awaiting_wildcard }
    }

    /// Why a certificate for `name` stays in use, if it does.
    pub fn source(&self, name: &str) -> Option<Source> {
        if self.own.contains(name) || self.awaiting_wildcard.contains(name) {
            return Some(Source::Listed);
        }
        is_wanted_on_demand(name, self.config, self.certificates).then_some(Source::OnDemand)
    }
}

/// Whether `name` would need a certificate of its own, if `ask` approved it.
pub fn is_wanted_on_demand(name: &str, config: &Config, certificates: &Certificates) -> bool {
    config.tls.acme.as_ref().is_some_and(|acme| acme.on_demand.is_some())
        && names::is_for_on_demand(name, &config.sites)
        && !certificates.file_covers(name)
        && wildcard_for(name).is_none_or(|wildcard| certificates.issued(&wildcard).is_none())
}

/// The wildcard hosts for which nothing provides a certificate.
pub fn uncovered_wildcards<'a>(config: &'a Config, certificates: &Certificates) -> Vec<&'a str> {
    if !config.tls.acme.as_ref().is_some_and(|acme| acme.dns_hook.is_none() && acme.on_demand.is_none()) {
        return vec![];
    }
    let hosts = config.sites.all.iter().flat_map(|site| &site.hosts).map(String::as_str);
    hosts.filter(|host| host.starts_with('*') && !certificates.file_covers(host)).collect()
}
