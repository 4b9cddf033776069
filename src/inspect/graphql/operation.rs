//! What a GraphQL request does. Where a server could read it in several ways, a mutation in any of them counts.

use std::sync::LazyLock;

use apollo_parser::Parser;
use apollo_parser::cst::{CstNode, Definition, Field, Name, OperationDefinition, Selection};
use http::{HeaderMap, HeaderValue, header};
use regex::bytes::Regex;
use serde::Deserialize;
use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::policy::Request;
use crate::policy::headers::{encoding, fields};

const MAX_DEPTH: usize = 64;
const MAX_TOKENS: usize = 30_000;

/// The SHA-256 of a persisted operation's text.
pub type Hash = [u8; 32];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// With `renames_id`, as in `id: databaseId`, an id in its answer need not be the one that a mutation gives.
    Query {
        renames_id: bool,
    },
    /// It changes nothing, and yet the origin must see it: a subscription, a batch, or a query to be persisted.
    OtherRead,
    Mutation(Mutation),
    /// It cannot be parsed, and has the word `mutation` or is compressed.
    LikelyMutation,
    /// It does not show what it does.
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Mutation {
    /// False if the request might as well be a query.
    pub is_certain: bool,
    /// One of its fields may have written before another failed.
    pub has_several_fields: bool,
    pub renames_id: bool,
}

pub struct Operation {
    pub kind: Kind,
    /// It came with the right hash of its text. A request with only that hash is of this kind.
    pub persists: Option<(Hash, Kind)>,
}

/// serde refuses a field that comes twice, which the origin might read otherwise than we do.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Parameters {
    query: Option<String>,
    operation_name: Option<String>,
    extensions: Option<Extensions>,
    /// These name a stored operation.
    #[serde(alias = "queryId", alias = "doc_id")]
    document_id: Option<Value>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Extensions {
    persisted_query: Option<PersistedQuery>,
}

#[derive(Deserialize)]
struct PersistedQuery {
    #[serde(rename = "sha256Hash", with = "hex")]
    hash: Hash,
}

/// Gives the kind of a persisted operation whose text has been seen.
type Recall<'a> = &'a dyn Fn(&Hash) -> Option<Kind>;

impl Mutation {
    pub const SUSPECTED: Self = Self { is_certain: false, ..Self::UNREAD };
    pub const UNREAD: Self = Self { is_certain: true, has_several_fields: false, renames_id: false };
}

/// For a request that has reached the cache.
pub fn of_request(request: &Request) -> Kind {
    let query = request.target.query();
    // It would not be here unless its hash was known as a query's.
    let as_query = |_: &Hash| Some(Kind::Query { renames_id: false });
    if let Some(content) = &request.content {
        return of_body(&request.headers, query, &content.bytes, &as_query).kind;
    }
    match Parameters::of_url(query) {
        // Servers run no mutation for a GET.
        Some(Parameters { query: None, .. }) => Kind::Query { renames_id: false },
        Some(parameters) => parameters.operation(&Parameters::default(), &as_query).kind,
        None => Kind::Unknown,
    }
}

/// `query` is the URL's, in which some servers look first.
pub fn of_body(headers: &HeaderMap, query: Option<&str>, body: &[u8], recall: Recall<'_>) -> Operation {
    if encoding::is_encoded(headers) {
        return Operation::of(Kind::LikelyMutation);
    }
    let read = || {
        let in_url = Parameters::of_url(query)?;
        let in_body = match &*fields::media_type(headers.get(header::CONTENT_TYPE).map(HeaderValue::as_bytes))
        {
            "application/graphql" => {
                Parameters { query: Some(str::from_utf8(body).ok()?.into()), ..Default::default() }
            }
            "application/json" if body.trim_ascii_start().starts_with(b"[") => {
                let batch: Vec<Parameters> = serde_json::from_slice(body).ok()?;
                let kinds = batch.iter().map(|one| one.operation(&Parameters::default(), recall).kind);
                let of_url =
                    in_url.names_operation().then(|| in_url.operation(&Parameters::default(), recall).kind);
                return Some(Operation::of(kinds.chain(of_url).fold(Kind::OtherRead, either)));
            }
            "application/json" => serde_json::from_slice(body).ok()?,
            _ => return None,
        };
        Some(match (in_body.names_operation(), in_url.names_operation()) {
            (_, false) => in_body.operation(&in_url, recall),
            (false, true) => in_url.operation(&in_body, recall),
            (true, true) => Operation::of(either(
                in_body.operation(&in_url, recall).kind,
                in_url.operation(&in_body, recall).kind,
            )),
        })
    };
    read().unwrap_or_else(|| {
        Operation::of(either(of_unreadable(body), of_unreadable(query.unwrap_or_default().as_bytes())))
    })
}

/// For what cannot be parsed, such as an upload or the start of a long body. A mutation must have the word in it.
pub fn of_unreadable(bytes: &[u8]) -> Kind {
    static KEYWORD: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?-u)(\b|\\[nrt]|%..)mutation\b").expect("a valid pattern"));
    if KEYWORD.is_match(bytes) { Kind::LikelyMutation } else { Kind::Unknown }
}

