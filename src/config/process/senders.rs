//! `[[webhook]]` and `[[compat]]`: who else may purge, and what. Each is tied to one site.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT;
use http::{HeaderName, HeaderValue};
use ipnet::IpNet;

use super::sections::site_name;
use crate::config::read::table::{Result, Table};
use crate::config::read::values::{self, Glob, Secret};
use crate::config::{OriginUrl, Route, Sites, Template};

/// The tag that Ghost's preset gives every page.
pub const GHOST_PAGES: &str = "pages";

#[derive(Clone, Debug)]
pub struct Webhook {
    pub name: String,
    pub provider: Provider,
    /// Two during a rotation.
    pub secrets: Vec<Secret>,
    /// Where an unsigned sender puts the secret, if not in `Authorization`.
    pub secret_header: Option<HeaderName>,
    pub site: Arc<str>,
    /// In lower case. Empty means every event that changes what is published.
    pub events: Vec<Glob>,
    pub tags: Vec<Template>,
    pub urls: Vec<Template>,
    pub prefixes: Vec<Template>,
    pub links_to: Vec<Template>,
    pub has_default_templates: bool,
    /// It is Ghost's, has no templates, and its site has the links and the tag that Ghost's preset gives.
    pub purges_by_post: bool,
    pub all: bool,
    pub soft: bool,
    /// `soft` was not asked for, so a delivery that withdraws something is hard.
    pub is_soft_by_default: bool,
    pub tolerance: Duration,
    pub repeat_after: Vec<Duration>,
    pub notify: Option<Notify>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Provider {
    Contentful,
    Sanity,
    Ghost,
    Storyblok,
    Strapi,
    Directus,
    GitHub,
    Standard,
    Token,
}

#[derive(Clone, Debug)]
pub struct Notify {
    pub server: OriginUrl,
    pub target: String,
    pub headers: Vec<(HeaderName, HeaderValue)>,
}

#[derive(Clone, Debug)]
pub struct Compat {
    pub dialect: Dialect,
    pub port: CompatPort,
    pub site: Arc<str>,
    pub allow: Vec<IpNet>,
    /// A request needs one of them, if there are any.
    pub tokens: Vec<Secret>,
}

/// The entries that have the same `listen` share a port.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CompatPort {
    pub listen: SocketAddr,
    /// With port 0, each entry gets a port of its own, and this counts them.
    number: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Dialect {
    Varnish,
    Fastly,
    Cloudflare,
}

impl Webhook {
    /// Its name in the record of purges.
    pub fn source(&self) -> String {
        format!("webhook {}", self.name)
    }

    pub fn read_all(tables: Vec<Table<'_>>, sites: &Sites) -> Result<Vec<Self>> {
        let mut hooks: Vec<Self> = vec![];
        for mut table in tables {
            let hook = Self::read(&mut table, sites)?;
            if hooks.iter().any(|other| other.name == hook.name) {
                return Err(table.error(
                    "name",
                    format_args!("another webhook is named {:?}; give each its own", hook.name),
                ));
            }
            hooks.push(hook);
        }
        Ok(hooks)
    }

