//! Cache directives. Where a field is malformed or contradicts itself, the stricter reading wins.

use http::{HeaderMap, HeaderName, header};
use sfv::{BareItem, Dictionary, ListEntry};

use super::fields;

pub static CDN_CACHE_CONTROL: HeaderName = HeaderName::from_static("cdn-cache-control");
pub static SURROGATE_CONTROL: HeaderName = HeaderName::from_static("surrogate-control");

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Directives {
    pub max_age: Option<u32>,
    pub s_maxage: Option<u32>,
    pub stale_while_revalidate: Option<u32>,
    pub stale_if_error: Option<u32>,
    pub public: bool,
    pub private: bool,
    pub no_store: bool,
    pub no_cache: bool,
    pub must_revalidate: bool,
    pub proxy_revalidate: bool,
    pub must_understand: bool,
    pub immutable: bool,
    pub no_transform: bool,
    pub only_if_cached: bool,
    /// In `Surrogate-Control`: its lifetime yields to `no-store` and `no-cache`, which a web server may add afterwards.
    pub unless_forbidden: bool,
    /// Fields that a qualified `no-cache` or `private` keeps from other visitors.
    pub withheld: Vec<HeaderName>,
}

/// The directives that bind us, from whichever fields a response uses to give them.
#[derive(Clone, Debug, Default)]
pub struct Binding {
    pub directives: Directives,
    /// Whether `CDN-Cache-Control` replaced `Cache-Control` and `Expires`.
    pub targeted: bool,
    pub surrogate_max_age: Option<u32>,
    /// Whether `Cache-Control` itself limits what may be kept, whatever the other fields allow us.
    pub restricts_clients: bool,
}

impl Directives {
    pub fn of(headers: &HeaderMap) -> Self {
        let mut directives = Self::default();
        fields::list(headers, header::CACHE_CONTROL).for_each(|member| directives.add_member(member));
        directives
    }

    fn add_member(&mut self, member: &[u8]) {
        let name_end = member.iter().position(|byte| !(byte.is_ascii_alphanumeric() || b"-_".contains(byte)));
        let (name, rest) = member.split_at(name_end.unwrap_or(member.len()));
        let value = rest.strip_prefix(b"=");
        let unquoted = value.and_then(|value| value.strip_prefix(b"\"")?.strip_suffix(b"\""));
        self.add(name, unquoted.or(value));
        // `public; private` is a common slip, and the half that forbids sharing must not be lost.
        if unquoted.is_none() {
            for word in rest.split(|byte| b"; \t".contains(byte)).skip(1) {
                self.private |= word.eq_ignore_ascii_case(b"private");
                self.no_store |= word.eq_ignore_ascii_case(b"no-store");
            }
        }
    }

    fn add(&mut self, name: &[u8], value: Option<&[u8]>) {
        // RFC 9111, 4.2.1: an invalid lifetime counts as none left.
        let shortest = |known: &mut Option<u32>| {
            let seconds = value.and_then(fields::delta_seconds).unwrap_or(0);
            *known = Some(known.map_or(seconds, |known| known.min(seconds)));
        };
        let mut lower = smallvec::SmallVec::<[u8; 32]>::from_slice(name);
        lower.make_ascii_lowercase();
        match &lower[..] {
            b"max-age" => shortest(&mut self.max_age),
            b"s-maxage" => shortest(&mut self.s_maxage),
            b"stale-while-revalidate" => shortest(&mut self.stale_while_revalidate),
            b"stale-if-error" => shortest(&mut self.stale_if_error),
            b"private" => self.private |= !self.withhold(value),
            b"no-cache" => self.no_cache |= !self.withhold(value),
            b"public" => self.public = true,
            b"no-store" => self.no_store = true,
            b"must-revalidate" => self.must_revalidate = true,
            b"proxy-revalidate" => self.proxy_revalidate = true,
            b"must-understand" => self.must_understand = true,
            b"immutable" => self.immutable = true,
            b"no-transform" => self.no_transform = true,
            b"unless-forbidden" => self.unless_forbidden = true,
            b"only-if-cached" => self.only_if_cached = true,
            _ => {}
        }
    }

