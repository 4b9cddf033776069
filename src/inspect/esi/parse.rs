//! Splits a template into its text and its includes. There are no variables, so text cannot read a visitor's cookies.
//! Nor are there conditions, so what a condition encloses is never shown: it may be for other visitors.

use std::ops::Range;
use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use memchr::{memchr, memmem};
use regex::{Captures, Regex, bytes as bytes_regex};

/// In a page with all that it includes. An `esi:try` counts as one.
pub const MAX_INCLUDES: usize = 256;
const MAX_SOURCE: usize = 16 << 10;
const MAX_NESTED_TRIES: usize = 8;
/// Tags that are dropped while what they enclose stays. That of any other unknown tag is dropped with it.
const TRANSPARENT: [&[u8]; 3] = [b"vars", b"inline", b"comment"];

/// A condition ends a comment or CDATA too. What seems to open one may be a string in a script, and browsers get the text either way.
static COMMENT_END: LazyLock<bytes_regex::Regex> = LazyLock::new(|| pattern("-->|(<esi:(?:choose|when))"));
static DATA_END: LazyLock<bytes_regex::Regex> = LazyLock::new(|| pattern(r"\]\]>|(<esi:(?:choose|when))"));

#[derive(Default)]
pub struct Template {
    /// Everything that may be shown.
    pub text: Bytes,
    /// In order. Past the limit on includes, only one more is kept.
    pub nodes: Vec<Node>,
    pub is_past_limit: bool,
}

pub enum Node {
    /// A part of the template's text.
    Text(Range<usize>),
    Include(Include),
    Try(Arc<Try>),
}

pub struct Include {
    /// `src`, and then any `alt`.
    pub sources: Vec<String>,
    /// `onerror="continue"`.
    pub is_optional: bool,
}

/// `except` is shown if an include in `attempt` fails.
#[derive(Default)]
pub struct Try {
    pub attempt: Vec<Node>,
    pub except: Vec<Node>,
}

#[derive(Default)]
struct Parser<'a> {
    text: Vec<u8>,
    nodes: Vec<Node>,
    includes: usize,
    /// The tries that are open, innermost last, each with the branch that is open in it.
    tries: Vec<(Try, Option<Branch>)>,
    /// The element whose content is being dropped, and how many of its name are open.
    hidden: Option<(&'a [u8], usize)>,
}

#[derive(Clone, Copy)]
enum Branch {
    Attempt,
    Except,
}

#[derive(Default)]
struct Tag<'a> {
    name: &'a [u8],
    is_closing: bool,
    /// It ends in `/>`.
    is_empty: bool,
    source: Option<&'a [u8]>,
    alternative: Option<&'a [u8]>,
    is_optional: bool,
}

impl Template {
    /// `None` if it has no markup. `hold` takes the text.
    pub fn parse(body: &[u8], hold: impl FnOnce(Vec<u8>) -> Bytes) -> Option<Self> {
        memmem::find(body, b"<esi:").or_else(|| memmem::find(body, b"<!--esi"))?;
        let mut parser = Parser::default();
        parser.read(body, false);
        while !parser.tries.is_empty() {
            parser.close_try();
        }
        let Parser { text, nodes, includes, .. } = parser;
        (text.len() < body.len()).then(|| Self {
            text: hold(text),
            nodes,
            is_past_limit: includes > MAX_INCLUDES,
        })
    }

    /// In every branch.
    pub fn includes(&self) -> Vec<&Include> {
        fn among(nodes: &[Node]) -> Vec<&Include> {
            let of_node = |node| match node {
                &Node::Text(_) => vec![],
                Node::Include(include) => vec![include],
                Node::Try(branches) => [among(&branches.attempt), among(&branches.except)].concat(),
            };
            nodes.iter().flat_map(of_node).collect()
        }
        among(&self.nodes)
    }

    pub fn weight(&self) -> usize {
        let sources = self.includes().into_iter().flat_map(|include| &include.sources);
        self.text.len()
            + size_of_val(&self.nodes[..])
            + sources.map(|source| size_of::<String>() + source.len()).sum::<usize>()
    }
}

