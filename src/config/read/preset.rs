//! `preset`: the keys and rules that an application needs. They are written into the site's table before
//! it is read, so that what `check --print` shows is what is in force.

use toml::Spanned;
use toml::de::{DeArray, DeTable, DeValue};

use super::table::{Parsed, Result, Table, items};
use super::values;

/// Each holds a site's keys, its rules as `[[rule]]`, and in `[with_root]` the keys for a site that has a `root`.
const PRESETS: &[(&str, &str)] = &[
    ("wordpress", include_str!("presets/wordpress.toml")),
    ("nextjs", include_str!("presets/nextjs.toml")),
    ("ghost", include_str!("presets/ghost.toml")),
    ("drupal", include_str!("presets/drupal.toml")),
    ("mediawiki", include_str!("presets/mediawiki.toml")),
    ("wagtail", include_str!("presets/wagtail.toml")),
    ("strapi", include_str!("presets/strapi.toml")),
    ("magento", include_str!("presets/magento.toml")),
    ("shopware", include_str!("presets/shopware.toml")),
];

/// Lists that join the preset's. Replacing them would cache what is personal, or lose purges.
const JOINED: [&str; 10] = [
    "deny_files",
    "deny_scripts",
    "bypass_cookies",
    "bypass_headers",
    "bypass_query",
    "key_headers",
    "key_cookies",
    "assume_vary",
    "tags",
    "variant",
];

/// The keys that say which requests a rule is for.
const SCOPE_KEYS: [&str; 4] = ["path", "path_regex", "when", "unless"];
const GUARD_KEYS: [&str; 9] = [
    "allow",
    "deny",
    "basic_auth",
    "forward_auth",
    "satisfy",
    "mark_private",
    "rate_limit",
    "rate_burst",
    "request_body",
];

/// A preset cannot know what a site's own programs send, so this comes with each lifetime that it gives.
pub const ONLY_FOR_USUAL: &str = "ttl_only_for_usual_requests";
/// This comes with a preset's `browser_ttl`, which is meant for pages.
pub const SKIPS_ASSETS: &str = "browser_ttl_skips_assets";
/// This comes with every preset, so that it finds the copies on a disk from when presets stripped every cookie.
pub const AS_IF_STRIPPED: &str = "keys_as_if_stripped";

/// This comes with a preset's `strip_query`. That list is part of every key, so it cannot grow without losing the copies
/// on a disk.
pub const STRIP_CLICK_IDS: &str = "strip_click_ids";

/// A site's entries with those of its preset, if it has one.
pub fn expand<'a>(site: &mut Table<'a>) -> Result<Option<DeTable<'a>>> {
    let preset = site.get("preset", named)?;
    Ok(site.entries().zip(preset).map(|(own, preset)| apply(own, preset)))
}

pub fn names() -> impl Iterator<Item = &'static str> {
    PRESETS.iter().map(|(name, _)| *name)
}

fn named(name: &str) -> Parsed<DeTable<'static>> {
    let text = values::choice(name, PRESETS)?;
    DeTable::parse(text).map(Spanned::into_inner).map_err(|error| error.to_string())
}

/// The site's own keys win, and its own rules come first.
fn apply<'a>(site: &DeTable<'a>, mut preset: DeTable<'a>) -> DeTable<'a> {
    let mut site = site.clone();
    site.remove("preset");
    let mut own_rules = take_list(&mut site, "rule");
    let mut preset_rules = without_lines(take_list(&mut preset, "rule"));
    join_on_response(&mut site, &mut preset);
    add_keys_for_root(&site, &own_rules, &mut preset);
    if site.get("bypass").is_some() {
        // A rule that lifts the preset's bypass would lift the site's own too.
        preset_rules.retain(|rule| {
            rule.get_ref().get("bypass").is_none_or(|value| value.get_ref().as_bool() != Some(false))
        });
    }
    // A preset's rule for `*` describes its pages. Only one rule applies to a path, so the site's own
    // rules must be given those settings too.
    let not_pages = rules_for_other_than_pages(&preset_rules);
    if let Some(DeValue::Table(pages)) = preset_rules.last_mut().map(Spanned::get_mut)
        && pages.get("path").and_then(|path| path.get_ref().as_str()) == Some("*")
        && !pages.contains_key("when")
        && !pages.contains_key("unless")
    {
        for (key, value) in &site {
            let name: &str = key.get_ref();
            // A rule's tags are joined with the site's when it is read.
            if name == "tags" && !is_empty_list(value) {
                continue;
            }
            if let Some(theirs) = pages.remove(name).filter(|_| JOINED.contains(&name)) {
                pages.insert(key.clone(), joined(theirs, value));
            }
        }
        own_rules =
            own_rules.into_iter().flat_map(|rule| with_settings_of(pages, rule, &not_pages)).collect();
    }
    for rule in &mut preset_rules {
        if let DeValue::Table(rule) = rule.get_mut()
            && rule.contains_key("ttl")
        {
            limit_to_usual_requests(rule, site.get(ONLY_FOR_USUAL));
        }
    }
    if !site.contains_key("strip_cookies") {
        turn_on(&mut preset, AS_IF_STRIPPED);
    }
    if preset.contains_key("strip_query") && !site.contains_key("strip_query") {
        turn_on(&mut preset, STRIP_CLICK_IDS);
    }
    fill(&mut site, preset.iter());
    own_rules.append(&mut preset_rules);
    if !own_rules.is_empty() {
        let rules = DeValue::Array(DeArray::from_iter(own_rules));
        site.insert(Spanned::new(0..0, "rule".into()), Spanned::new(0..0, rules));
    }
    site
}

