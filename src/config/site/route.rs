//! The settings in force for one path of one site: the site's own, overlaid with a rule's.

use std::sync::Arc;
use std::time::Duration;

use http::{HeaderName, HeaderValue, header};
use sha2::{Digest, Sha256};

use super::cors::Cors;
use super::header_edits::HeaderEdits;
use super::on_response::OnResponse;
use super::own_answers::Redirect;
use super::rewrite::Rewrite;
use crate::config::matching::matcher::Matcher;
use crate::config::read::by_status::{self, ByStatus, Statuses};
use crate::config::read::preset;
use crate::config::read::table::{Parsed, Result, Table};
use crate::config::read::values::{self, Glob};
use crate::config::redirects::{self, Redirects};
use crate::config::{Bodies, ErrorPages, OriginUrl, OwnAnswer, Upstream};

/// These answer something in the request that the key does not cover, or RFC 6585 forbids storing them.
pub const NEVER_STORED: [u16; 7] = [304, 412, 416, 428, 429, 431, 511];

#[derive(Clone, Debug)]
pub struct Route {
    /// Position in `Config::routes`.
    pub id: usize,
    /// Position of its site in `Config::sites`.
    pub site_id: usize,
    pub site: Arc<str>,
    /// The requests that it is for.
    pub matcher: Arc<Matcher>,
    /// Given if it has a condition. It joins the key, so that what a visitor sends to choose this rule chooses only among
    /// this rule's copies.
    pub condition_key: Option<[u8; 16]>,
    /// Part of every key, so that a copy made under other settings never answers.
    pub fingerprint: [u8; 8],
    /// Every copy has the stamp that it was stored under, and only a copy with this one answers.
    pub stamp: Stamp,
    /// The stamp that a copy from a disk without stamps is taken to have.
    pub first_stamp: Stamp,
    pub upstream: Upstream,
    pub bypass: Bypass,
    pub keying: Keying,
    pub lifetimes: Lifetimes,
    pub tags: Vec<String>,
    pub bodies: Bodies,
    pub request_headers: HeaderEdits,
    pub response_headers: HeaderEdits,
    pub read_only_user_agents: Vec<Glob>,
    pub strip_set_cookie: bool,
    pub share_personal: bool,
    /// `None` where it is not written, since an empty list lifts what is assumed of a known framework.
    pub assume_vary: Option<Vec<HeaderName>>,
    pub honor_client_no_cache: bool,
    pub coalesce: bool,
    pub refetch_purged: bool,
    pub compress: bool,
    pub dictionaries: bool,
    pub early_hints: bool,
    pub server_timing: bool,
    pub own_answer: Option<Box<OwnAnswer>>,
    /// They go before `own_answer`.
    pub redirects: Option<Arc<Redirects>>,
    pub cors: Option<Arc<Cors>>,
    /// The site's, in order.
    pub on_response: Arc<[OnResponse]>,
    pub error_pages: ErrorPages,
}

/// See `stamp.rs`. Part of the disk format. The default is that of a copy which was stored without one.
#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Stamp(pub(super) u16);

/// Each is `None` where it is not written, since `false` or an empty list on a rule lifts the site's.
#[derive(Clone, Debug, Default)]
pub struct Bypass {
    pub always: Option<bool>,
    /// Whether `bypass = false` on an earlier rule lifts this rule's.
    pub yields: bool,
    pub cookies: Option<Vec<Glob>>,
    pub headers: Option<Vec<Glob>>,
    pub query: Option<Vec<Glob>>,
}

#[derive(Clone, Debug, Default)]
pub struct Keying {
    pub strip_cookies: Vec<Glob>,
    pub strip_query: Vec<Glob>,
    /// A built-in list is stripped beside `strip_query`. It is no part of the fingerprint: no copy was fetched with a
    /// parameter that its key lacks, so each is right with or without this.
    pub strip_click_ids: bool,
    pub sort_query: bool,
    pub headers: Vec<HeaderName>,
    pub cookies: Vec<Glob>,
    /// No part of the fingerprint, since it changes who may take a copy and not what is stored.
    pub non_session_cookies: Vec<Glob>,
    pub credential_headers: Vec<HeaderName>,
    /// The first is the default.
    pub languages: Vec<HeaderValue>,
    /// The headers of the site's variants and verdicts. No visitor can send them.
    pub written_by_edge: Vec<HeaderName>,
    /// Its keys are made as if `strip_cookies` were `*`. Those on the disk of a site with a preset have that.
    pub as_if_stripped: bool,
}

