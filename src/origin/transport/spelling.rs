//! The letter case of a request's header names. hyper writes them in lower case, and some origins know only
//! `SOAPAction`. hyper's own option for this would cost every hit several allocations, so the names are
//! respelled as a request is written to the origin.

use std::sync::Arc;

/// Header names as the client sent them, each followed by a colon.
#[derive(Clone)]
pub struct Spelling(Arc<[u8]>);

impl Spelling {
    pub fn of<'a>(lines: impl Iterator<Item = &'a [u8]>) -> Self {
        let mut names = Vec::with_capacity(256);
        for line in lines.skip(1) {
            names.extend_from_slice(&line[..memchr::memchr(b':', line).map_or(0, |colon| colon + 1)]);
        }
        Self(names.into())
    }

    /// The head at the start of `request`, with the client's names in place of hyper's. Its length is the same.
    pub fn apply(&self, request: &[u8]) -> Vec<u8> {
        let mut head = request[..memchr::memmem::find(request, b"\r\n\r\n").unwrap_or(0)].to_vec();
        let names: Vec<_> = self.0.split_inclusive(|&byte| byte == b':').collect();
        for start in memchr::memchr_iter(b'\n', &request[..head.len()]).map(|line_break| line_break + 1) {
            let starts_line = |name: &&&[u8]| {
                request.get(start..start + name.len()).is_some_and(|text| text.eq_ignore_ascii_case(name))
            };
            if let Some(name) = names.iter().find(starts_line) {
                head[start..start + name.len()].copy_from_slice(name);
            }
        }
        head
    }
}
