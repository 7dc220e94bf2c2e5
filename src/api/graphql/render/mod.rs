//! Writes the database's nested arrays out as a GraphQL answer. Values are copied, never decoded.

mod event;
mod summary;

use std::fmt::Write;

use async_graphql::{PathSegment, ServerError};
use serde_json::value::RawValue;

use super::{
    error::{Failure, coded},
    plan::{PagePart, Start, encode_cursor},
    sql::{Fields, PageShape, Shape, type_name},
};
use crate::store::DbError;

/// Bounds the list of errors, since a nested field that fails does so once for every parent row.
const MOST_ERRORS: usize = 100;

#[derive(Clone, Copy)]
enum Step<'s> {
    Key(&'s str),
    Index(usize),
}

pub struct Renderer<'s> {
    pub json: String,
    pub errors: Vec<ServerError>,
    path: Vec<Step<'s>>,
    most_bytes: usize,
}

fn slot<'v>(slots: &[&'v RawValue], index: usize) -> Result<&'v str, Failure> {
    Ok(slots.get(index).ok_or_else(|| DbError::Unreadable("a value is missing".into()))?.get())
}

impl<'s> Renderer<'s> {
    /// The output begins with `start`.
    pub fn new(start: &str, most_bytes: usize) -> Self {
        Self { json: start.into(), errors: Vec::new(), path: Vec::new(), most_bytes }
    }

    /// `row` is a JSON array of the slots that `fields` refer to.
    pub fn row(&mut self, fields: &'s Fields, row: &str) -> Result<(), Failure> {
        self.slots(fields, &serde_json::from_str::<Vec<_>>(row)?)
    }

    fn slots(&mut self, fields: &'s Fields, slots: &[&RawValue]) -> Result<(), Failure> {
        self.object(fields, |out, shape| out.value(shape, slots))
    }

    fn object<S>(
        &mut self,
        fields: &'s Fields<S>,
        mut value: impl FnMut(&mut Self, &'s S) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        self.json.push('{');
        for (index, (key, shape)) in fields.iter().enumerate() {
            // A GraphQL name needs no escaping.
            self.json.extend([if index == 0 { "\"" } else { ",\"" }, key, "\":"]);
            self.path.push(Step::Key(key));
            value(self, shape)?;
            self.path.pop();
            if self.json.len() > self.most_bytes {
                return Err(Failure::TooLarge);
            }
        }
        self.json.push('}');
        Ok(())
    }

    fn value(&mut self, shape: &'s Shape, slots: &[&RawValue]) -> Result<(), Failure> {
        match shape {
            Shape::Constant(json) => self.json.push_str(json),
            Shape::Slot(index) => self.json.push_str(slot(slots, *index)?),
            Shape::Inline(fields) => self.slots(fields, slots)?,
            Shape::Row(index, _) if slot(slots, *index)? == "null" => self.json.push_str("null"),
            Shape::Row(index, fields) => self.row(fields, slot(slots, *index)?)?,
            Shape::Page(index, page) => self.page(page, slot(slots, *index)?)?,
            Shape::Summary(index, summary) => self.summary(summary, slot(slots, *index)?)?,
            Shape::EventText(index) => self.event_text(slot(slots, *index)?)?,
            Shape::EventDetails(index, fields) => self.details(fields, slot(slots, *index)?)?,
            Shape::Failed(message, at) => {
                self.json.push_str("null");
                if self.errors.len() < MOST_ERRORS {
                    let segment = |step: &Step<'_>| match *step {
                        Step::Key(key) => PathSegment::Field(key.into()),
                        Step::Index(index) => PathSegment::Index(index),
                    };
                    let error = ServerError::new(message, Some(*at)).with_path(self.path.iter().map(segment).collect());
                    self.errors.push(coded("BAD_REQUEST", error));
                }
            }
        }
        Ok(())
    }

    fn page(&mut self, page: &'s PageShape, json: &str) -> Result<(), Failure> {
        let (count, mut rows): (Option<u64>, Vec<Vec<&RawValue>>) = serde_json::from_str(json)?;
        let more = rows.len() > page.limit;
        rows.truncate(page.limit);
        if page.start == Start::Before {
            rows.reverse();
        }
        let cursor = |row: Option<&Vec<&RawValue>>| match row.zip(page.cursor_slot) {
            Some((row, index)) => Ok::<_, Failure>(format!("\"{}\"", encode_cursor(slot(row, index)?))),
            None => Ok("null".into()),
        };
        self.object(&page.fields, |out, part| {
            match part {
                PagePart::TypeName(name) => out.json += &type_name(name),
                PagePart::TotalCount => drop(write!(out.json, "{}", count.unwrap_or(0))),
                PagePart::Items(fields) => out.items(fields, &rows)?,
                PagePart::Info(fields) => out.object(fields, |out, name| {
                    out.json += &match name.as_str() {
                        "hasNextPage" => (more || page.start == Start::Before).to_string(),
                        "hasPreviousPage" => {
                            if page.start == Start::Before { more } else { page.start != Start::First }.to_string()
                        }
                        "startCursor" => cursor(rows.first())?,
                        "endCursor" => cursor(rows.last())?,
                        _ => type_name("PageInfo"),
                    };
                    Ok(())
                })?,
            }
            Ok(())
        })
    }

    fn items(&mut self, fields: &'s Fields, rows: &[Vec<&RawValue>]) -> Result<(), Failure> {
        self.json.push('[');
        for (index, row) in rows.iter().enumerate() {
            self.json.push_str(if index == 0 { "" } else { "," });
            self.path.push(Step::Index(index));
            self.slots(fields, row)?;
            self.path.pop();
        }
        self.json.push(']');
        Ok(())
    }
}
