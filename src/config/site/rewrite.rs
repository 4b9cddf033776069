//! `rewrite`: the path that the origin is asked for.

use http::uri::PathAndQuery;

use crate::config::read::table::{Parsed, Result, Table};
use crate::config::read::values::{self, Glob};

#[derive(Clone, Debug)]
pub struct Rewrite {
    /// What stands before the `*` in each path of the table that sets it. A site's `*` is the whole path, so the
    /// rules that inherit it do not change its meaning.
    pub prefixes: Vec<String>,
    pub to: String,
}

impl Rewrite {
    pub fn read(table: &mut Table<'_>, paths: &[Glob]) -> Result<Option<Self>> {
        let Some(to) = table.get("rewrite", path)? else { return Ok(None) };
        let Some((before, _)) = to.split_once('*') else { return Ok(Some(Self { prefixes: vec![], to })) };
        let prefix = |path: &Glob| match path.to_string().split_once('*')? {
            ("", "") => Some("/".into()),
            // Otherwise /appadmin would reach the origin as /app/admin does, and pass that path's guard.
            (prefix, "") if prefix.ends_with('/') || !before.ends_with('/') => Some(prefix.to_owned()),
            _ => None,
        };
        let prefixes =
            if paths.is_empty() { Some(vec!["/".into()]) } else { paths.iter().map(prefix).collect() };
        let advice = r#"its * needs a `path` that ends in /* and has no other *, such as "/old/*""#;
        Ok(Some(Self { prefixes: prefixes.ok_or_else(|| table.error("rewrite", advice))?, to }))
    }
}

fn path(text: &str) -> Parsed<String> {
    let path = values::as_browsers_send(text);
    let is_path = path.starts_with('/')
        && !path.contains(['?', '#'])
        && !path.contains("//")
        && !path.contains("$1")
        && path.parse::<PathAndQuery>().is_ok();
    if !is_path || path.matches('*').count() > 1 || path.split('/').any(|name| matches!(name, "." | "..")) {
        return Err(format!(
            r#"{text:?} is not a path such as "/bucket/*", with no host, query, $1, `..` or second *"#
        ));
    }
    Ok(path.into())
}

pub fn index(text: &str) -> Parsed<Option<String>> {
    let name = values::as_browsers_send(text);
    if name.contains(['/', '?', '#', '*'])
        || text.contains(' ')
        || matches!(text, "true" | "false" | "." | "..")
        || format!("/{name}").parse::<PathAndQuery>().is_err()
    {
        return Err(format!(r#"{text:?} is not the name of one file, such as "index.html""#));
    }
    Ok((!name.is_empty()).then(|| name.into()))
}