    fn read(table: &mut Table<'_>, sites: &Sites) -> Result<Self> {
        let name = table.get("name", values::name)?;
        let provider = table.get("provider", |text| values::choice(text, Provider::NAMES))?;
        let secrets = table.list("secret", values::secret)?.filter(|secrets| !secrets.is_empty());
        let secret_header = table.get("secret_header", values::header_name)?;
        let site = table.get("site", |name| site_name(name, sites))?;
        let events =
            table.list("events", |text| values::glob(&text.to_ascii_lowercase()))?.unwrap_or_default();
        let tags = table.list("tags", Template::parse)?;
        let urls = table.list("urls", Template::parse_url)?;
        let prefixes = table.list("prefixes", Template::parse_url)?;
        let links_to = table.list("links_to", Template::parse_link)?;
        let all = table.get("all", values::flag)?;
        let soft = table.get("soft", values::flag)?;
        let tolerance = table.get("tolerance", values::timeout)?;
        let repeat_after = table.list("repeat_after", values::timeout)?.unwrap_or_default();
        let notify = Notify::read(table.table("notify")?)?;
        table.finish()?;

        let provider = table.require("provider", provider, r#""ghost""#)?;
        let secrets = table.require("secret", secrets, r#"{ env = "HOOK_SECRET" }"#)?;
        if provider == Provider::Standard && secrets.iter().any(|secret| standard_key(secret).is_none()) {
            return Err(table.error("secret", "a Standard Webhooks secret is `whsec_` and then base64"));
        }
        if secret_header.is_some() && provider.signs() {
            return Err(
                table.error("secret_header", "has no effect, since this provider signs its deliveries")
            );
        }
        if tolerance.is_some() && !provider.dates() {
            return Err(table.error("tolerance", "has no effect, since this provider sends no timestamp"));
        }
        let chosen =
            tags.is_some() || urls.is_some() || prefixes.is_some() || links_to.is_some() || all == Some(true);
        let [tags, urls, prefixes] =
            if chosen { [tags, urls, prefixes].map(Option::unwrap_or_default) } else { provider.templates() };
        let site = only_site(site, sites, table)?;
        let links_to = links_to.unwrap_or_default();
        if !links_to.is_empty() && !sites.named(&site).is_some_and(|site| sites.tracks_links(site)) {
            return Err(table.error("links_to", "has no effect until the site has `track_links = true`"));
        }
        let selects = [&tags, &urls, &prefixes, &links_to].iter().any(|templates| !templates.is_empty());
        // A sender whose payload cannot say which pages changed marks them all stale.
        let everything_by_default = !chosen && !selects && all.is_none();
        let routes = sites.named(&site).map_or(&[][..], |site| sites.routes_of(site));
        let is_like_preset =
            |route: &Route| route.bodies.track_links && route.tags.iter().any(|tag| tag == GHOST_PAGES);
        let purges_by_post =
            provider == Provider::Ghost && everything_by_default && routes.iter().any(is_like_preset);
        table.require(
            "tags",
            (selects || everything_by_default || all == Some(true)).then_some(()),
            r#"["home"], or all = true"#,
        )?;
        Ok(Self {
            name: table.require("name", name, r#""blog""#)?,
            site,
            links_to,
            purges_by_post,
            has_default_templates: !chosen,
            all: all.unwrap_or(everything_by_default),
            soft: soft.unwrap_or(everything_by_default && !purges_by_post),
            is_soft_by_default: soft.is_none() && everything_by_default && !purges_by_post,
            tolerance: tolerance.unwrap_or(Duration::from_secs(300)),
            provider,
            secrets,
            secret_header,
            events,
            tags,
            urls,
            prefixes,
            repeat_after,
            notify,
        })
    }
}

impl Provider {
    const NAMES: &[(&str, Self)] = &[
        ("contentful", Self::Contentful),
        ("sanity", Self::Sanity),
        ("ghost", Self::Ghost),
        ("storyblok", Self::Storyblok),
        ("strapi", Self::Strapi),
        ("directus", Self::Directus),
        ("github", Self::GitHub),
        ("standard", Self::Standard),
        ("token", Self::Token),
    ];

    fn signs(self) -> bool {
        !matches!(self, Self::Strapi | Self::Directus | Self::Token)
    }

    fn dates(self) -> bool {
        matches!(self, Self::Contentful | Self::Sanity | Self::Ghost | Self::Standard)
    }

    /// The default tags, URLs and prefixes.
    fn templates(self) -> [Vec<Template>; 3] {
        let texts: [&[&str]; 3] = match self {
            Self::Contentful => [&["{$.sys.id}", "{$.sys.contentType.sys.id}"], &[], &[]],
            Self::Sanity => [&["{$._id}", "{$._type}"], &[], &[]],
            Self::Storyblok => [&["{$.story_id}"], &["/{$.full_slug}"], &[]],
            Self::Standard => [&["{$.data.id}"], &[], &[]],
            Self::Token => [&["{$.tags}"], &["{$.urls}"], &["{$.prefixes}"]],
            Self::Ghost | Self::Strapi | Self::Directus | Self::GitHub => [&[]; 3],
        };
        let [tags, urls, prefixes] = texts.map(<[&str]>::iter);
        [
            tags.flat_map(|text| Template::parse(text)).collect(),
            urls.flat_map(|text| Template::parse_url(text)).collect(),
            prefixes.flat_map(|text| Template::parse_url(text)).collect(),
        ]
    }
}

impl Notify {
    fn read(mut table: Table<'_>) -> Result<Option<Self>> {
        let url = table.get("url", OriginUrl::parse_with_target)?;
        let headers = table
            .pairs("headers", |name, value| Ok((values::header_name(name)?, values::header_value(value)?)))?;
        table.finish()?;
        let complete = || table.require("url", url, r#""http://web:3000/api/revalidate""#);
        Ok(table.is_present().then(complete).transpose()?.map(|(server, target)| Self {
            server,
            target,
            headers,
        }))
    }
}

impl CompatPort {
    /// Whether the two differ, and yet could not both be opened.
    fn overlaps(self, other: Self) -> bool {
        let covers = |wide: SocketAddr, narrow: SocketAddr| {
            wide.ip().is_unspecified() && wide.is_ipv4() == narrow.is_ipv4()
        };
        let [one, other] = [self.listen, other.listen];
        one != other
            && one.port() == other.port()
            && one.port() != 0
            && (covers(one, other) || covers(other, one))
    }
}

impl Compat {
    pub fn read_all(tables: Vec<Table<'_>>, sites: &Sites) -> Result<Vec<Self>> {
        let mut entries: Vec<Self> = vec![];
        for mut table in tables {
            let mut entry = Self::read(&mut table, sites)?;
            if entry.port.listen.port() == 0 {
                entry.port.number =
                    entries.iter().filter(|other| other.port.listen == entry.port.listen).count();
            }
            let clashes = |other: &Self| {
                (other.port, &other.site) == (entry.port, &entry.site) && other.dialect != entry.dialect
            };
            if entries.iter().any(clashes) {
                return Err(table
                    .error("listen", "this site has another dialect there; give each dialect its own port"));
            }
            if let Some(other) = entries.iter().find(|other| other.port.overlaps(entry.port)) {
                let address = other.port.listen;
                return Err(table.error(
                    "listen",
                    format_args!(
                        "the site {} has this port as {address}; to share it, write that",
                        other.site
                    ),
                ));
            }
            entries.push(entry);
        }
        Ok(entries)
    }

    fn read(table: &mut Table<'_>, sites: &Sites) -> Result<Self> {
        let dialects =
            [("varnish", Dialect::Varnish), ("fastly", Dialect::Fastly), ("cloudflare", Dialect::Cloudflare)];
        let dialect = table.get("dialect", |text| values::choice(text, &dialects))?;
        let listen = table.get("listen", values::address)?;
        let site = table.get("site", |name| site_name(name, sites))?;
        let allow = table.list("allow", values::network)?.unwrap_or_default();
        let token = table.get("token", values::secret)?;
        table.finish()?;
        let site = only_site(site, sites, table)?;
        let tokens = match (token, sites.named(&site)) {
            (None, Some(site)) if allow.is_empty() => site.purge_tokens.clone(),
            (token, _) => Vec::from_iter(token),
        };
        table.require(
            "allow",
            (!tokens.is_empty() || !allow.is_empty()).then_some(()),
            r#"["127.0.0.1/32"], or set `token`, or give the site a `purge_token`"#,
        )?;
        Ok(Self {
            dialect: table.require("dialect", dialect, r#""varnish""#)?,
            port: CompatPort { listen: table.require("listen", listen, r#""127.0.0.1:6081""#)?, number: 0 },
            site,
            allow,
            tokens,
        })
    }
}

/// The key that a Standard Webhooks secret stands for.
pub fn standard_key(secret: &Secret) -> Option<Vec<u8>> {
    STANDARD_PAD_INDIFFERENT
        .decode(secret.expose().trim_start_matches("whsec_"))
        .ok()
        .filter(|key| !key.is_empty())
}

/// Where none is named, it is the only site of the same file, or else the only one of all. So a new file with another
/// site changes nothing for the files that there are.
fn only_site(named: Option<Arc<str>>, sites: &Sites, table: &Table<'_>) -> Result<Arc<str>> {
    if let Some(named) = named {
        return Ok(named);
    }
    let in_file: Vec<_> = sites.all.iter().filter(|site| *site.file == *table.file()).collect();
    match (&in_file[..], &sites.all[..]) {
        (&[site], _) | (_, [site]) => Ok(site.name.clone()),
        _ => table.require("site", None, &format!("one of {}", sites.names())),
    }
}