#[derive(Clone, Debug)]
pub struct Lifetimes {
    pub force_ttl: Option<Duration>,
    pub ttl: Option<Duration>,
    pub default_ttl: Option<Duration>,
    /// Whether those two are kept from requests with unusual headers, and from downloads.
    pub only_for_usual_requests: bool,
    pub guess: bool,
    pub max_ttl: Option<Duration>,
    pub untagged_max_ttl: Option<Duration>,
    /// The `Cache-Control` that browsers get in place of the origin's.
    pub browser: Option<HeaderValue>,
    /// Whether an asset keeps the lifetime that the origin gave it instead.
    pub browser_skips_assets: bool,
    pub negative_ttl: Option<Duration>,
    pub status_ttl: ByStatus<Duration>,
    pub max_404_ttl: Option<Duration>,
    pub max_5xx_ttl: Option<Duration>,
    pub stale_while_revalidate: Option<Duration>,
    pub stale_if_error: Option<Duration>,
    pub stale_if_unreachable: Duration,
    /// Whether the stale windows hold against `must-revalidate` and `proxy-revalidate`.
    pub ignore_must_revalidate: bool,
    pub early_refresh: f64,
    pub jitter: f64,
    pub min_refetch_interval: Duration,
}

impl Route {
    pub fn with_defaults(site_id: usize, site: Arc<str>) -> Self {
        let seconds = Duration::from_secs;
        Self {
            id: 0,
            site_id,
            site,
            matcher: Arc::default(),
            condition_key: None,
            fingerprint: [0; 8],
            stamp: Stamp::default(),
            first_stamp: Stamp::default(),
            upstream: Upstream::default(),
            bypass: Bypass::default(),
            keying: Keying::default(),
            lifetimes: Lifetimes {
                force_ttl: None,
                ttl: None,
                default_ttl: None,
                only_for_usual_requests: false,
                guess: false,
                max_ttl: None,
                untagged_max_ttl: None,
                browser: None,
                browser_skips_assets: false,
                negative_ttl: None,
                status_ttl: ByStatus::default(),
                max_404_ttl: None,
                max_5xx_ttl: None,
                stale_while_revalidate: None,
                stale_if_error: None,
                stale_if_unreachable: seconds(3600),
                ignore_must_revalidate: false,
                early_refresh: 1.0,
                jitter: 0.0,
                min_refetch_interval: Duration::ZERO,
            },
            tags: vec![],
            bodies: Bodies::default(),
            request_headers: HeaderEdits::default(),
            response_headers: HeaderEdits::default(),
            read_only_user_agents: vec![],
            strip_set_cookie: false,
            share_personal: false,
            assume_vary: None,
            honor_client_no_cache: false,
            coalesce: true,
            refetch_purged: true,
            compress: false,
            dictionaries: false,
            early_hints: false,
            server_timing: false,
            own_answer: None,
            redirects: None,
            cors: None,
            on_response: Arc::default(),
            error_pages: ErrorPages::default(),
        }
    }

