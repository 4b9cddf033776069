//! The settings by which the edge looks inside bodies.

use super::table::{Result, Table};
use super::{Template, values};

#[derive(Clone, Debug, Default)]
pub struct Bodies {
    pub find_tags: Vec<Template>,
    pub track_links: bool,
}

impl Bodies {
    pub(super) fn read(&mut self, table: &mut Table<'_>) -> Result<()> {
        table.set_list("find_tags", &mut self.find_tags, Template::parse)?;
        table.set("track_links", &mut self.track_links, values::flag)
    }

    /// A copy that was stored without these lacks tags that purges rely on. Nothing is given for what is off.
    pub(super) fn fingerprint_parts(&self) -> impl Iterator<Item = String> {
        let mut templates: Vec<_> =
            self.find_tags.iter().map(|template| format!("find_tags {}", template.text)).collect();
        templates.sort();
        let flags = [("track_links", self.track_links)];
        templates
            .into_iter()
            .chain(flags.into_iter().filter(|(_, is_on)| *is_on).map(|(name, _)| name.into()))
    }
}
