//! The URLs in a sitemap, or in an RSS or Atom feed with the HTML of its entries.

use quick_xml::Reader;
use quick_xml::events::{BytesStart, Event};

use super::html;
use super::link_tag::Links;

const MAX_DEPTH: usize = 256;

/// `None` if it is not well formed.
pub fn find(document: &str, links: &mut Links<'_>) -> Option<()> {
    let mut reader = Reader::from_str(document);
    reader.config_mut().expand_empty_elements = true;
    // The base that held outside each open element.
    let mut bases = vec![];
    let mut text = String::new();
    loop {
        match reader.read_event().ok()? {
            Event::Start(_) if bases.len() == MAX_DEPTH => return None,
            Event::Start(element) => {
                bases.push(links.base.clone());
                attributes(&element, links)?;
                text.clear();
            }
            Event::Text(piece) => text.push_str(&piece),
            Event::CData(piece) => text.push_str(&piece),
            Event::GeneralRef(name) => text.push_str(&htmlize::unescape(format!("&{};", &*name))),
            Event::End(element) => {
                let content = text.trim();
                if content.contains('<') {
                    html::find(content.as_bytes(), None, links)?;
                } else if !content.is_empty()
                    && (content.contains("://") || matches!(&*element, "link" | "loc"))
                {
                    links.add(content);
                }
                text.clear();
                links.base = bases.pop()?;
            }
            Event::Eof => return bases.is_empty().then_some(()),
            _ => {}
        }
    }
}

fn attributes(element: &BytesStart<'_>, links: &mut Links<'_>) -> Option<()> {
    let value = |name| {
        element.try_get_attribute(name).ok().map(|found| found.map(|found| htmlize::unescape(found.value)))
    };
    if let Some(base) = value("xml:base")?.and_then(|base| links.resolve(&base)) {
        links.base = Some(base.into());
    }
    for name in ["href", "src", "url"] {
        if let Some(reference) = value(name)? {
            links.add(&reference);
        }
    }
    Some(())
}