impl<'a> Parser<'a> {
    fn read(&mut self, mut rest: &'a [u8], is_in_comment: bool) {
        let [last_comment_end, last_data_end] =
            ["-->", "]]>"].map(|end| memmem::rfind(rest, end.as_bytes()).map(|at| rest.len() - at));
        while let Some(start) = memchr(b'<', rest) {
            self.push_text(&rest[..start]);
            rest = &rest[start..];
            rest = if let Some(after) = rest.strip_prefix(b"<!--esi").filter(|_| !is_in_comment) {
                let (inside, after) = split_at_end(after, b"-->");
                self.read(inside, true);
                after
            } else if let Some(inside) = rest.strip_prefix(b"<esi:").or(rest.strip_prefix(b"</esi:")) {
                match Tag::read(inside, rest[1] == b'/') {
                    Some((tag, after)) if tag.name == b"remove" && tag.opens() => after_removed(after),
                    Some((tag, after)) => {
                        self.apply(&tag);
                        after
                    }
                    None => &[],
                }
            } else {
                // Markup in an ordinary comment or in CDATA is text, unless that never ends.
                let is_ahead = |end: Option<usize>| end.is_some_and(|from_end| from_end < rest.len());
                let after = match rest {
                    _ if rest.starts_with(b"<!--") && is_ahead(last_comment_end) => {
                        after_quoted(&rest[2..], &COMMENT_END)
                    }
                    _ if rest.starts_with(b"<![CDATA[") && is_ahead(last_data_end) => {
                        after_quoted(rest, &DATA_END)
                    }
                    _ => &rest[1..],
                };
                self.push_text(&rest[..rest.len() - after.len()]);
                after
            };
        }
        self.push_text(rest);
    }

    fn apply(&mut self, tag: &Tag<'a>) {
        if let Some((name, open)) = &mut self.hidden {
            if *name == tag.name {
                *open = *open + usize::from(tag.opens()) - usize::from(tag.is_closing);
            }
            self.hidden.take_if(|(_, open)| *open == 0);
            return;
        }
        let has_room = self.includes <= MAX_INCLUDES;
        let branch = self.tries.last_mut().map(|(_, branch)| branch);
        match (tag.name, branch) {
            (b"include", _) if tag.is_closing || !has_room => {}
            (b"include", _) => {
                self.includes += 1;
                let sources = tag.source.into_iter().chain(tag.alternative).filter_map(unescaped).collect();
                self.push(Node::Include(Include { sources, is_optional: tag.is_optional }));
            }
            (b"try", Some(_)) if tag.is_closing => self.close_try(),
            (b"attempt" | b"except", Some(branch)) if tag.is_closing => *branch = None,
            _ if !tag.opens() || TRANSPARENT.contains(&tag.name) => {}
            (b"attempt", Some(branch @ None)) => *branch = Some(Branch::Attempt),
            (b"except", Some(branch @ None)) => *branch = Some(Branch::Except),
            (name, _) => {
                if name == b"try" && has_room && self.tries.len() < MAX_NESTED_TRIES {
                    self.includes += 1;
                    self.tries.push(Default::default());
                } else {
                    self.hidden = Some((name, 1));
                }
            }
        }
    }

    fn close_try(&mut self) {
        self.hidden = None;
        if let Some((branches, _)) = self.tries.pop() {
            self.push(Node::Try(Arc::new(branches)));
        }
    }

    /// Where nodes go now. `None` while they are dropped, as they also are between the branches of a try.
    fn open_nodes(&mut self) -> Option<&mut Vec<Node>> {
        match self.tries.last_mut() {
            _ if self.hidden.is_some() => None,
            None => Some(&mut self.nodes),
            Some((branches, Some(Branch::Attempt))) => Some(&mut branches.attempt),
            Some((branches, Some(Branch::Except))) => Some(&mut branches.except),
            Some((_, None)) => None,
        }
    }

    fn push(&mut self, node: Node) {
        if let Some(nodes) = self.open_nodes() {
            nodes.push(node);
        }
    }

    fn push_text(&mut self, text: &[u8]) {
        let added = self.text.len()..self.text.len() + text.len();
        let Some(nodes) = self.open_nodes().filter(|_| !text.is_empty()) else { return };
        match nodes.last_mut() {
            Some(Node::Text(last)) if last.end == added.start => last.end = added.end,
            _ => nodes.push(Node::Text(added)),
        }
        self.text.extend_from_slice(text);
    }
}

impl<'a> Tag<'a> {
    /// `text` starts at the tag's name. It gives what follows the tag too, or `None` if the tag never ends.
    fn read(text: &'a [u8], is_closing: bool) -> Option<(Self, &'a [u8])> {
        let (name, mut rest) = word(text);
        let mut tag = Self { name, is_closing, ..Self::default() };
        loop {
            rest = match rest.trim_ascii_start() {
                [] => return None,
                [b'>', after @ ..] => return Some((tag, after)),
                [mark @ (b'/' | b'='), after @ ..] => {
                    tag.is_empty = *mark == b'/';
                    after
                }
                text => {
                    let (name, value, after) = attribute(text);
                    match name {
                        b"src" => tag.source = Some(value),
                        b"alt" => tag.alternative = Some(value),
                        b"onerror" => tag.is_optional = value == b"continue",
                        _ => {}
                    }
                    tag.is_empty = false;
                    after
                }
            };
        }
    }

