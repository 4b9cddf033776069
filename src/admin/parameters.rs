//! A purge written as the parameters of a URL.

use crate::config::values;
use crate::purge::Purge;

pub fn add_query(mut purge: Purge, query: &str) -> Result<Purge, String> {
    form_urlencoded::parse(query.as_bytes())
        .zip(form_urlencoded::parse(query.replace('+', "%2B").as_bytes()))
        .try_for_each(|((name, spaced), (_, literal))| {
            // A `+` is a space if a program wrote it, and itself if a person did. At the end it is no space.
            let is_ambiguous = spaced != literal && !matches!(&*name, "site" | "host" | "hosts");
            if is_ambiguous {
                set_field(&mut purge, &name, &literal)?;
            }
            if is_ambiguous && literal.ends_with('+') {
                Ok(())
            } else {
                set_field(&mut purge, &name, &spaced)
            }
        })?;
    Ok(purge)
}

pub fn set_field(purge: &mut Purge, name: &str, value: &str) -> Result<(), String> {
    let flag = || match value {
        "" | "1" => Ok(true),
        "0" => Ok(false),
        word => values::flag(word).map_err(|error| format!("`{name}`: {error}")),
    };
    match name {
        "tag" | "tags" => purge.tags.push(value.into()),
        "url" | "urls" => purge.urls.push(value.into()),
        "prefix" | "prefixes" => purge.prefixes.push(value.into()),
        "host" | "hosts" => purge.hosts.push(value.into()),
        "links_to" => purge.links_to.push(value.into()),
        "site" => purge.site = Some(value.into()),
        "all" => purge.all = flag()?,
        "soft" => purge.soft = flag()?,
        "count" => purge.count = flag()?,
        _ => {
            return Err(format!(
                "unknown parameter {name:?}; use tag, url, prefix, host, links_to, all, site, soft or count"
            ));
        }
    }
    Ok(())
}