type Value<'a> = Spanned<DeValue<'a>>;

/// They would be refused on a site that has no root.
fn add_keys_for_root<'a>(site: &DeTable<'a>, own_rules: &[Value<'a>], preset: &mut DeTable<'a>) {
    let Some(DeValue::Table(mut keys)) = preset.remove("with_root").map(Spanned::into_inner) else { return };
    if !site.contains_key("php_fpm") {
        keys.remove("try_files");
    }
    if site.contains_key("root") || own_rules.iter().any(|rule| rule.get_ref().get("root").is_some()) {
        fill(preset, keys.iter());
    }
}

/// The preset's rules that store copies of something other than pages, such as files.
fn rules_for_other_than_pages<'a>(rules: &[Value<'a>]) -> Vec<DeTable<'a>> {
    let has_own_paths =
        |rule: &DeTable<'_>| rule.get("path").is_some_and(|path| path.get_ref().as_str() != Some("*"));
    let tables = rules.iter().filter_map(|rule| rule.get_ref().as_table());
    tables
        .filter(|rule| has_own_paths(rule) && may_store(rule) && !rule.contains_key("when"))
        .cloned()
        .collect()
}

fn paths_of<'r, 'a>(rule: &'r DeTable<'a>) -> &'r [Value<'a>] {
    rule.get("path").map(items).unwrap_or_default()
}

fn may_store(rule: &DeTable<'_>) -> bool {
    let bypasses = rule.get("bypass").is_some_and(|value| value.get_ref().as_bool() != Some(false));
    !bypasses && !rule.contains_key("respond") && !rule.contains_key("redirect")
}

/// One of the site's own rules, with what the preset gives pages.
///
/// A preset that shares the answers to sessions trusts only the application's pages, and not the files beside them. So
/// a rule that may match both becomes two: one for pages, and after it one for the rest.
fn with_settings_of<'a>(pages: &DeTable<'a>, rule: Value<'a>, not_pages: &[DeTable<'a>]) -> Vec<Value<'a>> {
    let Some(written) = rule.get_ref().as_table().filter(|written| !is_only_guard(written)) else {
        return vec![rule];
    };
    let mut for_pages = written.clone();
    fill(&mut for_pages, pages.iter().filter(|(key, _)| key.get_ref() != "path"));
    let overlapped: Vec<_> =
        not_pages.iter().filter(|other| may_match_any(written, paths_of(other))).collect();
    let would_share_files = pages.contains_key("share_personal")
        && !written.contains_key("share_personal")
        && may_store(written)
        && !overlapped.is_empty();
    if !would_share_files {
        return vec![Spanned::new(rule.span(), DeValue::Table(for_pages))];
    }
    // The guards of the second hold for both.
    for key in GUARD_KEYS {
        for_pages.remove(key);
    }
    let unplaced = |value| Spanned::new(0..0, value);
    let paths = unplaced(DeValue::Array(overlapped.iter().copied().flat_map(paths_of).cloned().collect()));
    let exception = DeTable::from_iter([(Spanned::new(0..0, "path".into()), paths)]);
    let mut unless = take_list(&mut for_pages, "unless");
    unless.push(unplaced(DeValue::Table(exception)));
    for_pages
        .insert(Spanned::new(0..0, "unless".into()), unplaced(DeValue::Array(unless.into_iter().collect())));
    let mut for_the_rest = written.clone();
    for other in overlapped {
        fill(&mut for_the_rest, other.iter().filter(|(key, _)| key.get_ref() == "key_headers"));
    }
    [for_pages, for_the_rest].map(|half| Spanned::new(rule.span(), DeValue::Table(half))).into()
}

