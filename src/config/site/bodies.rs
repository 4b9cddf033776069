//! The settings by which the edge looks inside bodies.

use crate::config::Template;
use crate::config::read::table::{Result, Table};
use crate::config::read::values;

#[derive(Clone, Debug, Default)]
pub struct Bodies {
    pub find_tags: Vec<Template>,
    pub track_links: bool,
    pub cache_post: bool,
    pub graphql: bool,
    pub purge_on_mutation: bool,
    pub esi: Esi,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Esi {
    #[default]
    Off,
    /// Where the origin asks for it.
    Asked,
    /// In any text.
    Always,
}

impl Bodies {
    pub fn read(&mut self, table: &mut Table<'_>) -> Result<()> {
        table.set_list("find_tags", &mut self.find_tags, Template::parse)?;
        table.set("track_links", &mut self.track_links, values::flag)?;
        table.set("cache_post", &mut self.cache_post, values::flag)?;
        let modes = [("true", Esi::Asked), ("false", Esi::Off), ("always", Esi::Always)];
        table.set("esi", &mut self.esi, |text| values::choice(text, &modes))?;
        table.set("graphql", &mut self.graphql, values::flag)?;
        table.set("purge_on_mutation", &mut self.purge_on_mutation, values::flag)
    }

    /// Whether the edge reads the bodies of responses.
    pub fn are_read(&self) -> bool {
        !self.find_tags.is_empty() || self.track_links || self.graphql || self.esi != Esi::Off
    }

    /// Whether a POST or a QUERY may be a read.
    #[inline]
    pub fn has_reads_with_content(&self) -> bool {
        self.cache_post || self.graphql
    }

    /// A copy that was stored without these lacks tags that purges rely on, or has markup that would now be sent as it is.
    /// Nothing is given for what is off.
    pub fn fingerprint_parts(&self) -> impl Iterator<Item = String> {
        let mut templates: Vec<_> =
            self.find_tags.iter().map(|template| format!("find_tags {}", template.text)).collect();
        templates.sort();
        let flags =
            [("track_links", self.track_links), ("graphql", self.graphql), ("esi", self.esi != Esi::Off)];
        templates
            .into_iter()
            .chain(flags.into_iter().filter(|(_, is_on)| *is_on).map(|(name, _)| name.into()))
    }
}
