//! What a GraphQL request does. Anything that cannot be read counts as a mutation.

use apollo_parser::Parser;
use apollo_parser::cst::Definition;
use http::{HeaderMap, HeaderValue, header};
use serde::Deserialize;
use sha2::{Digest, Sha256};

use crate::policy::headers::{encoding, fields};

const MAX_DEPTH: usize = 64;
const MAX_TOKENS: usize = 30_000;

/// The SHA-256 of a persisted query's text.
pub type Hash = [u8; 32];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operation {
    Query,
    /// A query that comes with its hash, for the origin to remember. The hash is given if it is right, and the
    /// text has nothing but queries.
    Registration(Option<Hash>),
    /// Only the hash of a persisted operation.
    Persisted(Hash),
    /// A subscription, or a batch without a mutation.
    Other,
    Mutation,
}

/// serde refuses a field that comes twice, which the origin might read otherwise than we do.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Parameters {
    query: Option<String>,
    operation_name: Option<String>,
    extensions: Option<Extensions>,
    /// These name a stored operation, which a server may run in place of `query`.
    #[serde(alias = "queryId", alias = "doc_id")]
    document_id: Option<serde::de::IgnoredAny>,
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

/// `query` is the URL's, in which some servers look for the operation first.
pub fn of_body(headers: &HeaderMap, query: Option<&str>, body: &[u8]) -> Operation {
    let names_operation = form_urlencoded::parse(query.unwrap_or_default().as_bytes())
        .any(|(name, _)| ["query", "operationName", "extensions", "queryId", "documentId"].contains(&&*name));
    let read = || match &*fields::media_type(headers.get(header::CONTENT_TYPE).map(HeaderValue::as_bytes)) {
        _ if names_operation || encoding::is_encoded(headers) => None,
        "application/graphql" => {
            Parameters { query: Some(str::from_utf8(body).ok()?.into()), ..Default::default() }.operation()
        }
        "application/json" if body.trim_ascii_start().starts_with(b"[") => {
            let batch: Vec<Parameters> = serde_json::from_slice(body).ok()?;
            let only_reads = |one: &Parameters| {
                matches!(one.operation(), Some(Operation::Query | Operation::Registration(_)))
            };
            batch.iter().all(only_reads).then_some(Operation::Other)
        }
        "application/json" => serde_json::from_slice::<Parameters>(body).ok()?.operation(),
        _ => None,
    };
    read().unwrap_or(Operation::Mutation)
}

/// For a GET. One without the operation's text counts as a query, since servers run no mutation for a GET.
pub fn of_query_string(query: &str) -> Operation {
    let mut parameters = Parameters::default();
    for (name, value) in form_urlencoded::parse(query.as_bytes()) {
        let is_repeated = match &*name {
            "query" => parameters.query.replace(value.into()).is_some(),
            "operationName" => parameters.operation_name.replace(value.into()).is_some(),
            "extensions" => {
                std::mem::replace(&mut parameters.extensions, serde_json::from_str(&value).ok()).is_some()
            }
            _ => false,
        };
        if is_repeated {
            return Operation::Mutation;
        }
    }
    if parameters.query.is_none() {
        Operation::Query
    } else {
        parameters.operation().unwrap_or(Operation::Mutation)
    }
}

impl Parameters {
    fn operation(&self) -> Option<Operation> {
        self.document_id.is_none().then_some(())?;
        let hash =
            self.extensions.as_ref().and_then(|extensions| Some(extensions.persisted_query.as_ref()?.hash));
        let Some(text) = &self.query else { return hash.map(Operation::Persisted) };
        let all = operations(text)?;
        let wanted = self.operation_name.as_deref().filter(|name| !name.is_empty());
        let mut chosen = all.iter().filter(|(name, _)| wanted.is_none() || name.as_deref() == wanted);
        match (chosen.next()?.1, chosen.next(), hash) {
            (_, Some(_), _) => None,
            (Operation::Query, None, Some(hash)) => {
                let is_sure =
                    Sha256::digest(text)[..] == hash && all.iter().all(|(_, kind)| *kind == Operation::Query);
                Some(Operation::Registration(is_sure.then_some(hash)))
            }
            (kind, None, _) => Some(kind),
        }
    }
}

/// Each operation of a document, with its name.
fn operations(text: &str) -> Option<Vec<(Option<String>, Operation)>> {
    let tree = Parser::new(text).recursion_limit(MAX_DEPTH).token_limit(MAX_TOKENS).parse();
    (tree.errors().len() == 0).then_some(())?;
    let operation = |definition| {
        let Definition::OperationDefinition(operation) = definition else { return None };
        let kind = match operation.operation_type() {
            Some(kind) if kind.mutation_token().is_some() => Operation::Mutation,
            Some(kind) if kind.subscription_token().is_some() => Operation::Other,
            _ => Operation::Query,
        };
        Some((operation.name().map(|name| name.text().to_string()), kind))
    };
    Some(tree.document().definitions().filter_map(operation).collect())
}
