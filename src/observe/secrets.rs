//! Hides the values of query parameters that look like secrets, wherever a URL is shown.

use bytes::BytesMut;

pub fn without_secrets(url: &[u8]) -> String {
    let mut out = BytesMut::new();
    push_url(&mut out, url, BytesMut::extend_from_slice);
    String::from_utf8_lossy(&out).into_owned()
}

pub fn push_url(out: &mut BytesMut, url: &[u8], push: impl Fn(&mut BytesMut, &[u8])) {
    let Some(mark) = memchr::memchr(b'?', url) else { return push(out, url) };
    push(out, &url[..=mark]);
    for parameter in url[mark + 1..].split_inclusive(|&byte| byte == b'&') {
        match memchr::memchr(b'=', parameter).filter(|&equals| looks_secret(&parameter[..equals])) {
            Some(equals) => {
                push(out, &parameter[..=equals]);
                push(out, if parameter.ends_with(b"&") { b"***&" } else { b"***" });
            }
            None => push(out, parameter),
        }
    }
}

fn looks_secret(name: &[u8]) -> bool {
    const ENDINGS: [&str; 10] =
        ["token", "secret", "password", "passwd", "key", "signature", "sig", "auth", "credential", "jwt"];
    let ends_with = |ending: &str| {
        name.len()
            .checked_sub(ending.len())
            .is_some_and(|start| name[start..].eq_ignore_ascii_case(ending.as_bytes()))
    };
    ENDINGS.into_iter().any(ends_with) || name == b"code"
}
