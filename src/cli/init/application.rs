//! Which application made a page, by the marks that it leaves there.

use http::HeaderMap;
use regex::bytes::RegexBuilder;

pub struct Application {
    pub name: &'static str,
    pub preset: &'static str,
    /// Headers, each with a text that its value holds.
    headers: &'static [(&'static str, &'static str)],
    /// Patterns of tags, each with the words for it. Text in a page cannot match one, since its `<` is escaped.
    /// `OWN` stands for the start of a URL on the page's own host, since any page may use another site's files.
    tags: &'static [(&'static str, &'static str)],
    how_to_purge: &'static str,
}

#[derive(Clone, Copy)]
pub struct Recognised {
    pub application: &'static Application,
    pub evidence: Evidence,
}

#[derive(Clone, Copy)]
pub enum Evidence {
    Header(&'static str),
    Tag(&'static str),
}

/// Next.js comes first, since a front end's pages may hold the markup of the CMS behind it.
/// Strapi is not here: its preset is for a front end, which shows no sign of it.
const APPLICATIONS: &[Application] = &[
    Application {
        name: "Next.js",
        preset: "nextjs",
        headers: &[("x-powered-by", "next.js"), ("x-nextjs-cache", ""), ("vary", "next-router-state-tree")],
        tags: &[(r"<script\s[^<>]*OWN/_next/static/", "its scripts")],
        how_to_purge: "Add selvedge-next to the application, so that a revalidation purges its pages; see docs/nextjs.md.",
    },
    Application {
        name: "WordPress",
        preset: "wordpress",
        headers: &[
            ("link", "https://api.w.org/"),
            ("x-redirect-by", "wordpress"),
            ("x-pingback", "xmlrpc.php"),
        ],
        tags: &[
            (r#"<meta\s+name=["']?generator["']?\s+content=["']?WordPress"#, "its generator tag"),
            (r"<(script|link)\s[^<>]*OWN/wp-(includes|content/themes)/", "its styles and scripts"),
        ],
        how_to_purge: "Install the Selvedge plugin in WordPress, so that an edit purges its pages; see docs/wordpress.md.",
    },
    Application {
        name: "Ghost",
        preset: "ghost",
        headers: &[],
        tags: &[(r#"<meta\s+name=["']?generator["']?\s+content=["']?Ghost\s\d"#, "its generator tag")],
        how_to_purge: "Add Ghost's webhooks, or an edit may take an hour to show; see docs/ghost.md.",
    },
    Application {
        name: "Drupal",
        preset: "drupal",
        headers: &[("x-generator", "drupal"), ("x-drupal-cache", ""), ("x-drupal-dynamic-cache", "")],
        tags: &[(r#"<meta\s+name=["']?generator["']?\s+content=["']?Drupal"#, "its generator tag")],
        how_to_purge: "In Drupal, set a maximum age for pages, and set up the Purge module; see docs/recipes.md.",
    },
    Application {
        name: "MediaWiki",
        preset: "mediawiki",
        headers: &[],
        tags: &[(r#"<meta\s+name=["']?generator["']?\s+content=["']?MediaWiki\s\d"#, "its generator tag")],
        how_to_purge: "Set $wgUseCdn and $wgCdnServers in LocalSettings.php; see docs/php.md.",
    },
    Application {
        name: "Wagtail",
        preset: "wagtail",
        headers: &[],
        tags: &[
            (r"<(p|h\d|li)\s+data-block-key=", "the markup of its rich text"),
            (r"<img\s[^<>]*OWN/images/[^<>\s/]+\.(fill|max|min|width|height)-\d", "the names of its images"),
            (r"<link\s[^<>]*OWN/css/welcome_page\.", "the welcome page of a new project"),
        ],
        how_to_purge: "Set up Wagtail's frontend_cache, or an edit may take 10 minutes to show; see docs/recipes.md.",
    },
];

/// A header is believed before a tag, since it comes from the server that made the page.
pub fn recognise(headers: &HeaderMap, html: &str, host: &str) -> Option<Recognised> {
    let own = format!(r#"=["']?((https?:)?//{})?(/[^/"'<>\s]+)*"#, regex::escape(host));
    let has_header = |(name, text): &&(&str, &str)| {
        let mut values = headers.get_all(*name).iter().filter_map(|value| value.to_str().ok());
        values.any(|value| value.to_ascii_lowercase().contains(text))
    };
    let has_tag = |(pattern, _): &&(&str, &str)| {
        let pattern =
            RegexBuilder::new(&pattern.replace("OWN", &own)).case_insensitive(true).unicode(false).build();
        pattern.is_ok_and(|pattern| pattern.is_match(html.as_bytes()))
    };
    let by_header = |application: &'static Application| {
        let (name, _) = application.headers.iter().find(has_header)?;
        Some(Recognised { application, evidence: Evidence::Header(name) })
    };
    let by_tag = |application: &'static Application| {
        let (_, words) = application.tags.iter().find(has_tag)?;
        Some(Recognised { application, evidence: Evidence::Tag(words) })
    };
    APPLICATIONS.iter().find_map(by_header).or_else(|| APPLICATIONS.iter().find_map(by_tag))
}

pub fn how_to_purge(preset: Option<&str>) -> &'static str {
    let application = APPLICATIONS.iter().find(|application| Some(application.preset) == preset);
    application.map_or(
        "When a page changes, run `selvedge purge --url /its/path`, or have your CMS send a webhook; see docs/purging.md.",
        |application| application.how_to_purge,
    )
}

impl std::fmt::Display for Evidence {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Header(name) => write!(out, "its header {name}"),
            Self::Tag(words) => out.write_str(words),
        }
    }
}
