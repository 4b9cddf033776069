//! How much a purge covers, and for each selector that covers nothing, what its sender may have meant.

use std::sync::Arc;

use serde::Serialize;

use crate::admin::error::ApiError;
use crate::admin::objects::{covering, fold};
use crate::config::Sites;
use crate::invalidate::Order;
use crate::policy::headers::tags;
use crate::purge::{Purge, Selection};
use crate::store::{Meta, Store};

/// A purge with more selectors than this was not typed by a person, and gets no hints.
const MAX_HINTED: usize = 10;
const MAX_TYPED: usize = 200;
/// The search for something similar gives up after this many comparisons.
const MAX_COMPARED: usize = 200_000;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Tag,
    Url,
    Prefix,
    Host,
    Link,
}

#[derive(Clone)]
pub struct Typed {
    kind: Kind,
    text: String,
}

#[derive(Serialize)]
pub struct Hint {
    text: String,
    /// The purge that may have been meant.
    instead: Option<Purge>,
}

#[derive(Default)]
struct Search {
    compared: usize,
    /// For each selector, the most similar text so far and its distance.
    nearest: [Option<(usize, String)>; MAX_HINTED],
}

/// The number of objects that it covers, and the selectors that cover none. Call it before the purge is applied.
pub async fn count(
    store: &Arc<Store>,
    typed: &Purge,
    order: &Order,
    sites: &Sites,
) -> Result<(usize, Vec<Typed>), ApiError> {
    let lists = [
        (Kind::Tag, &typed.tags),
        (Kind::Url, &typed.urls),
        (Kind::Prefix, &typed.prefixes),
        (Kind::Host, &typed.hosts),
        (Kind::Link, &typed.links_to),
    ];
    let is_typed = lists.iter().map(|(_, texts)| texts.len()).sum::<usize>() <= MAX_HINTED;
    let each = lists
        .into_iter()
        .filter(|_| is_typed)
        .flat_map(|(kind, texts)| texts.iter().map(move |text| Typed { kind, text: text.trim().to_owned() }));
    let (selectors, tests): (Vec<_>, Vec<_>) = each
        .filter_map(|one| {
            let (selection, _) = one.kind.purge_of(vec![one.text.clone()], typed).resolve(sites).ok()?;
            Some((one, covering(selection)))
        })
        .unzip();
    let add = move |(count, is_matched): &mut (usize, [bool; MAX_HINTED]), _, meta: &Meta, _| {
        *count += 1;
        is_matched
            .iter_mut()
            .zip(&tests)
            .for_each(|(is_matched, covers)| *is_matched = *is_matched || covers(meta));
    };
    let (count, is_matched) = fold(store, order.selection.clone(), add).await?;
    Ok((
        count,
        selectors
            .into_iter()
            .zip(is_matched)
            .filter(|(_, is_matched)| !is_matched)
            .map(|(one, _)| one)
            .filter(|one| one.kind != Kind::Tag || !store.verdicts.has_tag(&one.text, typed.site.as_deref()))
            .collect(),
    ))
}

/// A sender who `is_confined` to a site must learn nothing of the others.
pub async fn hints(
    store: &Arc<Store>,
    typed: &Purge,
    unmatched: Vec<Typed>,
    sites: &Sites,
    is_confined: bool,
) -> Result<Vec<Hint>, ApiError> {
    let (everything, _) = Purge { all: true, site: typed.site.clone(), ..Purge::default() }.resolve(sites)?;
    let wanted = unmatched.clone();
    let compare = move |search: &mut Search, _, meta: &Meta, _| {
        wanted.iter().enumerate().for_each(|(index, one)| search.compare(index, one, meta));
    };
    let Search { nearest, .. } = fold(store, everything, compare).await?;
    let elsewhere = match typed.site.is_some() && !is_confined && sites.all.len() > 1 {
        true => other_sites(store, &unmatched, typed, sites).await?,
        false => Default::default(),
    };
    let hints = unmatched.iter().zip(nearest).zip(elsewhere).map(|((one, nearest), site)| match site {
        Some(site) => one.hint_at_site(&site, typed),
        None => one.hint(nearest.map(|(_, text)| text), typed),
    });
    Ok(hints.collect())
}

/// For each selector, a site other than the purge's on which it covers something.
async fn other_sites(
    store: &Arc<Store>,
    unmatched: &[Typed],
    typed: &Purge,
    sites: &Sites,
) -> Result<[Option<Arc<str>>; MAX_HINTED], ApiError> {
    let own = typed.site.as_ref().and_then(|name| sites.named(name.trim())).map(|site| site.name.clone());
    let test_for = |one: &Typed| {
        let (selection, _) =
            one.kind.purge_of(vec![one.text.clone()], &Purge::default()).resolve(sites).ok()?;
        Some(covering(selection))
    };
    let tests: Vec<_> = unmatched.iter().map(test_for).collect();
    let find = move |found: &mut [Option<Arc<str>>; MAX_HINTED], _, meta: &Meta, _| {
        if own.as_deref() == Some(&*meta.site) {
            return;
        }
        for (site, covers) in found.iter_mut().zip(&tests) {
            if site.is_none() && covers.as_ref().is_some_and(|covers| covers(meta)) {
                *site = Some(Arc::from(&*meta.site));
            }
        }
    };
    fold(store, Selection::everything(), find).await
}

