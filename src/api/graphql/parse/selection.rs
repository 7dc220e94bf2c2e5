//! Reads an operation with its variables: which fields it selects, and with what arguments.

use async_graphql::{
    Name, Pos, Positioned, Value, Variables,
    indexmap::IndexMap,
    parser::types::{Directive, Field, Selection, SelectionSet},
};
use async_graphql_value::Value as Written;

use super::document::Document;
use crate::api::{graphql::error::Failure, limits};

pub struct Operation<'a> {
    document: &'a Document,
    variables: &'a Variables,
}

/// A selected field. Several selections of the same response key are merged into one.
pub struct Selected<'a> {
    pub key: &'a str,
    pub name: &'a str,
    pub at: Pos,
    field: &'a Field,
    sets: Vec<&'a SelectionSet>,
}

impl<'a> Operation<'a> {
    pub fn new(document: &'a Document, variables: &'a Variables) -> Result<Self, Failure> {
        if variables.values().any(|value| depth(value) > limits::NESTING) {
            return Err(Failure::over_limit("nesting", limits::NESTING));
        }
        let operation = Self { document, variables };
        for variable in &document.operation.variable_definitions {
            let (name, kind) = (&variable.node.name.node, &variable.node.var_type.node);
            if !kind.nullable && matches!(operation.variable(name), None | Some(Value::Null)) {
                return Err(Failure::invalid(format!("the variable ${name} of type {kind} is required")));
            }
        }
        Ok(operation)
    }

    pub fn root(&self) -> Result<Vec<Selected<'a>>, Failure> {
        self.collect(&[&self.document.operation.selection_set.node])
    }

    pub fn inside(&self, parent: &Selected<'a>) -> Result<Vec<Selected<'a>>, Failure> {
        self.collect(&parent.sets)
    }

    /// The schema has no unions or interfaces, so a fragment that passed validation always applies.
    fn collect(&self, sets: &[&'a SelectionSet]) -> Result<Vec<Selected<'a>>, Failure> {
        let mut selected: Vec<Selected<'a>> = Vec::new();
        let mut left: Vec<_> = sets.iter().flat_map(|set| &set.items).rev().collect();
        while let Some(Positioned { node: selection, pos }) = left.pop() {
            if self.is_skipped(selection.directives())? {
                continue;
            }
            match selection {
                Selection::InlineFragment(fragment) => left.extend(fragment.node.selection_set.node.items.iter().rev()),
                Selection::FragmentSpread(spread) => {
                    let fragment = self.document.parsed.fragments.get(&spread.node.fragment_name.node);
                    left.extend(
                        fragment.iter().flat_map(|fragment| fragment.node.selection_set.node.items.iter().rev()),
                    );
                }
                Selection::Field(Positioned { node: field, .. }) => {
                    let (key, name, set) =
                        (field.response_key().node.as_str(), field.name.node.as_str(), &field.selection_set.node);
                    match selected.iter_mut().find(|earlier| earlier.key == key) {
                        Some(earlier) if earlier.name == name => earlier.sets.push(set),
                        Some(_) => return Err(Failure::invalid(format!("\"{key}\" names two different fields"))),
                        None => selected.push(Selected { key, name, at: *pos, field, sets: vec![set] }),
                    }
                }
            }
        }
        Ok(selected)
    }

    fn is_skipped(&self, directives: &[Positioned<Directive>]) -> Result<bool, Failure> {
        for Positioned { node: directive, .. } in directives {
            let condition =
                directive.get_argument("if").map(|value| self.resolve(&value.node, &mut limits::BODY_BYTES.clone()));
            match (directive.name.node.as_str(), condition.transpose()?.flatten()) {
                ("skip", Some(Value::Boolean(true))) | ("include", Some(Value::Boolean(false))) => return Ok(true),
                (name @ ("skip" | "include"), other) if !matches!(other, Some(Value::Boolean(_))) => {
                    return Err(Failure::invalid(format!("@{name} needs true or false")));
                }
                _ => {}
            }
        }
        Ok(false)
    }

    /// The argument's value. `None` if it is absent, null, or a variable that was not sent.
    pub fn argument(&self, field: &Selected<'_>, name: &str) -> Result<Option<Value>, Failure> {
        let mut room = 2 * limits::BODY_BYTES;
        let value = field.field.get_argument(name).map(|value| self.resolve(&value.node, &mut room)).transpose()?;
        Ok(value.flatten().filter(|value| *value != Value::Null))
    }

    fn variable(&self, name: &Name) -> Option<&'a Value> {
        let definitions = &self.document.operation.variable_definitions;
        let default =
            || definitions.iter().find(|variable| variable.node.name.node == *name)?.node.default_value.as_ref();
        self.variables.get(name).or_else(|| Some(&default()?.node))
    }

    /// Substitutes variables. One variable can be used many times, so each use is counted against `room`.
    fn resolve(&self, written: &Written, room: &mut usize) -> Result<Option<Value>, Failure> {
        Ok(Some(match written {
            Written::Variable(name) => {
                let Some(value) = self.variable(name) else { return Ok(None) };
                *room = room
                    .checked_sub(size(value))
                    .ok_or_else(|| Failure::over_limit("the size of an argument", 2 * limits::BODY_BYTES))?;
                value.clone()
            }
            Written::List(items) => Value::List(
                items
                    .iter()
                    .map(|item| Ok(self.resolve(item, room)?.unwrap_or_default()))
                    .collect::<Result<_, Failure>>()?,
            ),
            Written::Object(entries) => {
                let mut given = IndexMap::new();
                for (key, value) in entries {
                    given.extend(self.resolve(value, room)?.map(|value| (key.clone(), value)));
                }
                Value::Object(given)
            }
            literal => literal.clone().into_const().unwrap_or_default(),
        }))
    }
}

fn depth(value: &Value) -> usize {
    match value {
        Value::List(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(entries) => 1 + entries.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

/// The value's approximate length as JSON.
pub fn size(value: &Value) -> usize {
    2 + match value {
        Value::String(text) => text.len(),
        Value::List(items) => items.iter().map(size).sum(),
        Value::Object(entries) => entries.iter().map(|(key, value)| key.len() + size(value)).sum(),
        _ => 0,
    }
}
