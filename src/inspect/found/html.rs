//! The URLs that a page refers to.

use encoding_rs::Encoding;
use lol_html::{AsciiCompatibleEncoding, HtmlRewriter, MemorySettings, Settings, element};
use memchr::memmem;

use super::link_tag::Links;

const MAX_PARSER_MEMORY: usize = 16 << 20;
/// A longer reference is data written into the page, and no link.
const MAX_REFERENCE: usize = 16 << 10;

/// `None` if it cannot be read. Without a `charset`, the page's own `<meta>` decides.
pub fn find(page: &[u8], charset: Option<&'static Encoding>, links: &mut Links<'_>) -> Option<()> {
    // `<base>` holds for the links before it too, so they are resolved only at the end.
    let mut base = None;
    let mut references = String::new();
    let on_element = element!("[href], [src], [srcset], [poster], [class*=tag-]", |element| {
        let attribute = |name| {
            Some(
                htmlize::unescape_attribute(element.get_attribute(name)?)
                    .replace('\n', if name == "srcset" || name == "class" { " " } else { "" }),
            )
        };
        if element.tag_name() == "base" {
            base = base.take().or(attribute("href"));
            return Ok(());
        }
        let classes = attribute("class").unwrap_or_default();
        // Ghost and WordPress mark what has a tag in this way, and may show the tag's name there without a link.
        for tag in classes.split_whitespace().filter_map(|class| class.strip_prefix("tag-")) {
            links.add_last_segment(&format!("/{tag}"));
        }
        let candidates = attribute("srcset").unwrap_or_default();
        let images = image_urls(&candidates).map(String::from);
        for reference in ["href", "src", "poster"].into_iter().filter_map(attribute).chain(images) {
            if reference.len() <= MAX_REFERENCE {
                references.extend([&*reference, "\n"]);
            }
        }
        Ok(())
    });
    let settings = Settings::new()
        .append_element_content_handler(on_element)
        .with_encoding(charset.map_or(Some(AsciiCompatibleEncoding::utf_8()), AsciiCompatibleEncoding::new)?)
        .with_adjust_charset_on_meta_tag(charset.is_none())
        .with_memory_settings(MemorySettings::new().with_max_allowed_memory_usage(MAX_PARSER_MEMORY))
        .with_strict(false);
    let mut parser = HtmlRewriter::new(settings, |_: &[u8]| {});
    // Some visitors see what these two enclose, and the parser would take it for text.
    let mut hiding: Vec<_> =
        memmem::find_iter(page, "<noscript").chain(memmem::find_iter(page, "<!--esi")).collect();
    hiding.sort();
    let mut written = 0;
    for at in hiding {
        parser.write(&page[written..at]).ok()?;
        written = at + 1;
    }
    parser.write(&page[written..]).ok()?;
    parser.end().ok()?;
    let outer = links.base.clone();
    links.base = base.and_then(|base| links.resolve(&base)).map(Into::into).or(outer.clone());
    references.lines().for_each(|reference| links.add(reference));
    links.base = outer;
    Some(())
}

/// In `srcset`, a URL ends at white space and may have commas in it.
fn image_urls(mut rest: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let candidate = rest.trim_start_matches(|c: char| c == ',' || c.is_ascii_whitespace());
        let (url, after) = candidate.split_once(|c: char| c.is_ascii_whitespace()).unwrap_or((candidate, ""));
        rest = if url.ends_with(',') { after } else { after.split_once(',').map_or("", |(_, next)| next) };
        (!url.is_empty()).then(|| url.trim_end_matches(','))
    })
}