/// It goes by what each pattern has before its first `*`, and says yes when in doubt.
fn may_match_any(rule: &DeTable<'_>, patterns: &[Value<'_>]) -> bool {
    let start = |pattern: &Value<'_>| {
        let text = pattern.get_ref().as_str().unwrap_or_default();
        text.split('*').next().unwrap_or_default().to_owned()
    };
    let Some(own) = rule.get("path") else { return true };
    items(own)
        .iter()
        .map(start)
        .any(|own| patterns.iter().map(start).any(|other| own.starts_with(&other) || other.starts_with(&own)))
}

fn take_list<'a>(table: &mut DeTable<'a>, key: &str) -> Vec<Value<'a>> {
    table.remove(key).map(|list| items(&list).to_vec()).unwrap_or_default()
}

/// A preset's tables have no line in the user's file.
fn without_lines(tables: Vec<Value<'_>>) -> Vec<Value<'_>> {
    tables.into_iter().map(|table| Spanned::new(0..0, table.into_inner())).collect()
}

/// The first entry that matches applies. So the preset's that keep a response from the store stay ahead of the site's own.
fn join_on_response<'a>(site: &mut DeTable<'a>, preset: &mut DeTable<'a>) {
    let never_stores = |entry: &Value<'_>| {
        entry.get_ref().get("store").and_then(|store| store.get_ref().as_bool()) == Some(false)
    };
    let (first, last): (Vec<_>, Vec<_>) =
        without_lines(take_list(preset, "on_response")).into_iter().partition(never_stores);
    if !first.is_empty() || !last.is_empty() {
        let all =
            DeValue::Array([first, take_list(site, "on_response"), last].into_iter().flatten().collect());
        site.insert(Spanned::new(0..0, "on_response".into()), Spanned::new(0..0, all));
    }
}

fn fill<'a: 't, 't>(
    table: &mut DeTable<'a>,
    defaults: impl Iterator<Item = (&'t Spanned<toml::de::DeString<'a>>, &'t Value<'a>)>,
) {
    for (key, default) in defaults {
        let name: &str = key.get_ref();
        match table.get_mut(name) {
            Some(own) if JOINED.contains(&name) => *own = joined(default.clone(), own),
            Some(_) => {}
            None => {
                if matches!(name, "ttl" | "default_ttl") && !table.contains_key("ttl") {
                    limit_to_usual_requests(table, None);
                }
                if name == "browser_ttl" && !table.contains_key(SKIPS_ASSETS) {
                    turn_on(table, SKIPS_ASSETS);
                }
                table.insert(key.clone(), default.clone());
            }
        }
    }
}

fn turn_on(table: &mut DeTable<'_>, key: &'static str) {
    table.insert(Spanned::new(0..0, key.into()), Spanned::new(0..0, DeValue::Boolean(true)));
}

/// `sites_own` is what the site has written for that key.
fn limit_to_usual_requests<'a>(table: &mut DeTable<'a>, sites_own: Option<&Value<'a>>) {
    if !table.contains_key(ONLY_FOR_USUAL) {
        let value = sites_own.cloned().unwrap_or(Spanned::new(0..0, DeValue::Boolean(true)));
        table.insert(Spanned::new(0..0, ONLY_FOR_USUAL.into()), value);
    }
}

/// An empty list of one's own lifts the preset's.
fn joined<'a>(preset: Value<'a>, own: &Value<'a>) -> Value<'a> {
    if is_empty_list(own) {
        return own.clone();
    }
    let is_own = |item: &Value<'_>| {
        item.get_ref()
            .as_str()
            .is_some_and(|text| items(own).iter().any(|own| own.get_ref().as_str() == Some(text)))
    };
    let all = items(&preset).iter().filter(|item| !is_own(item)).chain(items(own));
    Spanned::new(own.span(), DeValue::Array(all.cloned().collect()))
}

fn is_empty_list(value: &Value<'_>) -> bool {
    items(value).is_empty()
}

/// Whether a rule holds a guard and nothing else. It then leaves its paths to the rules after it.
pub fn is_only_guard(rule: &DeTable<'_>) -> bool {
    let is_among = |keys: &[&str], key: &Spanned<toml::de::DeString<'_>>| keys.contains(&&**key.get_ref());
    rule.keys().any(|key| is_among(&GUARD_KEYS, key))
        && rule.keys().all(|key| is_among(&GUARD_KEYS, key) || is_among(&SCOPE_KEYS, key))
}
