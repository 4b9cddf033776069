//! The tags of a query's answer, and those that a mutation's answer purges. An entity is an object with a `__typename`
//! and an `id`. A new entity matches no id, so an answer is also tagged with what could come to hold one.

use std::collections::BTreeSet;

use http::StatusCode;
use serde_json::{Map, Value};

use super::Mutation;
use crate::observe::Reason;

/// On every answer.
const ALL: &str = "graphql";
/// On one that has a part whose type it does not show, such as an empty list or a count.
const UNTYPED: &str = "graphql:untyped";

#[derive(Clone, Copy, Default)]
struct Position {
    in_entity: bool,
    /// In a list, with no entity between.
    in_list: bool,
}

#[derive(Default)]
struct Walk<'a> {
    /// Each entity's type and id.
    entities: BTreeSet<(&'a str, String)>,
    types: BTreeSet<&'a str>,
    /// Types that stand in a list or without an id, so that a change to any entity of theirs may show.
    listed: BTreeSet<&'a str>,
    has_untyped: bool,
    /// Types that stand without an id.
    unidentified: BTreeSet<&'a str>,
    has_id_without_type: bool,
}

/// With `renames_id`, a mutation may know an entity by another id, so a change to any entity of its type purges the answer.
pub fn tags(answer: &Value, renames_id: bool) -> Result<Vec<String>, Reason> {
    let has_errors =
        !answer["errors"].is_null() && answer["errors"].as_array().is_none_or(|errors| !errors.is_empty());
    let data = answer["data"].as_object().filter(|_| !has_errors).ok_or(Reason::GraphqlErrors)?;
    let mut walk = Walk::default();
    fields(data).for_each(|value| walk.visit(value, Position::default()));
    let entities = walk.entities.iter().map(|(kind, id)| format!("{kind}:{id}"));
    let listed = if renames_id { &walk.types } else { &walk.listed };
    let listed: Vec<_> = listed.iter().map(|kind| format!("list:{kind}")).collect();
    let fixed = [ALL].into_iter().chain(walk.has_untyped.then_some(UNTYPED));
    Ok(fixed.chain(walk.types).map(String::from).chain(entities).chain(listed).collect())
}

/// What a mutation purges that does not show what it changed. What may be only a query never purges every answer.
pub fn purged_by_unknown(mutation: Mutation) -> Vec<String> {
    if mutation.is_certain { vec![ALL.into()] } else { vec![] }
}

/// `answer` is `None` if it could not be read.
pub fn purged_by(mutation: Mutation, status: StatusCode, answer: Option<&Value>) -> Vec<String> {
    let Some(answer) = answer else {
        return if status.is_success() { purged_by_unknown(mutation) } else { vec![] };
    };
    let batch = answer.as_array().map_or(std::slice::from_ref(answer), Vec::as_slice);
    // An error below a mutation comes after it has written, and wipes out part of the answer or all of it.
    let is_deep = |error: &Value| error["path"].as_array().is_some_and(|path| path.len() > 1);
    // A refusal's status belongs to the field that failed, and the fields before it have written all the same.
    let may_have_written = status.is_success() || (status.is_client_error() && mutation.has_several_fields);
    let is_wiped = |one: &Value| {
        (may_have_written && one.get("data").is_some_and(Value::is_null))
            || one["errors"].as_array().is_some_and(|all| all.iter().any(is_deep))
    };
    if batch.iter().any(is_wiped) {
        return purged_by_unknown(mutation);
    }
    let mut tags = BTreeSet::new();
    for (answer, result) in batch
        .iter()
        .flat_map(|one| one["data"].as_object().into_iter().flat_map(fields).map(move |result| (one, result)))
    {
        let mut walk = Walk::default();
        walk.visit(result, Position::default());
        // A null beside an error is a mutation that has failed.
        if walk.has_id_without_type
            || walk.entities.is_empty() && (!result.is_null() || answer["errors"].is_null())
        {
            return purged_by_unknown(mutation);
        }
        let whole_types = if mutation.renames_id { walk.types } else { walk.unidentified };
        tags.extend(whole_types.into_iter().map(String::from));
        for (kind, id) in &walk.entities {
            tags.extend([format!("{kind}:{id}"), format!("list:{kind}"), UNTYPED.into()]);
        }
    }
    tags.into_iter().collect()
}

impl<'a> Walk<'a> {
    /// JSON is parsed to a depth of 128, which bounds this too.
    fn visit(&mut self, value: &'a Value, place: Position) {
        let object = match value {
            Value::Object(object) => object,
            Value::Array(items) if items.is_empty() => return self.has_untyped = true,
            Value::Array(items) => {
                return items.iter().for_each(|item| self.visit(item, Position { in_list: true, ..place }));
            }
            _ => return self.has_untyped |= !place.in_entity,
        };
        let inner = match (object.get("__typename").and_then(Value::as_str), id_of(object)) {
            (Some(kind), Some(id)) => {
                self.types.insert(kind);
                self.entities.insert((kind, id));
                self.listed.extend(place.in_list.then_some(kind));
                Position { in_entity: true, in_list: false }
            }
            (Some(kind), None) => {
                self.types.insert(kind);
                self.listed.insert(kind);
                self.unidentified.insert(kind);
                place
            }
            (None, id) => {
                self.has_id_without_type |= id.is_some();
                self.has_untyped = true;
                place
            }
        };
        fields(object).for_each(|value| self.visit(value, inner));
    }
}

fn fields(object: &Map<String, Value>) -> impl Iterator<Item = &Value> {
    object.iter().filter(|(name, _)| *name != "__typename").map(|(_, value)| value)
}

/// `7` and `"7"` are one id.
fn id_of(object: &Map<String, Value>) -> Option<String> {
    match object.get("id").or(object.get("_id"))? {
        Value::String(id) if !id.contains(['\n', '\r']) => Some(id.clone()),
        Value::Number(id) => Some(id.to_string()),
        _ => None,
    }
}
