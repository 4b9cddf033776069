//! Splits a template into its text and its includes. There are no variables, so text cannot read a visitor's cookies.

use bytes::Bytes;
use memchr::{memchr, memmem};

/// In a page with all that it includes.
pub const MAX_INCLUDES: usize = 256;
const MAX_SOURCE: usize = 16 << 10;

pub struct Template {
    /// Everything but the markup.
    pub text: Bytes,
    /// In order. Past the limit, only one more is kept.
    pub includes: Vec<Include>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Include {
    /// Where in the text it goes.
    pub at: usize,
    /// `src`, and then any `alt`.
    pub sources: Vec<String>,
    /// `onerror="continue"`.
    pub is_optional: bool,
}

#[derive(Default)]
struct Parser {
    text: Vec<u8>,
    includes: Vec<Include>,
}

impl Template {
    /// `None` if it has no markup. `hold` takes the text.
    pub fn parse(body: &[u8], hold: impl FnOnce(Vec<u8>) -> Bytes) -> Option<Self> {
        memmem::find(body, b"<esi:").or_else(|| memmem::find(body, b"<!--esi"))?;
        let mut parser = Parser::default();
        parser.read(body, false);
        let Parser { text, includes } = parser;
        (text.len() < body.len()).then(|| Self { text: hold(text), includes })
    }

    pub fn weight(&self) -> usize {
        let sources = self.includes.iter().flat_map(|include| &include.sources);
        self.text.len()
            + size_of_val(&self.includes[..])
            + sources.map(|source| size_of::<String>() + source.len()).sum::<usize>()
    }
}

impl Parser {
    fn read(&mut self, mut rest: &[u8], is_in_comment: bool) {
        let [last_comment_end, last_data_end] =
            ["-->", "]]>"].map(|end| memmem::rfind(rest, end.as_bytes()).map(|at| rest.len() - at));
        while let Some(start) = memchr(b'<', rest) {
            self.text.extend_from_slice(&rest[..start]);
            rest = &rest[start..];
            rest = if let Some(after) = rest.strip_prefix(b"<!--esi").filter(|_| !is_in_comment) {
                let (inside, after) = split_at_end(after, b"-->");
                self.read(inside, true);
                after
            } else if let Some(tag) = rest.strip_prefix(b"<esi:").or(rest.strip_prefix(b"</esi:")) {
                self.tag(tag, rest[1] == b'/')
            } else {
                // Markup in an ordinary comment or in CDATA is text, unless that never ends.
                let is_ahead = |end: Option<usize>| end.is_some_and(|from_end| from_end < rest.len());
                let after = match rest {
                    _ if rest.starts_with(b"<!--") && is_ahead(last_comment_end) => {
                        split_at_end(&rest[2..], b"-->").1
                    }
                    _ if rest.starts_with(b"<![CDATA[") && is_ahead(last_data_end) => {
                        split_at_end(rest, b"]]>").1
                    }
                    _ => &rest[1..],
                };
                self.text.extend_from_slice(&rest[..rest.len() - after.len()]);
                after
            };
        }
        self.text.extend_from_slice(rest);
    }

    /// Gives what follows the tag. A tag that we do not know is dropped, and what it encloses stays.
    fn tag<'a>(&mut self, tag: &'a [u8], is_closing: bool) -> &'a [u8] {
        let (name, mut rest) = word(tag);
        let mut source = None;
        let mut alternative = None;
        let mut is_optional = false;
        let mut is_empty = false;
        loop {
            rest = match rest.trim_ascii_start() {
                [] => return &[],
                [b'>', after @ ..] if name == b"remove" && !is_closing && !is_empty => {
                    return split_at_end(split_at_end(after, b"</esi:remove").1, b">").1;
                }
                [b'>', after @ ..] => {
                    if name == b"include" && !is_closing && self.includes.len() <= MAX_INCLUDES {
                        let sources = source.into_iter().chain(alternative).filter_map(unescaped).collect();
                        self.includes.push(Include { at: self.text.len(), sources, is_optional });
                    }
                    return after;
                }
                [mark @ (b'/' | b'='), after @ ..] => {
                    is_empty = *mark == b'/';
                    after
                }
                text => {
                    let (name, value, after) = attribute(text);
                    match name {
                        b"src" => source = Some(value),
                        b"alt" => alternative = Some(value),
                        b"onerror" => is_optional = value == b"continue",
                        _ => {}
                    }
                    is_empty = false;
                    after
                }
            };
        }
    }
}

/// What comes before `end`, and what comes after. Without one, everything comes before.
fn split_at_end<'a>(text: &'a [u8], end: &[u8]) -> (&'a [u8], &'a [u8]) {
    memmem::find(text, end).map_or((text, &[]), |at| (&text[..at], &text[at + end.len()..]))
}

