//! Reads TOML tables so that every mistake names its file, line and key, and no key goes unread.

use std::cell::{OnceCell, RefCell};
use std::fmt::Display;
use std::io::Read;
use std::path::{Path, PathBuf};

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::{account, lookalikes};
use crate::config::ConfigError;

type Value<'a> = Spanned<DeValue<'a>>;
pub type Result<T> = std::result::Result<T, ConfigError>;
/// What a value's parser returns: the value, or what would have been right.
pub type Parsed<T> = std::result::Result<T, String>;

/// A page or a body exactly as it is written, with the name of its file if it has one.
pub type Content<'a> = (Vec<u8>, Option<&'a str>);

/// Every answer shares one copy, which stays in memory.
const MAX_CONTENT: u64 = 4 << 20;

/// The text of a configuration file.
pub struct SourceFile {
    pub name: String,
    /// What paths in the file are relative to.
    pub folder: PathBuf,
    pub text: String,
    /// Every key that was asked for, with its tables.
    pub known_keys: RefCell<Vec<String>>,
    /// Every path that a value has named, such as a secret's file, whether or not it could be read.
    pub named_paths: RefCell<Vec<PathBuf>>,
    /// Those of them that hold a page or a body, and so are public.
    pub page_paths: RefCell<Vec<PathBuf>>,
    /// Every environment variable that a value has named.
    pub named_variables: RefCell<Vec<String>>,
    /// The offset of each line break. Every rule asks for its line, and a file may have thousands.
    line_ends: OnceCell<Vec<usize>>,
}

/// One value of a key that takes values of several kinds.
pub enum Item<'a> {
    Flag(bool),
    /// With `is_reference`, it came from a variable or a file, and may be a secret.
    Text {
        text: String,
        is_reference: bool,
    },
    Table(Table<'a>),
}

pub struct Table<'a> {
    source: &'a SourceFile,
    path: String,
    offset: usize,
    entries: Option<&'a DeTable<'a>>,
    known: Vec<&'static str>,
}

impl SourceFile {
    pub fn read(path: &Path) -> Result<Self> {
        let text = std::fs::read_to_string(path)
            .map_err(|error| ConfigError(format!("{}: cannot read it: {error}", path.display())))?;
        let folder = path.parent().unwrap_or(Path::new("")).to_owned();
        Ok(Self { name: path.display().to_string(), folder, ..Self::inline(text) })
    }

    pub fn inline(text: String) -> Self {
        Self {
            name: "configuration".into(),
            folder: PathBuf::new(),
            text,
            known_keys: RefCell::default(),
            named_paths: RefCell::default(),
            page_paths: RefCell::default(),
            named_variables: RefCell::default(),
            line_ends: OnceCell::new(),
        }
    }

    /// Resolves a path that is written in this file, and notes it.
    fn named_path(&self, written: &str) -> PathBuf {
        let path = self.folder.join(written);
        self.named_paths.borrow_mut().push(path.clone());
        path
    }

    /// Parses the text and hands its top-level table to `read`.
    pub fn with_root<T>(&self, read: impl FnOnce(Table<'_>) -> Result<T>) -> Result<T> {
        read(self.root(&self.parse()?))
    }

    pub fn parse(&self) -> Result<DeTable<'_>> {
        // The parser's own rendering quotes the line, which may hold a secret.
        let root = DeTable::parse(&self.text)
            .map_err(|error| self.syntax_error(error.span().map_or(0, |span| span.start), error.message()))?;
        Ok(root.into_inner())
    }

    pub fn root<'a>(&'a self, entries: &'a DeTable<'a>) -> Table<'a> {
        Table { source: self, path: String::new(), offset: 0, entries: Some(entries), known: vec![] }
    }

    fn syntax_error(&self, offset: usize, message: &str) -> ConfigError {
        // The parser notices a string that does not end only on a later line.
        if let Some(start) = lookalikes::line_with_open_string(&self.text)
            .filter(|start| self.line_of(*start) < self.line_of(offset))
        {
            return self.error(start, "a string on this line has no closing quote");
        }
        let line = self.text.lines().nth(self.line_of(offset) - 1).unwrap_or_default();
        let lookalike = lookalikes::find(line);
        let message = lookalike.as_deref().unwrap_or(message);
        match line.split_once('=') {
            Some((key, _)) => self.error(offset, format_args!("`{}`: {message}", key.trim())),
            None => self.error(offset, message),
        }
    }

    fn line_of(&self, offset: usize) -> usize {
        let ends = self.line_ends.get_or_init(|| memchr::memchr_iter(b'\n', self.text.as_bytes()).collect());
        1 + ends.partition_point(|end| *end < offset)
    }

    fn error(&self, offset: usize, message: impl Display) -> ConfigError {
        ConfigError(format!("{}:{}: {message}", self.name, self.line_of(offset)))
    }
}