    fn opens(&self) -> bool {
        !self.is_closing && !self.is_empty
    }
}

fn pattern(text: &str) -> bytes_regex::Regex {
    bytes_regex::Regex::new(text).expect("a valid pattern")
}

/// What follows the comment or CDATA that `text` is in. If `end` finds a tag, that is part of what follows.
fn after_quoted<'a>(text: &'a [u8], end: &bytes_regex::Regex) -> &'a [u8] {
    let Some(found) = end.captures(text) else { return &[] };
    &text[found.get(1).map_or(found.get_match().end(), |tag| tag.start())..]
}

/// What follows the `esi:remove` that `text` is in. Nothing in it counts as markup but another such element.
fn after_removed(text: &[u8]) -> &[u8] {
    static TAG: LazyLock<bytes_regex::Regex> =
        LazyLock::new(|| pattern(r"(?-u)<esi:remove\s*>|</esi:remove[^>]*>"));
    let mut open = 1;
    for tag in TAG.find_iter(text) {
        open += if tag.as_bytes().starts_with(b"</") { -1 } else { 1 };
        if open == 0 {
            return &text[tag.end()..];
        }
    }
    &[]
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

/// Only a reference that ends in `;` is read. Applications write a bare `&`, and `&copy=1` is a parameter.
fn unescaped(value: &[u8]) -> Option<String> {
    static REFERENCE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new("&#?[[:alnum:]]+;").expect("a valid pattern"));
    let text =
        str::from_utf8(value.trim_ascii()).ok().filter(|text| (1..=MAX_SOURCE).contains(&text.len()))?;
    Some(
        REFERENCE
            .replace_all(text, |found: &Captures<'_>| htmlize::unescape_attribute(&found[0]).into_owned())
            .into_owned(),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    /// With each include as `[src|alt?]`, and each try as `{attempt/except}`.
    fn shown(body: &str) -> Option<String> {
        fn show(nodes: &[Node], text: &[u8]) -> String {
            let one = |node: &Node| match node {
                Node::Text(range) => String::from_utf8(text[range.clone()].into()).unwrap(),
                Node::Include(include) => {
                    format!("[{}{}]", include.sources.join("|"), if include.is_optional { "?" } else { "" })
                }
                Node::Try(branches) => {
                    format!("{{{}/{}}}", show(&branches.attempt, text), show(&branches.except, text))
                }
            };
            nodes.iter().map(one).collect()
        }
        Template::parse(body.as_bytes(), Bytes::from).map(|template| show(&template.nodes, &template.text))
    }

    /// Each is whole, so that they can be joined in any order.
    const CASES: [(&str, &str); 26] = [
        ("<esi:remove>a<esi:remove>b</esi:remove>paid</esi:remove>", ""),
        ("'<!--'<esi:choose><esi:when>paid</esi:when></esi:choose><!-- -->", "'<!--'<!-- -->"),
        ("<![CDATA[<esi:choose>paid</esi:choose>]]>", "<![CDATA[]]>"),
        ("<esi:include src='/d&#x27;arcy&#39;&#039;&eacute;&amp;#39;'/>", "[/d'arcy''é&#39;]"),
        ("<esi:choose><esi:when test='a>b'>paid</esi:when><esi:otherwise>x</esi:otherwise></esi:choose>", ""),
        ("<esi:choose><esi:choose/><esi:choose></esi:choose>paid<esi:include src=a/></esi:choose>", ""),
        ("<!--esi <esi:when>-->paid<!--esi</esi:when>-->", " "),
        ("<esi:foreach>a</esi:foreach><esi:except>b</esi:except>", ""),
        (
            "<esi:try> <esi:attempt>a<esi:include src=b/></esi:attempt> <esi:except>c</esi:except></esi:try>",
            "{a[b]/c}",
        ),
        (
            "<esi:try><esi:attempt><esi:try><esi:except>a</esi:except></esi:try>b</esi:attempt></esi:try>",
            "{{/a}b/}",
        ),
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
        for body in ["a<esi:include src='/b", "a<esi:remove>b", "a<esi:", "a<esi:choose>b"] {
            assert_eq!(shown(body).unwrap(), "a");
        }
        assert_eq!(shown("'<!--' <![CDATA[ <esi:include src=a>").unwrap(), "'<!--' <![CDATA[ [a]");
        assert_eq!(shown("<!-- <esi:remove> -->"), None);
        let many = Template::parse("<esi:include src=a>".repeat(10_000).as_bytes(), Bytes::from).unwrap();
        assert_eq!(many.includes().len(), MAX_INCLUDES + 1);
    }
}
