//! Flags and variables, which beat the file.

use std::net::SocketAddr;

use http::HeaderValue;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::{Listen, OriginUrl, Secret};

#[derive(Clone, Debug, Default)]
pub struct Overrides {
    pub origin: Option<OriginUrl>,
    pub origin_host: Option<HeaderValue>,
    /// Keys of the one site, with their values. Each has been checked, and any path in it is absolute.
    pub site_keys: Vec<(&'static str, String)>,
    pub listen: Vec<Listen>,
    /// Used only if nothing else says where to listen.
    pub default_listen: Option<SocketAddr>,
    pub admin: Option<SocketAddr>,
    pub admin_token: Option<Secret>,
    pub memory: Option<u64>,
}

impl Overrides {
    /// Whether they are enough for a site with no file.
    pub fn make_site(&self) -> bool {
        self.origin.is_some() || self.has("root")
    }

    pub(super) fn change_site(&self) -> bool {
        self.origin.is_some() || self.origin_host.is_some() || !self.site_keys.is_empty()
    }

    /// A site's entries as if the flags had been written there. `None` if that changes nothing.
    pub(super) fn written_into<'a>(&self, site: Option<&DeTable<'a>>) -> Option<DeTable<'a>> {
        let replaces_root = self.origin.is_some() && site.is_some_and(|site| site.contains_key("root"));
        if self.site_keys.is_empty() && !replaces_root {
            return None;
        }
        let mut site = site.cloned().unwrap_or_default();
        if replaces_root {
            for key in super::site::root::KEYS.into_iter().chain(["root"]) {
                site.remove(key);
            }
        }
        if self.has("root") {
            site.remove("origins");
        }
        for (key, value) in &self.site_keys {
            site.remove(*key);
            site.insert(
                Spanned::new(0..0, (*key).into()),
                Spanned::new(0..0, DeValue::String(value.clone().into())),
            );
        }
        Some(site)
    }

    fn has(&self, key: &str) -> bool {
        self.site_keys.iter().any(|(given, _)| *given == key)
    }
}
