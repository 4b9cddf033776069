//! From a URL that an operator typed to the request that a visitor would make for it.

use std::net::Ipv4Addr;

use http::request::Parts;
use http::{HeaderMap, HeaderValue, Method, header};

use crate::admin::state::Admin;
use crate::config::{Config, Site, Sites, values};
use crate::observe::Reason;
use crate::policy::{Arrival, Host, Request, Routed};

pub(super) fn request_of(parts: Parts, arrival: Arrival, config: &Config) -> Result<Request, String> {
    let host = parts.uri.host().unwrap_or_default().to_owned();
    let message = |reason| match reason {
        Reason::UnknownHost => Sites::unknown_host(&host),
        reason => reason.cause().into(),
    };
    let routed = Routed::new(parts, arrival, config).map_err(message)?;
    if let Some(other) = routed.kept_back_by {
        let rule = other.matcher.name();
        return Err(format!(
            "this path is not served, since it is another way to a file that {rule} keeps back"
        ));
    }
    routed.into_bodiless_request().map_err(message)
}

impl Admin {
    /// A bare path is taken to be on the `Host` in `headers` or else the first site, and a URL without a
    /// scheme to be as most visitors' are.
    pub fn request_for(&self, url: &str, headers: HeaderMap, config: &Config) -> Result<Request, String> {
        self.request_on(&config.sites.all[0], Method::GET, url, headers, config)
    }

    /// As `request_for`, with `site` in place of the first, and any method.
    pub fn request_on(
        &self,
        site: &Site,
        method: Method,
        url: &str,
        headers: HeaderMap,
        config: &Config,
    ) -> Result<Request, String> {
        let (parts, arrival) = self.head_on(site, method, url, headers, config)?;
        request_of(parts, arrival, config)
    }

    /// The head of that request, as it would arrive.
    pub(super) fn head_on(
        &self,
        site: &Site,
        method: Method,
        url: &str,
        mut headers: HeaderMap,
        config: &Config,
    ) -> Result<(Parts, Arrival), String> {
        let url = values::with_ascii_host(url.trim().split('#').next().unwrap_or_default());
        let url = values::as_browsers_send(&url);
        let given = headers.remove(header::HOST).and_then(|host| host.to_str().ok().map(str::to_owned));
        let start = url.split(['/', '?']).next().unwrap_or_default();
        let full = if start.ends_with(':') {
            url.to_string()
        } else if url.starts_with('/') {
            let (scheme, host) = self.usual_place(site, None, config);
            let serving = Host::parse(&host, false).and_then(|host| config.sites.for_host(host.name()));
            if given.is_none() && serving.is_some_and(|serving| serving.id != site.id) {
                return Err(format!(
                    r#"no host of the site {:?} is known yet; write a whole URL, such as "https://example.com{url}""#,
                    site.name
                ));
            }
            format!("{scheme}://{}{url}", given.unwrap_or(host))
        } else if start.contains(['.', ':']) || start == "localhost" {
            let typed = Host::parse(start, false);
            let name = typed.as_ref().map(Host::name);
            let site = name.and_then(|name| config.sites.for_host(name)).unwrap_or(site);
            let (scheme, host) = self.usual_place(site, name, config);
            let has_port = start.rsplit(']').next().is_some_and(|end| end.contains(':'));
            format!(
                "{scheme}://{}{}",
                if has_port || name.is_none() { start } else { &host },
                &url[start.len()..]
            )
        } else {
            String::new()
        };
        let mistake =
            || format!(r#"{url:?} is not a URL or a path; write "https://example.com/page" or "/page""#);
        let (mut parts, ()) = http::Request::get(full).body(()).map_err(|_| mistake())?.into_parts();
        let scheme = parts
            .uri
            .scheme_str()
            .filter(|scheme| matches!(*scheme, "http" | "https"))
            .ok_or_else(mistake)?;
        // Forwarding headers are read as if a trusted proxy had sent them.
        let proxy = config.server.trusted_proxies.first().map(|network| network.addr());
        let arrival = Arrival::new(
            proxy.unwrap_or(Ipv4Addr::LOCALHOST.into()),
            scheme == "https",
            &headers,
            &config.server,
        );
        headers
            .entry(header::USER_AGENT)
            .or_insert(HeaderValue::from_static(concat!("selvedge/", env!("CARGO_PKG_VERSION"))));
        parts.method = method;
        parts.headers = headers;
        Ok((parts, arrival))
    }

    /// The URL under which visitors most often ask for `path`, on one site or on any.
    pub(super) fn as_requested(&self, path: &str, site: Option<&Site>, config: &Config) -> Option<String> {
        self.most_requested(site).find(|url| {
            let Some((scheme, rest)) = url.split_once("://") else { return false };
            // Where plain HTTP only redirects, it has no page.
            let has_pages = scheme == "https" || !config.tls.redirect_http;
            let (host, target) = rest.split_at(rest.find('/').unwrap_or(0));
            let is_served =
                || Host::parse(host, false).is_some_and(|host| config.sites.for_host(host.name()).is_some());
            has_pages && target == path && is_served()
        })
    }

    /// Equals are in a fixed order, so that the same question gets the same answer.
    fn most_requested(&self, site: Option<&Site>) -> impl Iterator<Item = String> {
        let name = site.map(|site| &*site.name);
        let mut all = self.proxy.top.requested.lock().heaviest(usize::MAX, name, self.clock.now());
        all.sort_by(|(url, tally), (other_url, other)| (other.weight, url).cmp(&(tally.weight, other_url)));
        all.into_iter().map(|(url, _)| url)
    }

    /// The scheme, host and port by which visitors reach a site, or its host `name`. Only their requests show a
    /// port, or a proxy in front, so the settings decide only while there are none.
    fn usual_place(&self, site: &Site, name: Option<&str>, config: &Config) -> (String, String) {
        let named = name.or(site.hosts.iter().map(String::as_str).find(|host| !host.starts_with('*')));
        let is_https_only = config.tls.redirect_http || config.server.listen.is_empty();
        let may_be_plain = !is_https_only || !config.server.trusted_proxies.is_empty();
        let seen = self.most_requested(Some(site)).find_map(|url| {
            let (scheme, rest) = url.split_once("://")?;
            let host = Host::parse(rest.split('/').next()?, scheme == "https")?;
            let is_usual = (may_be_plain || scheme == "https")
                && config.sites.for_host(host.name())?.id == site.id
                && named.is_none_or(|named| named == host.name());
            is_usual.then(|| (scheme.to_owned(), host.as_str().to_owned()))
        });
        seen.unwrap_or_else(|| {
            let own = match *self.public_address.lock() {
                everywhere if everywhere.ip().is_unspecified() => format!("localhost:{}", everywhere.port()),
                address => address.to_string(),
            };
            ((if is_https_only { "https" } else { "http" }).into(), named.map_or(own, str::to_owned))
        })
    }
}