impl<'a> Table<'a> {
    pub fn is_present(&self) -> bool {
        self.entries.is_some()
    }

    pub fn entries(&self) -> Option<&'a DeTable<'a>> {
        self.entries
    }

    /// This table with other entries, such as those of a preset beside its own.
    pub fn with_entries<'b>(self, entries: &'b DeTable<'b>) -> Table<'b>
    where
        'a: 'b,
    {
        Table { entries: Some(entries), ..self }
    }

    pub fn has(&self, key: &str) -> bool {
        self.peek(key).is_some()
    }

    /// Whether `key` holds a table of its own, rather than a value or a reference to one.
    pub fn has_table(&self, key: &str) -> bool {
        self.peek(key).and_then(|value| value.get_ref().as_table()).is_some_and(|t| reference(t).is_none())
    }

    /// Whether `key` holds `{ env = ... }` or `{ file = ... }`.
    pub fn is_reference(&self, key: &str) -> bool {
        self.peek(key).and_then(|value| reference(value.get_ref().as_table()?)).is_some()
    }

    /// Whether `key` holds a table, even one that looks like a reference.
    pub fn has_any_table(&self, key: &str) -> bool {
        self.peek(key).is_some_and(|value| value.get_ref().is_table())
    }

    /// Whether `key` holds `false`, by which a rule lifts a setting. If so, it counts as read.
    pub fn is_off(&mut self, key: &'static str) -> bool {
        let is_off = self.peek(key).is_some_and(|value| {
            value.get_ref().as_bool() == Some(false)
                || matches!(value.get_ref().as_str(), Some("false" | "off"))
        });
        is_off && self.take(key).is_some()
    }

    /// Its file and line, as in `edge.toml:12`. A preset's tables have none.
    pub fn place(&self) -> Option<String> {
        (self.offset > 0).then(|| format!("{}:{}", self.source.name, self.source.line_of(self.offset)))
    }

    pub fn get<T>(&mut self, key: &'static str, parse: impl Fn(&str) -> Parsed<T>) -> Result<Option<T>> {
        self.take(key).map(|value| self.parse(key, value, &parse)).transpose()
    }

    /// Overwrites `setting` when the key is there.
    pub fn set<T, S: From<T>>(
        &mut self,
        key: &'static str,
        setting: &mut S,
        parse: impl Fn(&str) -> Parsed<T>,
    ) -> Result<()> {
        if let Some(value) = self.get(key, parse)? {
            *setting = value.into();
        }
        Ok(())
    }

    /// A list; a single value counts as a list of one.
    pub fn list<T>(
        &mut self,
        key: &'static str,
        parse: impl Fn(&str) -> Parsed<T>,
    ) -> Result<Option<Vec<T>>> {
        let parse_all =
            |table: &Self, value| items(value).iter().map(|item| table.parse(key, item, &parse)).collect();
        self.take(key).map(|value| parse_all(self, value)).transpose()
    }

    pub fn set_list<T>(
        &mut self,
        key: &'static str,
        setting: &mut Vec<T>,
        parse: impl Fn(&str) -> Parsed<T>,
    ) -> Result<()> {
        if let Some(values) = self.list(key, parse)? {
            *setting = values;
        }
        Ok(())
    }

    /// As `list`, where the values are of several kinds.
    pub fn items(&mut self, key: &'static str) -> Result<Option<Vec<Item<'a>>>> {
        self.take(key).map(|value| self.items_of(key, value)).transpose()
    }

    /// The same for each of its keys, which the user chooses.
    pub fn named_items(&self) -> Result<Vec<(&'a str, Vec<Item<'a>>)>> {
        let entries = self.entries.into_iter().flatten();
        entries.map(|(name, value)| Ok((&**name.get_ref(), self.items_of(name.get_ref(), value)?))).collect()
    }

    fn items_of(&self, key: &str, value: &'a Value<'a>) -> Result<Vec<Item<'a>>> {
        let item = |value: &'a Value<'a>| match value.get_ref() {
            DeValue::Boolean(flag) => Ok(Item::Flag(*flag)),
            DeValue::Table(table) if reference(table).is_none() => self.nested(key, value).map(Item::Table),
            other => {
                let text = self.parse(key, value, &|text| Ok(text.to_owned()))?;
                Ok(Item::Text { text, is_reference: other.is_table() })
            }
        };
        items(value).iter().map(item).collect()
    }