    /// Overlays the keys that sites and rules share. `hosts` are the site's.
    pub fn read(&mut self, table: &mut Table<'_>, hosts: &[String]) -> Result<()> {
        self.upstream.read(table)?;
        self.upstream.rewrite = Rewrite::read(table, &self.matcher)?.or(self.upstream.rewrite.take());
        if table.has("root") {
            self.upstream.note_where_root_is_published();
        }
        // Not inherited: a request is checked against the site's and every matching rule's.
        self.bypass = Bypass::read(table)?;
        self.keying.read(table)?;
        self.lifetimes.read(table)?;
        self.tags.extend(table.list("tags", values::tag)?.unwrap_or_default());
        self.bodies.read(table)?;
        self.request_headers.read(table.table("request_headers")?)?;
        self.response_headers.read(table.table("response_headers")?)?;
        table.set_list("read_only_user_agents", &mut self.read_only_user_agents, lower_case_glob)?;
        table.set("strip_set_cookie", &mut self.strip_set_cookie, values::flag)?;
        table.set("share_personal", &mut self.share_personal, values::flag)?;
        self.assume_vary = table.list("assume_vary", values::header_name)?.or(self.assume_vary.take());
        table.set("honor_client_no_cache", &mut self.honor_client_no_cache, values::flag)?;
        table.set("coalesce", &mut self.coalesce, values::flag)?;
        table.set("refetch_purged", &mut self.refetch_purged, values::flag)?;
        table.set("compress", &mut self.compress, values::flag)?;
        table.set("dictionaries", &mut self.dictionaries, values::flag)?;
        if self.dictionaries && !self.compress && table.has("dictionaries") {
            return Err(table.error("dictionaries", "has no effect without `compress = true`"));
        }
        // A rule that turns `compress` off turns the site's `dictionaries` off too.
        self.dictionaries &= self.compress;
        table.set("early_hints", &mut self.early_hints, values::flag)?;
        table.set("server_timing", &mut self.server_timing, values::flag)?;
        if table.has("origins") || table.has("root") {
            // A site may refuse everything but the paths that its rules send somewhere.
            self.own_answer.take_if(|answer| matches!(**answer, OwnAnswer::Respond(_)));
        }
        if let Some(answer) = OwnAnswer::read(table, &self.matcher)? {
            // A rule's own answer goes before the site's `redirects`.
            (self.own_answer, self.redirects) = (Some(Box::new(answer)), None);
        }
        self.read_redirects(table, hosts)?;
        self.cors =
            if table.is_off("cors") { None } else { Cors::read(table)?.map(Arc::new).or(self.cors.take()) };
        self.error_pages.read(table)
    }