impl Search {
    fn compare(&mut self, index: usize, typed: &Typed, meta: &Meta) {
        if self.compared >= MAX_COMPARED || typed.text.len() > MAX_TYPED {
            return;
        }
        let ours = typed.compared_part();
        let path = meta.head.target().split('?').next().unwrap_or_default();
        // A slip of the fingers changes one character, or two in a long word.
        let most = 1 + usize::from(ours.len() > 8);
        let mut consider = |theirs: &str| {
            self.compared += 1;
            let bound = self.nearest[index].as_ref().map_or(most + 1, |(distance, _)| *distance);
            if theirs.len().abs_diff(ours.len()) < bound
                && theirs != ours
                && let distance = strsim::osa_distance(&ours.to_lowercase(), &theirs.to_lowercase())
                && distance < bound
                // `post-2` is another post than `post-1`, and no slip.
                && digits(theirs).eq(digits(ours))
            {
                self.nearest[index] = Some((distance, theirs.to_owned()));
            }
        };
        match typed.kind {
            Kind::Tag => {
                tags::named(meta.head.tags()).filter_map(|tag| str::from_utf8(tag).ok()).for_each(consider)
            }
            Kind::Url => consider(path),
            Kind::Prefix => path
                .match_indices('/')
                .skip(1)
                .for_each(|(at, _)| consider(&path[..at + usize::from(ours.ends_with('/'))])),
            Kind::Host | Kind::Link => {}
        }
    }
}

impl Typed {
    /// A tag, or the path of a URL or prefix.
    fn compared_part(&self) -> &str {
        let after_scheme = self.text.split_once("://").map_or(&*self.text, |(_, rest)| rest);
        match self.kind {
            Kind::Tag | Kind::Host | Kind::Link => &self.text,
            Kind::Url | Kind::Prefix => {
                after_scheme.find('/').map_or("/", |at| after_scheme[at..].trim_end_matches('*'))
            }
        }
    }

    fn hint_at_site(&self, site: &str, purge: &Purge) -> Hint {
        let instead =
            Purge { site: Some(site.to_owned()), ..self.kind.purge_of(vec![self.text.clone()], purge) };
        let text = format!(
            "Nothing stored on this site matches the {} {:?}, but something on the site {site} does.",
            self.kind.name(),
            self.text
        );
        Hint { text, instead: Some(instead) }
    }

    fn hint(&self, nearest: Option<String>, purge: &Purge) -> Hint {
        let text = &self.text;
        let separators = if text.contains([',', ';']) { [',', ';'] } else { [' ', '\t'] };
        let parts: Vec<_> = text
            .split(separators)
            .map(|part| part.trim().to_owned())
            .filter(|part| !part.is_empty())
            .collect();
        let (advice, instead) = match (self.kind, nearest) {
            (kind, Some(nearest)) => {
                let start = text.rfind(self.compared_part()).map_or("", |at| &text[..at]);
                let meant = format!("{start}{nearest}");
                (format!(" Did you mean {meant:?}?"), Some((kind, vec![meant])))
            }
            (Kind::Tag, None) if text.starts_with('/') || text.contains("://") => {
                let kind = if text.ends_with('*') { Kind::Prefix } else { Kind::Url };
                (
                    format!(" It looks like a {0}, so purge it by {0}.", kind.name()),
                    Some((kind, vec![text.clone()])),
                )
            }
            (kind, None) if parts.len() > 1 => {
                (format!(" If it is a list, give each {} by itself.", kind.name()), Some((kind, parts)))
            }
            _ => (String::new(), None),
        };
        Hint {
            text: format!("Nothing stored here matches the {} {text:?}.{advice}", self.kind.name()),
            instead: instead.map(|(kind, texts)| kind.purge_of(texts, purge)),
        }
    }
}

impl Kind {
    fn name(self) -> &'static str {
        match self {
            Self::Tag => "tag",
            Self::Url => "URL",
            Self::Prefix => "prefix",
            Self::Host => "host",
            Self::Link => "link",
        }
    }

    /// With the site and softness of `like`.
    fn purge_of(self, texts: Vec<String>, like: &Purge) -> Purge {
        let mut purge = Purge { site: like.site.clone(), soft: like.soft, ..Purge::default() };
        *match self {
            Self::Tag => &mut purge.tags,
            Self::Url => &mut purge.urls,
            Self::Prefix => &mut purge.prefixes,
            Self::Host => &mut purge.hosts,
            Self::Link => &mut purge.links_to,
        } = texts;
        purge
    }
}

fn digits(text: &str) -> impl Iterator<Item = char> {
    text.chars().filter(char::is_ascii_digit)
}