/// The kind of a request that may do either.
fn either(one: Kind, other: Kind) -> Kind {
    match (one, other) {
        (Kind::Mutation(one), Kind::Mutation(other)) => Kind::Mutation(Mutation {
            has_several_fields: true,
            renames_id: one.renames_id || other.renames_id,
            ..one
        }),
        (mutation @ Kind::Mutation(_), _) | (_, mutation @ Kind::Mutation(_)) => mutation,
        (Kind::LikelyMutation, _) | (_, Kind::LikelyMutation) => Kind::LikelyMutation,
        (Kind::Unknown, _) | (_, Kind::Unknown) => Kind::Unknown,
        (Kind::OtherRead, _) | (_, Kind::OtherRead) => Kind::OtherRead,
        (Kind::Query { renames_id: one }, Kind::Query { renames_id: other }) => {
            Kind::Query { renames_id: one || other }
        }
    }
}

impl Operation {
    fn of(kind: Kind) -> Self {
        Self { kind, persists: None }
    }
}

impl Parameters {
    /// `None` if one of them comes twice.
    fn of_url(query: Option<&str>) -> Option<Self> {
        let mut parameters = Self::default();
        for (name, value) in form_urlencoded::parse(query.unwrap_or_default().as_bytes()) {
            let is_repeated = match &*name {
                "query" => parameters.query.replace(value.into()).is_some(),
                "operationName" => parameters.operation_name.replace(value.into()).is_some(),
                "extensions" => {
                    std::mem::replace(&mut parameters.extensions, serde_json::from_str(&value).ok()).is_some()
                }
                "documentId" | "queryId" | "doc_id" => parameters.document_id.replace(value.into()).is_some(),
                _ => false,
            };
            if is_repeated {
                return None;
            }
        }
        Some(parameters)
    }

    fn names_operation(&self) -> bool {
        self.query.is_some() || self.document_id.is_some() || self.hash_to_persist().is_some()
    }

    fn hash_to_persist(&self) -> Option<Hash> {
        Some(self.extensions.as_ref()?.persisted_query.as_ref()?.hash)
    }

    fn hash(&self) -> Option<Hash> {
        let of_document = || {
            let id = self.document_id.as_ref()?.as_str()?;
            hex::FromHex::from_hex(id.strip_prefix("sha256:").unwrap_or(id)).ok()
        };
        self.hash_to_persist().or_else(of_document)
    }

    /// `others` are the same request's parameters from elsewhere, where its operation may be named instead.
    fn operation(&self, others: &Self, recall: Recall<'_>) -> Operation {
        let Some(text) = &self.query else {
            return Operation::of(self.hash().and_then(|hash| recall(&hash)).unwrap_or(Kind::Unknown));
        };
        let Some(all) = operations(text) else { return Operation::of(of_unreadable(text.as_bytes())) };
        let is_named = |name: &Option<String>| {
            name.is_some() && [&self.operation_name, &others.operation_name].contains(&name)
        };
        let named = all.iter().filter(|(name, _)| is_named(name)).map(|(_, kind)| *kind).reduce(either);
        let any = all.iter().map(|(_, kind)| *kind).reduce(either).unwrap_or(Kind::Unknown);
        let kind = match named.unwrap_or(any) {
            Kind::Query { .. } if self.hash_to_persist().is_some() => Kind::OtherRead,
            kind => kind,
        };
        // Without its text, an answer cannot be seen to have renamed ids, so such a query is not stored.
        let by_hash = if any == (Kind::Query { renames_id: true }) { Kind::OtherRead } else { any };
        let hash = self.hash().filter(|hash| Sha256::digest(text)[..] == *hash);
        Operation { kind, persists: hash.map(|hash| (hash, by_hash)) }
    }
}

/// Each operation of a document, with its name.
fn operations(text: &str) -> Option<Vec<(Option<String>, Kind)>> {
    let tree = Parser::new(text).recursion_limit(MAX_DEPTH).token_limit(MAX_TOKENS).parse();
    if tree.errors().len() > 0 {
        return None;
    }
    let document = tree.document();
    let renames_id =
        document.syntax().descendants().filter_map(Field::cast).any(|field| is_renamed_id(&field));
    let operation = |definition| {
        let Definition::OperationDefinition(operation) = definition else { return None };
        let kind = match operation.operation_type() {
            Some(kind) if kind.mutation_token().is_some() => Kind::Mutation(Mutation {
                is_certain: true,
                has_several_fields: has_several_fields(&operation),
                renames_id,
            }),
            Some(kind) if kind.subscription_token().is_some() => Kind::OtherRead,
            _ => Kind::Query { renames_id },
        };
        Some((text_of(operation.name()), kind))
    };
    Some(document.definitions().filter_map(operation).collect())
}

fn is_renamed_id(field: &Field) -> bool {
    let alias = text_of(field.alias().and_then(|alias| alias.name()));
    matches!(alias.as_deref(), Some("id" | "_id")) && alias != text_of(field.name())
}

/// A fragment may hold any number.
fn has_several_fields(operation: &OperationDefinition) -> bool {
    let selections: Vec<_> = operation.selection_set().into_iter().flat_map(|set| set.selections()).collect();
    !matches!(selections[..], [Selection::Field(_)])
}

fn text_of(name: Option<Name>) -> Option<String> {
    name.map(|name| name.text().to_string())
}
