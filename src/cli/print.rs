//! `selvedge check --print`: a configuration as TOML again, without its secrets.

use toml::{Table, Value};

use crate::config::matching::is_named_like_secret;
use crate::observe::without_secrets;

const HIDDEN: &str = "***";

pub fn hide_secrets(table: &mut Table) {
    table.iter_mut().for_each(|(key, value)| hide(key, value, false));
}

fn hide(key: &str, value: &mut Value, in_secret: bool) {
    // Headers for an origin are where its credentials go.
    let is_secret = in_secret
        || ["token", "secret", "password", "access_key", "secret_key", "hmac"]
            .iter()
            .any(|ending| key.ends_with(ending))
        || matches!(key, "request_headers" | "headers");
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| hide(key, item, in_secret)),
        // Where a value comes from is no secret.
        Value::Table(table) if is_reference(table) && !matches!(key, "set" | "headers") => {}
        // Every visitor is sent the headers of `respond`.
        Value::Table(_) if key == "respond" => {}
        // A condition may ask for a secret, such as the token by which a CDN in front is known.
        Value::Table(names) if matches!(key, "header" | "cookie" | "query") => {
            names.iter_mut().for_each(|(name, value)| {
                hide("wanted", value, is_named_like_secret(name) && !value.is_bool())
            });
        }
        // These hold no secret, though they have keys that elsewhere do.
        Value::Table(_) if key == "cors" => {}
        Value::Table(table) if key == "forward_auth" => {
            if let Some(Value::String(url)) = table.get_mut("url") {
                *url = without_secrets(url.as_bytes());
            }
        }
        // An origin's `url` has neither a login nor a path, unless it is a socket's.
        Value::Table(_) if matches!(key, "origins" | "backup_origins") => {}
        Value::Table(table) => {
            let shows = |name: &str| key == "request_headers" && name == "remove";
            table.iter_mut().for_each(|(name, value)| hide(name, value, is_secret && !shows(name)));
        }
        // These ask only for a kind of credential.
        Value::String(pattern) if key == "wanted" && matches!(&**pattern, "Bearer *" | "Basic *") => {}
        _ if is_secret => *value = HIDDEN.into(),
        Value::String(url) if key == "nats" => {
            if let Some((login, server)) = url.rsplit_once('@') {
                let scheme = login.find("://").map_or("", |end| &login[..end + 3]);
                *url = format!("{scheme}{HIDDEN}@{server}");
            }
        }
        // The path of a deploy hook is its secret.
        Value::String(url) if key == "url" => {
            let host = url.find("://").map_or(0, |scheme| scheme + 3);
            if let Some(path) = url[host..].find(['/', '?']) {
                url.replace_range(host + path.., &format!("/{HIDDEN}"));
            }
        }
        Value::String(url) if matches!(key, "health_check" | "ask" | "otlp") => {
            *url = without_secrets(url.as_bytes())
        }
        _ => {}
    }
}

fn is_reference(table: &Table) -> bool {
    table.len() == 1 && (table.contains_key("env") || table.contains_key("file"))
}