fn word(text: &[u8]) -> (&[u8], &[u8]) {
    let ends = |byte: &u8| byte.is_ascii_whitespace() || matches!(byte, b'=' | b'/' | b'>');
    text.split_at(text.iter().position(ends).unwrap_or(text.len()))
}

/// Its name, its value, and what follows.
fn attribute(text: &[u8]) -> (&[u8], &[u8], &[u8]) {
    let (name, rest) = word(text);
    let (value, rest) = match rest.trim_ascii_start().strip_prefix(b"=").map(<[u8]>::trim_ascii_start) {
        None => (&[][..], rest),
        Some([quote @ (b'"' | b'\''), quoted @ ..]) => split_at_end(quoted, &[*quote]),
        Some(bare) => {
            let ends = |at: &usize| {
                bare[*at].is_ascii_whitespace() || bare[*at] == b'>' || bare[*at..].starts_with(b"/>")
            };
            bare.split_at((0..bare.len()).find(ends).unwrap_or(bare.len()))
        }
    };
    (name, value, rest)
}

/// Only XML's five entities are read. Applications write a bare `&`, and `&copy=1` is a parameter.
fn unescaped(value: &[u8]) -> Option<String> {
    const ENTITIES: [(&str, &str); 5] =
        [("&lt;", "<"), ("&gt;", ">"), ("&quot;", "\""), ("&apos;", "'"), ("&amp;", "&")];
    let text =
        str::from_utf8(value.trim_ascii()).ok().filter(|text| (1..=MAX_SOURCE).contains(&text.len()))?;
    Some(ENTITIES.iter().fold(text.to_owned(), |text, (entity, plain)| text.replace(entity, plain)))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// With each include as `[src|alt?]`.
    fn shown(body: &str) -> Option<String> {
        let template = Template::parse(body.as_bytes(), Bytes::from)?;
        let mut text = String::from_utf8(template.text.into()).unwrap();
        for Include { at, sources, is_optional } in template.includes.iter().rev() {
            text.insert_str(*at, &format!("[{}{}]", sources.join("|"), if *is_optional { "?" } else { "" }));
        }
        Some(text)
    }

    /// Each is whole, so that they can be joined in any order.
    const CASES: [(&str, &str); 16] = [
        ("\u{feff}é a < b <p>", "\u{feff}é a < b <p>"),
        (r#"<esi:include src="/a"/>"#, "[/a]"),
        ("<esi:include\n src = '/a?b=1&amp;c=2&copy=3&amp;lt;' ></esi:include>", "[/a?b=1&c=2&copy=3&lt;]"),
        (r#"<esi:include alt="/b" onerror="continue" src="/a>" />"#, "[/a>|/b?]"),
        ("<esi:include src=/a/b/>", "[/a/b]"),
        ("<esi:include/>", "[]"),
        (r#"<esi:includes src="/a"/>"#, ""),
        (r#"<esi:remove>x<esi:include src="/a"/></esi:remove >"#, ""),
        ("<esi:remove/>x", "x"),
        (r#"<esi:comment text="a > b"/>"#, ""),
        (r#"<!--esi <b><esi:include src="/a"/></b> -->"#, " <b>[/a]</b> "),
        (r#"<!-- <esi:include src="/a"/> -->"#, r#"<!-- <esi:include src="/a"/> -->"#),
        (r#"<![CDATA[<esi:include src="/a"/>]]>"#, r#"<![CDATA[<esi:include src="/a"/>]]>"#),
        ("<!-->", "<!-->"),
        ("<esi:vars>$(HTTP_COOKIE)</esi:vars>", "$(HTTP_COOKIE)"),
        ("&lt;esi:include src='/a'/&gt;", "&lt;esi:include src='/a'/&gt;"),
    ];

    #[test]
    fn any_sequence_of_text_and_markup_is_read_piece_by_piece() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2_000 {
            let chosen = (0..random.usize(1..8)).map(|_| CASES[random.usize(..CASES.len())]);
            let (body, expected): (String, String) = chosen.unzip();
            assert_eq!(shown(&body).as_ref().unwrap_or(&body), &expected, "{body}");
        }
    }

    #[test]
    fn markup_that_never_ends_is_dropped_and_text_without_any_is_no_template() {
        for body in ["a<esi:include src='/b", "a<esi:remove>b", "a<esi:"] {
            assert_eq!(shown(body).unwrap(), "a");
        }
        assert_eq!(shown("'<!--' <![CDATA[ <esi:include src=a>").unwrap(), "'<!--' <![CDATA[ [a]");
        assert_eq!(shown("<!-- <esi:remove> -->"), None);
        let many = Template::parse("<esi:include src=a>".repeat(10_000).as_bytes(), Bytes::from).unwrap();
        assert_eq!(many.includes.len(), MAX_INCLUDES + 1);
    }
}
