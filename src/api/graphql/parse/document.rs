//! Checks a query's size, parses it and validates it. The result is cached by the query's text.

use std::sync::Arc;

use async_graphql::{
    Request, Response,
    async_trait::async_trait,
    dynamic::Schema,
    extensions::{Extension, ExtensionContext, ExtensionFactory, NextExecute},
    parser::{
        Error as ParseError, parse_query,
        types::{BaseType, ExecutableDocument, OperationDefinition, Selection, SelectionSet, Type},
    },
};

use super::schema;
use crate::api::{
    graphql::error::{Failure, coded},
    limits,
};

/// The total length of the cached query texts. A parsed query takes some tens of times as much memory as its text.
const REMEMBERED_BYTES: u64 = 512 << 10;

pub struct Engine {
    schema: Schema,
    valid: moka::sync::Cache<(String, Option<String>), Arc<Document>>,
}

/// A valid document, and the operation to run.
pub struct Document {
    pub parsed: ExecutableDocument,
    pub operation: OperationDefinition,
}

impl Engine {
    pub fn new() -> anyhow::Result<Self> {
        let schema =
            schema::builder().limit_recursive_depth(2 * limits::NESTING).extension(StopAfterValidation).finish()?;
        let weight = |(query, name): &(String, Option<String>), _: &_| {
            (query.len() + name.as_ref().map_or(0, String::len) + 200) as u32
        };
        Ok(Self { schema, valid: moka::sync::Cache::builder().weigher(weight).max_capacity(REMEMBERED_BYTES).build() })
    }

    pub async fn document(&self, request: &Request) -> Result<Arc<Document>, Failure> {
        let key = (request.query.clone(), request.operation_name.clone().filter(|name| !name.is_empty()));
        if let Some(document) = self.valid.get(&key) {
            return Ok(document);
        }
        let unclosed = || Failure::request("GRAPHQL_PARSE_FAILED", "a string is never closed", None);
        if nesting(&request.query).ok_or_else(unclosed)? > limits::NESTING {
            return Err(Failure::over_limit("nesting", limits::NESTING));
        }
        let parsed = parse_query(&request.query).map_err(|error| match error {
            ParseError::RecursionLimitExceeded => Failure::over_limit("nesting of fields", limits::FIELD_NESTING),
            error => Failure::Request(vec![coded("GRAPHQL_PARSE_FAILED", error.into())]),
        })?;
        let operation = choose(&parsed, key.1.as_deref())?.clone();
        self.check_size(&parsed)?;

        // Validate without variables, so that the cached result holds for any. They are checked when they are used.
        let mut validation = Request::new("").data(ValidateOnly);
        validation.operation_name.clone_from(&key.1);
        validation.set_parsed_query(parsed.clone());
        let errors = self.schema.execute(validation).await.errors;
        if !errors.is_empty() {
            return Err(Failure::Request(
                errors.into_iter().take(20).map(|error| coded("GRAPHQL_VALIDATION_FAILED", error)).collect(),
            ));
        }
        let document = Arc::new(Document { parsed, operation });
        self.valid.insert(key, document.clone());
        Ok(document)
    }

    /// Answers `__schema` and `__type`, and gives null for every other field.
    pub async fn introspect(&self, request: &Request, document: &Document) -> Response {
        let mut again = Request::new("").variables(request.variables.clone()).only_introspection();
        again.operation_name = request.operation_name.clone().filter(|name| !name.is_empty());
        again.set_parsed_query(document.parsed.clone());
        self.schema.execute(again).await
    }

    /// Checks the limits with fragments expanded. It must run before validation, which expands them without a limit.
    fn check_size(&self, parsed: &ExecutableDocument) -> Result<(), Failure> {
        let mut size = Size { parsed, fields: 0, aliases: 0, introspections: 0 };
        for (_, operation) in parsed.operations.iter() {
            (size.aliases, size.introspections) = (0, 0);
            size.add(&operation.node.selection_set.node, 1, 0)?;
            // The validator panics on a default value of a type that does not exist.
            for variable in &operation.node.variable_definitions {
                let name = innermost(&variable.node.var_type.node);
                if !self.schema.registry().types.contains_key(name) {
                    return Err(Failure::invalid(format!("Unknown type \"{name}\"")));
                }
            }
        }
        size.fields = 0;
        parsed.fragments.values().try_for_each(|fragment| {
            (size.aliases, size.introspections) = (0, 0);
            size.add(&fragment.node.selection_set.node, 1, 0)
        })
    }
}

