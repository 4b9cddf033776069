//! `GET /objects`, and the scan behind it. There is no index.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use http::Uri;
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use super::error::ApiError;
use super::state::{Reply, Shared};
use crate::clock::Time;
use crate::config::values;
use crate::observe::without_secrets;
use crate::policy::Key;
use crate::policy::headers::tags;
use crate::purge::{Ledger, Purge, PurgeState, Selection};
use crate::store::{Meta, Store};

const MAX_PAGE: usize = 1000;
const MAX_TAGS_SHOWN: usize = 200;

pub async fn list(State(admin): Shared, uri: Uri) -> Reply {
    let mut purge = Purge::default();
    let mut limit = 100;
    let mut after = String::new();
    for (name, value) in form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes()) {
        match &*name {
            "limit" => {
                limit = values::count_in(&value, 1, MAX_PAGE)
                    .map_err(|error| ApiError::bad_request(format!("`limit`: {error}")))?
            }
            "after" => after = value.into_owned(),
            "tag" | "url" | "prefix" | "host" | "links_to" | "site" if value.trim().is_empty() => {}
            "tag" | "url" | "prefix" | "host" | "links_to" | "site" => {
                super::parameters::set_field(&mut purge, &name, &value).map_err(ApiError::bad_request)?
            }
            _ => {
                return Err(ApiError::bad_request(format!(
                    "unknown parameter {name:?}; use tag, url, prefix, host, links_to, site, limit or after"
                )));
            }
        }
    }
    purge.all = purge.is_empty();
    let (selection, now) = (purge.resolve(&admin.snapshot.load().config.sites)?.0, admin.clock.now());
    let add = move |(total, page): &mut (usize, BTreeMap<String, Value>), key, meta: &Meta, length| {
        *total += 1;
        let place = format!("{key}{:016x}", meta.order);
        // One more than is shown, to know whether there is a next page.
        if place > after
            && (page.len() <= limit || page.last_key_value().is_some_and(|(last, _)| place < *last))
        {
            page.insert(place, describe(key, meta, length, now));
            (page.len() > limit + 1).then(|| page.pop_last());
        }
    };
    let (total, mut page) = fold(&admin.store, selection, add).await?;
    let next = (page.len() > limit).then(|| page.pop_last()).and_then(|_| page.keys().last().cloned());
    Ok(Json(json!({ "total": total, "objects": page.into_values().collect::<Vec<_>>(), "next": next })))
}

pub fn describe(key: Key, meta: &Meta, length: u64, now: Time) -> Value {
    let variant = meta.variant.as_deref();
    let varies_by = variant.into_iter().flat_map(|variant| {
        let named = variant.names.iter().map(|name| name.as_str());
        named
            .chain(variant.language.as_ref().map(|_| "accept-language"))
            .chain(variant.negotiated.map(|_| "accept-encoding"))
    });
    json!({
        "key": key,
        "site": &*meta.site,
        "url": without_secrets(format!("{}{}", meta.head.host(), meta.head.target()).as_bytes()),
        "status": meta.status.as_u16(),
        "bytes": length,
        "age": meta.terms.age(now),
        "ttl": meta.freshness_as_stored().ttl(now),
        "vary": varies_by.collect::<Vec<_>>(),
        "tags": tag_names(tags::named(meta.head.tags())),
    })
}

pub fn tag_names<'a>(found: impl Iterator<Item = &'a [u8]>) -> Vec<String> {
    let names: BTreeSet<_> = found.collect();
    names.into_iter().take(MAX_TAGS_SHOWN).map(|name| String::from_utf8_lossy(name).into_owned()).collect()
}

/// Tells whether a selection covers an object, by the ledger's own rules.
pub fn covering(selection: Selection) -> impl Fn(&Meta) -> bool + Send {
    let trial = Ledger::new(usize::MAX);
    trial.apply(&Selection { soft: false, ..selection }, Time::default());
    move |meta| trial.check(&PurgeState::new(0), || meta.subject()).is_err()
}

/// Goes through the live objects that a selection covers. Scans take turns.
pub async fn fold<T: Default + Send + 'static>(
    store: &Arc<Store>,
    selection: Selection,
    add: impl Fn(&mut T, Key, &Meta, u64) + Send + 'static,
) -> Result<T, ApiError> {
    static TURN: Semaphore = Semaphore::const_new(1);
    let store = store.clone();
    let turn = TURN.acquire().await;
    let scan = move || {
        let is_covered = covering(selection);
        let mut result = T::default();
        let _turn = turn;
        store.each_alive(|key, meta, length| {
            if is_covered(meta) {
                add(&mut result, key, meta, length);
            }
        });
        result
    };
    Ok(tokio::task::spawn_blocking(scan).await?)
}
