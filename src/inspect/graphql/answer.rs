//! The tags of a query's answer, and those that a mutation's answer purges. An entity is an object with a `__typename`
//! and an `id`. A new entity matches no id, so an answer is also tagged with what could come to hold one.

use std::collections::BTreeSet;

use serde_json::{Map, Value};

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

pub fn tags(answer: &Value) -> Result<Vec<String>, Reason> {
    let has_errors =
        !answer["errors"].is_null() && answer["errors"].as_array().is_none_or(|errors| !errors.is_empty());
    let data = answer["data"].as_object().filter(|_| !has_errors).ok_or(Reason::GraphqlErrors)?;
    let mut walk = Walk::default();
    fields(data).for_each(|value| walk.visit(value, Position::default()));
    let entities = walk.entities.iter().map(|(kind, id)| format!("{kind}:{id}"));
    let listed = walk.listed.iter().map(|kind| format!("list:{kind}"));
    let fixed = [ALL].into_iter().chain(walk.has_untyped.then_some(UNTYPED));
    Ok(fixed.chain(walk.types).map(String::from).chain(entities).chain(listed).collect())
}

/// `answer` is `None` if it could not be read. A mutation that does not show what it changed purges every answer.
pub fn purged_by(answer: Option<&Value>) -> Vec<String> {
    let Some(answer) = answer else { return vec![ALL.into()] };
    let batch = answer.as_array().map_or(std::slice::from_ref(answer), Vec::as_slice);
    // An error below a mutation comes after it has written, and wipes out part of the answer or all of it.
    let is_deep = |error: &Value| error["path"].as_array().is_some_and(|path| path.len() > 1);
    let is_wiped = |one: &Value| {
        one.get("data").is_some_and(Value::is_null)
            || one["errors"].as_array().is_some_and(|all| all.iter().any(is_deep))
    };
    if batch.iter().any(is_wiped) {
        return vec![ALL.into()];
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
            return vec![ALL.into()];
        }
        tags.extend(walk.unidentified.into_iter().map(String::from));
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