fn innermost(kind: &Type) -> &str {
    match &kind.base {
        BaseType::Named(name) => name,
        BaseType::List(item) => innermost(item),
    }
}

fn choose<'a>(parsed: &'a ExecutableDocument, wanted: Option<&str>) -> Result<&'a OperationDefinition, Failure> {
    let mut fitting =
        parsed.operations.iter().filter(|(name, _)| wanted.is_none() || name.map(|name| name.as_str()) == wanted);
    let message = match (fitting.next(), fitting.next()) {
        (Some((_, operation)), None) => return Ok(&operation.node),
        (None, _) => "there is no operation of that name",
        (Some(_), Some(_)) => "there are several operations, so operationName must name one",
    };
    Err(Failure::request("OPERATION_RESOLUTION_FAILURE", message, None))
}

/// How deep the brackets go, outside strings and comments. `None` if a string never ends.
fn nesting(query: &str) -> Option<usize> {
    let (mut rest, mut depth, mut deepest) = (query.as_bytes(), 0_usize, 0);
    while let Some((byte, after)) = rest.split_first() {
        rest = match byte {
            b'"' if after.starts_with(b"\"\"") => skip_past(&after[2..], b"\"\"\"", &[b"\\\"\"\""])?,
            b'"' => skip_past(after, b"\"", &[b"\\\\", b"\\\""])?,
            b'#' => &after[after.iter().position(|byte| b"\n\r".contains(byte)).unwrap_or(after.len())..],
            _ => after,
        };
        match byte {
            b'{' | b'[' | b'(' => depth += 1,
            b'}' | b']' | b')' => depth = depth.saturating_sub(1),
            _ => {}
        }
        deepest = deepest.max(depth);
    }
    Some(deepest)
}

fn skip_past<'a>(mut rest: &'a [u8], end: &[u8], escapes: &[&[u8]]) -> Option<&'a [u8]> {
    while !rest.is_empty() {
        if let Some(after) = rest.strip_prefix(end) {
            return Some(after);
        }
        rest = escapes.iter().find_map(|escape| rest.strip_prefix(*escape)).unwrap_or(&rest[1..]);
    }
    None
}

struct Size<'a> {
    parsed: &'a ExecutableDocument,
    fields: usize,
    aliases: usize,
    introspections: usize,
}

impl Size<'_> {
    fn add(&mut self, set: &SelectionSet, depth: usize, lists: usize) -> Result<(), Failure> {
        for selection in &set.items {
            self.fields += 1;
            let (inner, lists) = match &selection.node {
                Selection::Field(field) => {
                    let name = field.node.name.node.as_str();
                    let is_list = matches!(name, "fields" | "inputFields" | "interfaces" | "possibleTypes" | "types");
                    self.aliases += usize::from(field.node.alias.is_some());
                    self.introspections +=
                        usize::from(matches!(name, "__schema" | "types") || is_list && field.node.alias.is_some());
                    (Some(&field.node.selection_set.node), lists + usize::from(is_list))
                }
                Selection::InlineFragment(fragment) => (Some(&fragment.node.selection_set.node), lists),
                Selection::FragmentSpread(spread) => (
                    self.parsed
                        .fragments
                        .get(&spread.node.fragment_name.node)
                        .map(|fragment| &fragment.node.selection_set.node),
                    lists,
                ),
            };
            for (what, count, limit) in [
                ("nesting", depth, limits::NESTING),
                ("fields", self.fields, limits::FIELDS),
                ("aliases", self.aliases, limits::ALIASES),
                ("nested introspection lists", lists, limits::INTROSPECTION_LISTS),
                ("copies of the schema", self.introspections.div_ceil(2), limits::INTROSPECTION_ROOTS),
            ] {
                if count > limit {
                    return Err(Failure::over_limit(what, limit));
                }
            }
            inner.map_or(Ok(()), |inner| self.add(inner, depth + 1, lists))?;
        }
        Ok(())
    }
}

struct ValidateOnly;

/// Ends a request after validation, because async-graphql has no call that only validates.
struct StopAfterValidation;

impl ExtensionFactory for StopAfterValidation {
    fn create(&self) -> Arc<dyn Extension> {
        Arc::new(Self)
    }
}

#[async_trait]
impl Extension for StopAfterValidation {
    async fn execute(
        &self,
        context: &ExtensionContext<'_>,
        operation: Option<&str>,
        next: NextExecute<'_>,
    ) -> Response {
        if context.data_opt::<ValidateOnly>().is_some() {
            Response::default()
        } else {
            next.run(context, operation).await
        }
    }
}
