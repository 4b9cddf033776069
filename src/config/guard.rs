//! `allow`, `deny` and `basic_auth`: who may ask for a site or for a rule's paths.

use std::sync::Arc;

use ipnet::IpNet;
use percent_encoding::percent_decode;

use super::passwords::Passwords;
use super::table::{Result, Table};
use super::values::{self, Glob};

/// No chain of servers decodes a path more often than this.
const MAX_DECODINGS: usize = 4;

#[derive(Debug)]
pub struct Guard {
    /// When empty, every address is allowed.
    pub allow: Vec<IpNet>,
    pub deny: Vec<IpNet>,
    pub passwords: Option<Passwords>,
    /// The rule's patterns, folded. Empty for a whole site.
    pub paths: Vec<Glob>,
}

impl Guard {
    pub(super) fn read(table: &mut Table<'_>, paths: &[Glob]) -> Result<Option<Arc<Self>>> {
        let allow = table.list("allow", values::network)?;
        if allow.as_ref().is_some_and(Vec::is_empty) {
            let advice = r#"is empty; leave it out to allow everyone, or write deny = ["0.0.0.0/0", "::/0"] to allow nobody"#;
            return Err(table.error("allow", advice));
        }
        let (allow, deny) =
            (allow.unwrap_or_default(), table.list("deny", values::network)?.unwrap_or_default());
        // In nginx, a list of allowed addresses ends with `deny all`.
        let is_denied = |allowed: &&IpNet| {
            deny.iter().any(|denied| denied.prefix_len() == 0 && denied.contains(*allowed))
        };
        if let Some(allowed) = allow.iter().find(is_denied) {
            let advice = "`deny` wins, and `allow` alone already refuses everyone else";
            return Err(table.error("deny", format_args!("covers all of {allowed} in `allow`; {advice}")));
        }
        let (path, is_given) = (table.path_parser(), table.is_reference("basic_auth"));
        let passwords = table.get("basic_auth", |text| {
            // A variable may hold either a file's path or its lines.
            if is_given && text.contains(':') {
                Passwords::parse(text)
            } else {
                Passwords::read(&path(text)?)
            }
        })?;
        let paths =
            paths.iter().map(|path| Glob::new(&folded(&path.to_string()).unwrap_or("*".into()))).collect();
        let is_set = !allow.is_empty() || !deny.is_empty() || passwords.is_some();
        Ok(is_set.then(|| Arc::new(Self { allow, deny, passwords, paths })))
    }
}

/// A path with its escapes decoded, in one letter case, and without the tabs and line breaks that URL parsers
/// drop. `None` if it is escaped too many times over.
pub fn folded(path: &str) -> Option<String> {
    let mut bytes = path.as_bytes().to_vec();
    for _ in 0..=MAX_DECODINGS {
        let decoded: Vec<_> = percent_decode(&bytes).filter(|byte| !b"\t\r\n".contains(byte)).collect();
        if decoded == bytes {
            let text = String::from_utf8_lossy(&bytes);
            return Some(text.chars().flat_map(char::to_uppercase).flat_map(char::to_lowercase).collect());
        }
        bytes = decoded;
    }
    None
}