    fn read_redirects(&mut self, table: &mut Table<'_>, hosts: &[String]) -> Result<()> {
        if table.is_off("redirects") {
            self.redirects = None;
            return Ok(());
        }
        if table.has_any_table("redirects") {
            return Err(table.error("redirects", r#"is the path of a file; write redirects = "_redirects""#));
        }
        let path = table.path_parser();
        let is_listed = |host: &str| values::covers_host(hosts, host);
        let serves: Option<&dyn Fn(&str) -> bool> = if hosts.is_empty() { None } else { Some(&is_listed) };
        table
            .set("redirects", &mut self.redirects, |text| redirects::read(&path(text)?, serves).map(Arc::new))
    }

    /// The entry of `on_response` that a copy was stored by, counted from 1.
    #[inline]
    pub fn on_response_entry(&self, number: u8) -> Option<&OnResponse> {
        self.on_response.get(usize::from(number.checked_sub(1)?))
    }

    /// Whether `Origin` is the edge's business alone, and so is in no key and no fetch for the store.
    #[inline]
    pub fn answers_for_origin_header(&self) -> bool {
        self.cors.is_some() && !self.keying.headers.contains(&header::ORIGIN)
    }

    /// Call it once nothing more will inherit from the route. `keyed` are the headers of the site's variants and roles.
    pub fn complete(&mut self, keyed: &[HeaderName]) {
        let language = (!self.keying.languages.is_empty()).then_some(header::ACCEPT_LANGUAGE);
        for name in keyed.iter().cloned().chain(language) {
            if !self.keying.headers.contains(&name) {
                self.keying.headers.push(name);
            }
        }
        let has_condition = !self.matcher.condition.is_empty();
        self.condition_key = has_condition.then(|| values::digest(&self.matcher.identity()));
        if let Some(s3) = &mut self.upstream.s3 {
            // A bucket never sees these, so its answer cannot be personal.
            self.request_headers.remove.extend([header::AUTHORIZATION, header::COOKIE]);
            s3.edits = self.request_headers.set.iter().map(|(name, _)| name.clone()).collect();
            s3.edits.extend(self.upstream.host.as_ref().map(|_| header::HOST));
        }
        self.fingerprint = self.fingerprint_with(&self.upstream.origins);
    }

    pub fn redirect(&self) -> Option<&Redirect> {
        match self.own_answer.as_deref()? {
            OwnAnswer::Redirect(redirect) => Some(redirect),
            OwnAnswer::Respond(_) => None,
        }
    }

    pub fn refuses(&self) -> bool {
        matches!(self.own_answer.as_deref(), Some(OwnAnswer::Respond(answer)) if answer.status.as_u16() >= 400)
    }

    /// Digests the settings that decide which request a stored copy answers, and which purges reach it.
    /// Keys outlive the process on disk, so this input must stay the same from release to release.
    pub fn fingerprint_with(&self, origins: &[OriginUrl]) -> [u8; 8] {
        fn texts<T: ToString>(items: &[T]) -> Vec<String> {
            items.iter().map(T::to_string).collect()
        }
        let lossy = |value: &HeaderValue| String::from_utf8_lossy(value.as_bytes()).into_owned();
        let edits = &self.request_headers;
        let parts: [Vec<String>; 13] = [
            vec![self.site.to_string()],
            texts(origins),
            self.upstream.host.iter().map(lossy).collect(),
            if self.keying.as_if_stripped { vec!["*".into()] } else { texts(&self.keying.strip_cookies) },
            texts(&self.keying.strip_query),
            texts(&[self.keying.sort_query]),
            texts(&self.keying.headers),
            texts(&self.keying.cookies),
            texts(&self.keying.credential_headers),
            edits.set.iter().map(|(name, value)| format!("{name}:{}", lossy(value))).collect(),
            texts(&edits.remove),
            self.tags.clone(),
            texts(&[self.strip_set_cookie]),
        ];
        let mut hasher = Sha256::new();
        for mut part in parts {
            part.sort();
            // No setting can hold a line break or a NUL.
            hasher.update(part.join("\n") + "\0");
        }
        // Later settings add nothing while they are unset.
        let Upstream { rewrite, index, s3, root, .. } = &self.upstream;
        let later = [
            rewrite.as_ref().map(Rewrite::fingerprint_part),
            index.as_ref().map(|index| format!("index {index}")),
            s3.as_ref().map(|_| "s3".into()),
            root.as_ref().map(|root| root.fingerprint_part()),
            // Without it, what it has let in could not have been stored.
            self.lifetimes.force_ttl.map(|_| "force_ttl".into()),
        ];
        later
            .into_iter()
            .flatten()
            .chain(self.bodies.fingerprint_parts())
            .chain(self.on_response.iter().map(OnResponse::fingerprint_part))
            .for_each(|part| hasher.update(part + "\0"));
        let digest = hasher.finalize();
        std::array::from_fn(|index| digest[index])
    }
}

impl Bypass {
    fn read(table: &mut Table<'_>) -> Result<Self> {
        let always = table.get("bypass", |text| match text {
            "unless-lifted" => Ok((true, true)),
            _ => values::flag(text).map(|flag| (flag, false)),
        })?;
        Ok(Self {
            always: always.map(|(always, _)| always),
            yields: always.is_some_and(|(_, yields)| yields),
            cookies: table.list("bypass_cookies", values::glob)?,
            headers: table.list("bypass_headers", lower_case_glob)?,
            query: table.list("bypass_query", values::glob)?,
        })
    }

    pub fn is_set(&self) -> bool {
        self.always == Some(true) || self.lists().any(|list| !list.is_empty())
    }

    pub fn lifts_any(&self) -> bool {
        self.always == Some(false) || self.lists().any(Vec::is_empty)
    }

    fn lists(&self) -> impl Iterator<Item = &Vec<Glob>> {
        [&self.cookies, &self.headers, &self.query].into_iter().flatten()
    }
}

impl Keying {
    fn read(&mut self, table: &mut Table<'_>) -> Result<()> {
        self.as_if_stripped &= !table.has("strip_cookies");
        table.set(preset::AS_IF_STRIPPED, &mut self.as_if_stripped, values::flag)?;
        table.set_list("strip_cookies", &mut self.strip_cookies, values::glob)?;
        table.set_list("strip_query", &mut self.strip_query, values::glob)?;
        self.strip_click_ids &= !table.has("strip_query");
        table.set(preset::STRIP_CLICK_IDS, &mut self.strip_click_ids, values::flag)?;
        table.set("sort_query", &mut self.sort_query, values::flag)?;
        table.set_list("key_headers", &mut self.headers, values::header_name)?;
        table.set_list("languages", &mut self.languages, language)?;
        table.set_list("key_cookies", &mut self.cookies, values::glob)?;
        table.set_list("non_session_cookies", &mut self.non_session_cookies, values::glob)?;
        table.set_list("credential_headers", &mut self.credential_headers, values::header_name)
    }
}

impl Lifetimes {
    fn read(&mut self, table: &mut Table<'_>) -> Result<()> {
        let cache_control =
            |text: &str| values::header_value(&format!("max-age={}", values::duration(text)?.as_secs()));
        self.only_for_usual_requests &= !table.has("ttl") && !table.has("default_ttl");
        table.set(preset::ONLY_FOR_USUAL, &mut self.only_for_usual_requests, values::flag)?;
        table.set("guess_lifetime", &mut self.guess, values::flag)?;
        table.set("untagged_max_ttl", &mut self.untagged_max_ttl, values::duration)?;
        if table.is_off("force_ttl") {
            self.force_ttl = None;
        } else {
            table.set("force_ttl", &mut self.force_ttl, values::timeout)?;
            // A `ttl` that a preset has put here is no mistake of the user's.
            if table.has("force_ttl") && table.has("ttl") && !table.has(preset::ONLY_FOR_USUAL) {
                return Err(table.error("ttl", "has no effect beside `force_ttl`; keep one of them"));
            }
        }
        table.set("ttl", &mut self.ttl, values::duration)?;
        table.set("default_ttl", &mut self.default_ttl, values::duration)?;
        table.set("max_ttl", &mut self.max_ttl, values::duration)?;
        table.set("browser_ttl", &mut self.browser, cache_control)?;
        self.browser_skips_assets &= !table.has("browser_ttl");
        table.set(preset::SKIPS_ASSETS, &mut self.browser_skips_assets, values::flag)?;
        table.set("negative_ttl", &mut self.negative_ttl, values::duration)?;
        self.status_ttl
            .overlay(table.pairs("status_ttl", |key, ttl| Ok((storable(key)?, values::duration(ttl)?)))?);
        table.set("max_404_ttl", &mut self.max_404_ttl, values::duration)?;
        table.set("max_5xx_ttl", &mut self.max_5xx_ttl, values::duration)?;
        table.set("stale_while_revalidate", &mut self.stale_while_revalidate, values::duration)?;
        table.set("stale_if_error", &mut self.stale_if_error, values::duration)?;
        table.set("stale_if_unreachable", &mut self.stale_if_unreachable, values::duration)?;
        table.set("ignore_must_revalidate", &mut self.ignore_must_revalidate, values::flag)?;
        table.set("early_refresh", &mut self.early_refresh, |text| values::number_in(text, 0.0, 100.0))?;
        table.set("ttl_jitter", &mut self.jitter, |text| values::number_in(text, 0.0, 0.9))?;
        table.set("min_refetch_interval", &mut self.min_refetch_interval, values::duration)
    }
}

fn storable(key: &str) -> Parsed<Statuses> {
    match by_status::statuses(key, 200)? {
        one if one.len() == 1 && (*one.start() == 206 || NEVER_STORED.contains(one.start())) => {
            Err(format!("a {key} answers one request and is never stored; remove it"))
        }
        statuses => Ok(statuses),
    }
}

fn lower_case_glob(text: &str) -> Parsed<Glob> {
    values::glob(&text.to_ascii_lowercase())
}

fn language(text: &str) -> Parsed<HeaderValue> {
    let is_part =
        |part: &str| (1..=8).contains(&part.len()) && part.bytes().all(|byte| byte.is_ascii_alphanumeric());
    if !text.split('-').all(is_part) {
        return Err(format!(r#"{text:?} is not one language's tag; write a list such as ["en", "pt-BR"]"#));
    }
    values::header_value(text)
}
