//! A POST or a QUERY that only reads. It goes through the cache as a GET does, and its content is in its key.

use std::sync::Arc;

use http::{HeaderMap, Method, header};

use crate::policy::headers::{conditional, fields};
use crate::policy::{Content, KeyBuilder, Request};

pub const MAX_CONTENT: usize = 64 << 10;

/// Whether anything but its content says what the request does.
pub fn is_plain(method: &Method, headers: &HeaderMap) -> bool {
    // RFC 9110, 13: on a POST these ask for 412, which only the origin may judge.
    let has_conditions = [header::IF_NONE_MATCH, header::IF_MODIFIED_SINCE, header::RANGE]
        .iter()
        .any(|name| headers.contains_key(name))
        || conditional::names_own_etag(headers, header::IF_MATCH);
    !(headers.keys().any(fields::is_method_override) || (method == Method::POST && has_conditions))
}

impl Request {
    /// Call it on the GET that has the same URL and headers. The bytes are keyed as they are, since two spellings may mean two things.
    pub fn with_content(mut self, content: Content) -> Self {
        let mut key = KeyBuilder::default();
        key.part(self.key.0).part(content.method.as_str()).part(&content.bytes);
        // GraphQL servers choose a format by `Accept`, and do not say so in `Vary`.
        for name in [header::CONTENT_TYPE, header::CONTENT_ENCODING, header::CONTENT_LANGUAGE, header::ACCEPT]
        {
            key.parts(self.headers.get_all(name));
        }
        (self.key, self.content) = (key.finish(), Some(Arc::new(content)));
        self
    }

    /// Whether the origin may be asked for a 304 or a range.
    pub fn takes_conditions(&self) -> bool {
        self.content.as_ref().is_none_or(|content| content.method != Method::POST)
    }
}