    /// The name of its file.
    pub fn file(&self) -> &'a str {
        &self.source.name
    }

    /// What paths in its file are relative to.
    pub fn folder(&self) -> &'a Path {
        &self.source.folder
    }

    /// A parser for paths, which are relative to the file.
    pub fn path_parser(&self) -> impl Fn(&str) -> Parsed<PathBuf> + use<'a> {
        let source = self.source;
        move |text| {
            if text.is_empty() { Err("the path is empty".into()) } else { Ok(source.named_path(text)) }
        }
    }

    /// A nested table. A missing one reads as empty.
    pub fn table(&mut self, key: &'static str) -> Result<Table<'a>> {
        match self.take(key) {
            Some(value) => self.nested(key, value),
            None => Ok(Table { path: self.path_to(key), entries: None, known: vec![], ..*self }),
        }
    }

    /// As `table`, with an example for one who has written a value there.
    pub fn table_like(&mut self, key: &'static str, example: &str) -> Result<Table<'a>> {
        self.table(key).map_err(|error| ConfigError(format!("{error}; write {key} = {example}")))
    }

    pub fn tables(&mut self, key: &'static str) -> Result<Vec<Table<'a>>> {
        self.take(key).map_or(&[][..], items).iter().map(|value| self.nested(key, value)).collect()
    }

    /// A table whose keys the user chooses.
    pub fn pairs<T>(&mut self, key: &'static str, parse: impl Fn(&str, &str) -> Parsed<T>) -> Result<Vec<T>> {
        let table = self.table(key)?;
        let entries = table.entries.into_iter().flatten();
        entries
            .map(|(name, value)| table.parse(name.get_ref(), value, &|text| parse(name.get_ref(), text)))
            .collect()
    }

    pub fn content(&mut self, key: &'static str) -> Result<Option<Content<'a>>> {
        let content = self.take(key).map(|value| self.content_of(value.get_ref()));
        content.transpose().map_err(|message| self.error(key, message))
    }

    /// Its contents, under keys that the user chooses.
    pub fn contents<T>(&self, parse: impl Fn(&str, Content<'a>) -> Parsed<T>) -> Result<Vec<T>> {
        let read = |name: &str, value| {
            self.content_of(value)
                .and_then(|content| parse(name, content))
                .map_err(|message| self.error(name, message))
        };
        self.entries
            .into_iter()
            .flatten()
            .map(|(name, value)| read(name.get_ref(), value.get_ref()))
            .collect()
    }

    /// Fails on the first key that nothing has read. Call it before complaining of missing keys,
    /// since a misspelling is the likelier cause.
    pub fn finish(&self) -> Result<()> {
        self.finish_with(format_args!("the keys here are {}", self.known.join(", ")))
    }

    /// As `finish`, with `advice` for a key that is like none of ours.
    pub fn finish_with(&self, advice: impl Display) -> Result<()> {
        let mut keys = self.entries.into_iter().flat_map(|entries| entries.keys());
        let Some(unknown) = keys.find(|key| !self.known.contains(&key.get_ref().as_ref())) else {
            return Ok(());
        };
        let typed = unknown.get_ref().to_ascii_lowercase();
        let similarity = |known: &str| strsim::jaro_winkler(&typed, known);
        let closest = self.known.iter().max_by(|a, b| similarity(a).total_cmp(&similarity(b)));
        let advice = match closest {
            Some(known) if similarity(known) > 0.84 => format!("did you mean `{known}`?"),
            _ if typed == "include" && !self.path.is_empty() => "move it above the first [table]".into(),
            _ => advice.to_string(),
        };
        let key = self.path_to(unknown.get_ref());
        Err(self.source.error(unknown.span().start, format_args!("unknown key `{key}`; {advice}")))
    }

    pub fn require<T>(&self, key: &str, value: Option<T>, example: &str) -> Result<T> {
        value.ok_or_else(|| self.error(key, format_args!("is missing; write {key} = {example}")))
    }

    /// An error at `key`, or at the table's own line if the key is absent.
    pub fn error(&self, key: &str, message: impl Display) -> ConfigError {
        self.error_at(self.peek(key).map_or(self.offset, |value| value.span().start), key, message)
    }

    fn error_at(&self, offset: usize, key: &str, message: impl Display) -> ConfigError {
        self.source.error(offset, format_args!("`{}`: {message}", self.path_to(key)))
    }

    fn path_to(&self, key: &str) -> String {
        if self.path.is_empty() { key.to_owned() } else { format!("{}.{key}", self.path) }
    }

    fn peek(&self, key: &str) -> Option<&'a Value<'a>> {
        self.entries?.get(key)
    }

    fn take(&mut self, key: &'static str) -> Option<&'a Value<'a>> {
        self.known.push(key);
        self.source.known_keys.borrow_mut().push(self.path_to(key));
        self.peek(key)
    }

    fn nested(&self, key: &str, value: &'a Value<'a>) -> Result<Table<'a>> {
        let offset = value.span().start;
        let DeValue::Table(entries) = value.get_ref() else {
            let found = value.get_ref().type_str();
            return Err(self.error_at(
                offset,
                key,
                format_args!("expected one table of keys, found {found}"),
            ));
        };
        Ok(Table {
            source: self.source,
            path: self.path_to(key),
            offset,
            entries: Some(entries),
            known: vec![],
        })
    }

    fn parse<T>(&self, key: &str, value: &Value<'_>, parse: &impl Fn(&str) -> Parsed<T>) -> Result<T> {
        let parsed = self.text_of(value.get_ref()).and_then(|text| parse(text.trim()));
        parsed.map_err(|message| self.error_at(value.span().start, key, message))
    }

    fn content_of(&self, value: &'a DeValue<'a>) -> Parsed<Content<'a>> {
        let Some(("file", name)) = value.as_table().and_then(reference) else {
            return Ok((self.text_of(value)?.into(), None));
        };
        let path = self.source.named_path(name);
        self.source.page_paths.borrow_mut().push(path.clone());
        let mut bytes = vec![];
        std::fs::File::open(&path)
            .and_then(|file| file.take(MAX_CONTENT + 1).read_to_end(&mut bytes))
            .map_err(|error| format!("cannot read {}: {error}", path.display()))?;
        if bytes.len() as u64 > MAX_CONTENT {
            return Err(format!("{} is larger than 4 MiB; serve it from an origin", path.display()));
        }
        Ok((bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).to_vec(), Some(name)))
    }

    /// Every scalar is parsed from text, so that any of them can come from a variable or a file.
    fn text_of(&self, value: &DeValue<'_>) -> Parsed<String> {
        match value {
            DeValue::String(text) => Ok(text.to_string()),
            DeValue::Integer(number) => Ok(number.to_string()),
            DeValue::Float(number) => Ok(number.to_string()),
            DeValue::Boolean(flag) => Ok(flag.to_string()),
            DeValue::Table(table) => match reference(table) {
                Some(("env", name)) => {
                    self.source.named_variables.borrow_mut().push(name.into());
                    std::env::var(name).map_err(|_| format!("the environment variable {name} is not set"))
                }
                Some((_, path)) => {
                    let path = self.source.named_path(path);
                    std::fs::read_to_string(&path)
                        .map(|text| text.trim_start_matches('\u{feff}').to_owned())
                        .map_err(|error| account::cannot_read(&path, &error))
                }
                None => Err(r#"expected a value, { env = "NAME" } or { file = "path" }"#.into()),
            },
            other => Err(format!("expected a single value, found {}", other.type_str())),
        }
    }
}

/// The items of a list, or else the value alone.
pub fn items<'v, 'a>(value: &'v Value<'a>) -> &'v [Value<'a>] {
    match value.get_ref() {
        DeValue::Array(items) => items,
        _ => std::slice::from_ref(value),
    }
}

/// The two parts of `{ env = "NAME" }` or `{ file = "path" }`.
fn reference<'t>(table: &'t DeTable<'_>) -> Option<(&'t str, &'t str)> {
    if table.len() != 1 {
        return None;
    }
    let (kind, name) = table.iter().next()?;
    let kind: &str = kind.get_ref();
    matches!(kind, "env" | "file").then_some((kind, name.get_ref().as_str()?))
}
