//! Which names may have a certificate by ACME.

use crate::config::Sites;

/// A file's name has at most 255 bytes, and a certificate is first written as `<name>.pem.new`.
const MAX_LENGTH: usize = 247;

/// Why a name has a certificate.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Source {
    /// It is in a site's `hosts`.
    Listed,
    /// A client gave it, and `ask` approved it.
    OnDemand,
}

/// The one wildcard that a client accepts for `name`.
pub fn wildcard_for(name: &str) -> Option<String> {
    name.split_once('.').map(|(_, parent)| ["*.", parent].concat())
}

/// Whether `ask` decides about `name`: a site would serve it, but does not list it.
pub fn is_for_on_demand(name: &str, sites: &Sites) -> bool {
    is_public_name(name)
        && sites.for_host(name).is_some_and(|site| !site.hosts.iter().any(|host| host == name))
}

/// A name that an authority could certify. It is also safe as a file's name, in a URL and in the log.
fn is_public_name(name: &str) -> bool {
    let is_label = |label: &str| {
        (1..=63).contains(&label.len())
            && label.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
            && !label.starts_with('-')
            && !label.ends_with('-')
    };
    let has_top_level =
        name.rsplit_once('.').is_some_and(|(_, last)| !last.bytes().all(|byte| byte.is_ascii_digit()));
    name.len() <= MAX_LENGTH && has_top_level && name.split('.').all(is_label)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_host_names_are_public_names() {
        let longest = [&"a".repeat(61)[..]; 4].join(".");
        for name in ["a.test", "xn--bcher-kva.example", "1.2.3.4.example", &longest] {
            assert!(is_public_name(name), "{name}");
        }
        let paths = ["", ".", "..", "../a.test", "a/b.test", ".a.test", "a..test", "a.test.", "a\0.test"];
        let others =
            ["localhost", "10.0.0.1", "*.a.test", "_wildcard.a.test", "-a.test", "a-.test", "A.test"];
        let long = [format!("a{longest}"), format!("{}.test", "a".repeat(64))];
        for name in paths.into_iter().chain(others).chain(long.iter().map(String::as_str)) {
            assert!(!is_public_name(name), "{name:?}");
        }
    }
}