    /// False if `names` is not a list of fields that a response can do without.
    fn withhold(&mut self, names: Option<&[u8]>) -> bool {
        let dispensable = |name: &HeaderName| {
            !matches!(
                *name,
                header::CACHE_CONTROL | header::CONTENT_ENCODING | header::CONTENT_TYPE | header::VARY
            )
        };
        let names = fields::members(names.unwrap_or_default());
        let names: Option<Vec<_>> =
            names.map(|name| HeaderName::from_bytes(name).ok().filter(dispensable)).collect();
        names.filter(|names| !names.is_empty()).map(|names| self.withheld.extend(names)).is_some()
    }

    /// RFC 9213, 2.1: an empty or invalid field is ignored.
    fn targeted(headers: &HeaderMap) -> Option<Self> {
        let text = fields::joined(headers, &CDN_CACHE_CONTROL, b", ")?;
        let dictionary: Dictionary =
            sfv::Parser::new(&text).parse().ok().filter(|d: &Dictionary| !d.is_empty())?;
        let mut directives = Self::default();
        for (name, entry) in &dictionary {
            let name = name.as_str();
            let takes_seconds =
                matches!(name, "max-age" | "s-maxage" | "stale-while-revalidate" | "stale-if-error");
            let value = match entry {
                ListEntry::Item(item) => Some(&item.bare_item),
                ListEntry::InnerList(_) => None,
            };
            let value = match value {
                Some(BareItem::Integer(seconds)) => Some(seconds.to_string()),
                _ if takes_seconds => return None,
                Some(BareItem::Boolean(false)) => continue,
                Some(BareItem::String(names)) => Some(names.as_str().to_owned()),
                _ => None,
            };
            directives.add(name.as_bytes(), value.as_deref().map(str::as_bytes));
        }
        Some(directives)
    }

    /// A directive may end in `;name`, the surrogate that it is meant for.
    fn surrogate(headers: &HeaderMap) -> Self {
        let mut general = Self::default();
        let mut ours = None::<Self>;
        for member in fields::list(headers, &SURROGATE_CONTROL) {
            let (directives, directive) = match fields::split_once(member, b';') {
                None => (&mut general, member),
                Some((directive, target)) if target.trim_ascii().eq_ignore_ascii_case(b"selvedge") => {
                    (ours.get_or_insert_default(), directive)
                }
                Some(_) => continue,
            };
            // In `max-age=60+600` the second number is how long a stale copy may still be used.
            let (directive, extension) = fields::split_once(directive, b'+').unwrap_or((directive, b""));
            directives.add_member(directive.trim_ascii());
            directives.stale_if_error = directives.stale_if_error.or(fields::delta_seconds(extension));
        }
        ours.unwrap_or(general)
    }
}

impl Binding {
    pub fn of(headers: &HeaderMap) -> Self {
        let general = Directives::of(headers);
        let targeted = Directives::targeted(headers);
        // It addresses every intermediary, not caches, so the targeted field does not lift it.
        let no_transform = general.no_transform;
        let restricts_clients =
            general.private || general.no_store || general.no_cache || !general.withheld.is_empty();
        let mut binding = Self {
            restricts_clients,
            targeted: targeted.is_some(),
            directives: targeted.unwrap_or(general),
            ..Self::default()
        };
        let directives = &mut binding.directives;
        let surrogate = Directives::surrogate(headers);
        binding.surrogate_max_age = surrogate.s_maxage.or(surrogate.max_age);
        if binding.surrogate_max_age.is_some() && !surrogate.unless_forbidden {
            // These were meant for browsers. `private` still holds.
            (directives.no_store, directives.no_cache) = (false, false);
        }
        directives.must_understand &= !surrogate.no_store;
        directives.no_store |= surrogate.no_store;
        directives.no_cache |= surrogate.no_cache;
        directives.private |= surrogate.private;
        directives.must_revalidate |= surrogate.must_revalidate;
        directives.no_transform |= no_transform;
        directives.stale_while_revalidate =
            surrogate.stale_while_revalidate.or(directives.stale_while_revalidate);
        directives.stale_if_error = surrogate.stale_if_error.or(directives.stale_if_error);
        binding
    }
}
