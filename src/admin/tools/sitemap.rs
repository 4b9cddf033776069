//! Sitemaps, feeds and URL lists. A sitemap is only ever fetched from a configured site's own origin.

use std::collections::{HashSet, VecDeque};
use std::io::Read;
use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderMap, header};
use quick_xml::events::Event;
use serde::Deserialize;

use crate::admin::state::Admin;
use crate::body::collect_in_place;
use crate::observe::Reason;
use crate::policy::Request;

/// The sitemap protocol's own limit, after decompression.
const MAX_BYTES: usize = 50 << 20;
const MAX_SITEMAPS: usize = 1000;
pub const MAX_URLS: usize = 500_000;
const MAX_REDIRECTS: usize = 5;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Sitemap {
    url: Vec<Entry>,
    sitemap: Vec<Entry>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Entry {
    loc: String,
}

/// RSS or Atom, which the sitemap protocol also allows. RSS 2 has its items in a channel, and RSS 1 beside it.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Feed {
    channel: Option<Box<Feed>>,
    #[serde(alias = "entry")]
    item: Vec<Item>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Item {
    link: Vec<Link>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Link {
    #[serde(rename = "@href")]
    href: Option<String>,
    #[serde(rename = "@rel")]
    rel: Option<String>,
    #[serde(rename = "$text")]
    text: String,
}

impl From<Feed> for Sitemap {
    fn from(feed: Feed) -> Self {
        let items = feed.channel.into_iter().flat_map(|channel| channel.item).chain(feed.item);
        let pages = items
            .flat_map(|item| item.link)
            .filter(|link| link.rel.as_ref().is_none_or(|rel| rel == "alternate"));
        Self {
            url: pages.map(|link| Entry { loc: link.href.unwrap_or(link.text) }).collect(),
            sitemap: vec![],
        }
    }
}

/// The URLs of a list: one to a line, without blank lines and `#` comments.
pub fn lines(list: &str) -> impl Iterator<Item = String> {
    let lines = list.trim_start_matches('\u{feff}').split(['\n', '\r']).map(str::trim);
    lines.filter(|line| !line.is_empty() && !line.starts_with('#')).map(String::from)
}

/// The pages of a sitemap and of those that it lists, and what went wrong with any of the latter.
pub async fn pages(admin: &Admin, first: &str) -> Result<(Vec<String>, Vec<(String, String)>), String> {
    let mut queue = VecDeque::from([first.to_owned()]);
    let mut seen = HashSet::from([first.to_owned()]);
    let mut pages = vec![];
    let mut problems = vec![];
    let mut bytes = 0;
    while let Some(url) = queue.pop_front() {
        let read = async {
            let (site, pieces) = fetch(admin, &url).await?;
            // It may be compressed, so its length says little of the work.
            let parsed = admin.cpu.run(&site, MAX_BYTES, move || parse(&pieces.concat())).await;
            parsed.ok_or("it could not be parsed")?
        };
        let sitemap = match read.await {
            Ok(sitemap) => sitemap,
            Err(cause) if url == first => return Err(format!("cannot read the sitemap {url}: {cause}")),
            Err(cause) => {
                problems.push((url, cause));
                continue;
            }
        };
        bytes += sitemap.url.iter().chain(&sitemap.sitemap).map(|entry| entry.loc.len()).sum::<usize>();
        let locations = |entries: Vec<Entry>| {
            entries.into_iter().map(|entry| entry.loc.trim().to_owned()).filter(|url| !url.is_empty())
        };
        pages.extend(locations(sitemap.url));
        queue.extend(locations(sitemap.sitemap).filter(|url| seen.insert(url.clone())));
        if seen.len() > MAX_SITEMAPS || pages.len() > MAX_URLS || bytes > MAX_BYTES {
            return Err(format!(
                "{first} leads to more than {MAX_SITEMAPS} sitemaps, {MAX_URLS} URLs or 50 MiB of them; warm it in parts"
            ));
        }
    }
    if pages.is_empty() && problems.is_empty() {
        return Err(format!("the sitemap {first} lists no page; each is written <url><loc>URL</loc></url>"));
    }
    Ok((pages, problems))
}

/// Its site and its body.
async fn fetch(admin: &Admin, url: &str) -> Result<(Arc<str>, Vec<Bytes>), String> {
    let snapshot = admin.snapshot.load_full();
    let mut url = url.to_owned();
    for _ in 0..=MAX_REDIRECTS {
        // Past the cache, since a stored sitemap may be missing the newest pages.
        let request = Request {
            bypass: Some(Reason::Edge),
            ..admin.request_for(&url, HeaderMap::new(), &snapshot.config)?
        };
        let (site, base) = snapshot.locate(&request);
        let (head, mut body) =
            crate::proxy::warm(&admin.proxy, &snapshot, request).await.response.into_parts();
        match head.headers.get(header::LOCATION) {
            Some(location) if head.status.is_redirection() => {
                let joined = url::Url::parse(&base)
                    .and_then(|base| base.join(&String::from_utf8_lossy(location.as_bytes())));
                url = joined.map_err(|error| format!("it redirects to a bad URL: {error}"))?.into();
            }
            _ if head.status.is_success() => {
                return match collect_in_place(&mut body, MAX_BYTES, &admin.store.budget).await {
                    Ok(pieces) => Ok((site, pieces)),
                    Err(Reason::TooLarge) => Err("it is larger than 50 MiB".into()),
                    Err(reason) => Err(reason.cause().into()),
                };
            }
            _ => return Err(format!("it answered {}", head.status)),
        }
    }
    Err("it redirects too often".into())
}

pub fn parse(body: &[u8]) -> Result<Sitemap, String> {
    let plain: Box<dyn Read> = if body.starts_with(&[0x1f, 0x8b]) {
        Box::new(flate2::read::MultiGzDecoder::new(body))
    } else {
        Box::new(body)
    };
    let text =
        std::io::read_to_string(plain.take(MAX_BYTES as u64 + 1)).map_err(|error| error.to_string())?;
    if text.len() > MAX_BYTES {
        return Err("it is larger than 50 MiB".into());
    }
    let text = text.trim_start_matches('\u{feff}').trim_start();
    if !text.starts_with('<') {
        return Ok(Sitemap {
            url: lines(text).take(MAX_URLS + 1).map(|loc| Entry { loc }).collect(),
            sitemap: vec![],
        });
    }
    let mut reader = quick_xml::Reader::from_str(text);
    let root = std::iter::from_fn(|| reader.read_event().ok()).find_map(|event| match event {
        Event::Start(tag) | Event::Empty(tag) => Some(tag.local_name().into_inner().to_owned()),
        Event::Eof => Some(Default::default()),
        _ => None,
    });
    let parsed = match root.as_deref().map(AsRef::<[u8]>::as_ref).unwrap_or_default() {
        b"urlset" | b"sitemapindex" => quick_xml::de::from_str(text),
        b"rss" | b"feed" | b"RDF" => quick_xml::de::from_str::<Feed>(text).map(Sitemap::from),
        _ => return Err("it has no <urlset> or <sitemapindex>, and is no RSS or Atom feed".into()),
    };
    parsed.map_err(|error| format!("it is not valid XML, in which & is written &amp;: {error}"))
}
