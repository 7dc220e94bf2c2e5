//! Runs a vetted statement, and writes its rows as node-postgres would give them, or as CSV.

use std::collections::HashSet;

use serde::Deserialize;
use serde_json::{Map, Value, json};
use tokio_postgres::{Column, types::Type};

use super::{
    Catalog,
    confine::{self, SizeLimits},
    resolve::Resolver,
    vet::{parse, vet},
};
use crate::{
    api::{
        ApiError, csv, limits,
        load::{MemoryPermit, ResponseBody},
    },
    store::{Db, DbError, Param},
};

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    Json,
    Csv,
    /// JSON as a server-sent event.
    #[serde(skip)]
    Event,
}

/// A statement as the client sent it. Every parameter is bound as text.
#[derive(Deserialize)]
pub struct Unvetted {
    pub sql: String,
    pub params: Option<Vec<Value>>,
}

impl Unvetted {
    /// Reads `@ponder/client`'s superjson envelope. Its `meta` is not needed.
    pub fn from_envelope(envelope: &str) -> Result<Self, ApiError> {
        #[derive(Deserialize)]
        struct Envelope {
            json: Unvetted,
        }
        let unreadable = |error| {
            ApiError::Refused(format!("the sql parameter must be {{\"json\":{{\"sql\":…,\"params\":[…]}}}}: {error}"))
        };
        Ok(serde_json::from_str::<Envelope>(envelope).map_err(unreadable)?.json)
    }
}

pub struct Statement {
    /// The statement without size checks, which would change its columns' names. It is only prepared, to learn its
    /// columns and parameters.
    resolved: String,
    confined: String,
    begin: String,
    params: Vec<Value>,
}

impl Statement {
    pub fn new(Unvetted { sql, params }: Unvetted, catalog: &Catalog) -> Result<Self, ApiError> {
        Self::prepare(&sql, params.unwrap_or_default(), catalog).map_err(ApiError::Refused)
    }

    /// The statement is walked twice, because the limits on its values depend on the cost of the whole.
    fn prepare(sql: &str, mut params: Vec<Value>, catalog: &Catalog) -> Result<Self, String> {
        let vetted = vet(sql)?;
        let (mut resolved, mut confined) = (parse(&vetted)?, parse(&vetted)?);
        let mut resolver = Resolver::new(catalog, &mut params, None);
        let cost = resolver.query(&mut resolved)?.cost;
        let begin = confine::begin(cost, resolver.has_intersect_or_except);
        Resolver::new(catalog, &mut params, Some(SizeLimits::for_statement(cost))).query(&mut confined)?;
        Ok(Self { resolved: resolved.to_string(), confined: confined.to_string(), begin, params })
    }

    pub async fn run(&self, db: &Db, format: Format, mut permit: MemoryPermit) -> Result<ResponseBody, ApiError> {
        let tx = db.begin(&self.begin).await?;
        let prepared = tx.timed(async { Ok::<_, DbError>(tx.client()?.prepare(&self.resolved).await?) }).await?;
        if prepared.params().len() != self.params.len() {
            let (taken, given) = (prepared.params().len(), self.params.len());
            return Err(ApiError::Refused(format!("the statement takes {taken} parameters, and {given} were given")));
        }
        let as_given = |(param, kind): (&Value, &Type)| match param {
            // The client sends JSON as text already, which must not be quoted again.
            Value::String(text) if *kind == Type::JSON => serde_json::from_str(text).unwrap_or_else(|_| param.clone()),
            _ => param.clone(),
        };
        let params: Vec<_> = self.params.iter().zip(prepared.params()).map(as_given).collect();
        let (keys, mut count) = (keys(prepared.columns()), 0);
        let mut out = match format {
            Format::Json => b"{\"command\":\"SELECT\",\"rows\":[".to_vec(),
            Format::Event => b"data: {\"command\":\"SELECT\",\"rows\":[".to_vec(),
            Format::Csv => Vec::new(),
        };
        if format == Format::Csv {
            csv::write_line(&mut out, keys.iter().map(String::as_str));
        }

        let each = |row: &str| {
            count += 1;
            if count > limits::SQL_ROWS {
                return Err(ApiError::Refused(format!("over the limit on rows, which is {}", limits::SQL_ROWS)));
            } else if out.len() + row.len() > limits::ANSWER_BYTES {
                let most = limits::ANSWER_BYTES >> 20;
                return Err(ApiError::Refused(format!("over the limit on an answer's size, which is {most} MiB")));
            }
            permit.resize(out.len() + row.len())?;
            if format == Format::Csv {
                return write_csv(&mut out, row);
            }
            out.extend((count > 1).then_some(b','));
            // JSON that Postgres aggregates has line breaks, which would end an event of a live stream.
            out.extend(row.bytes().map(|byte| if matches!(byte, b'\n' | b'\r') { b' ' } else { byte }));
            Ok(())
        };
        let sql = self.as_json_rows(prepared.columns(), &keys);
        tx.stream(&sql, &params.iter().map(|param| param as &dyn Param).collect::<Vec<_>>(), each).await?;
        tx.rollback().await?;

        if format != Format::Csv {
            let field = |(column, key): (&Column, _)| json!({ "name": key, "dataTypeID": column.type_().oid(), "format": "text" });
            let fields = Value::from_iter(prepared.columns().iter().zip(&keys).map(field));
            let end = if format == Format::Event { "\n\n" } else { "" };
            out.extend(format!("],\"rowCount\":{count},\"fields\":{fields}}}{end}").bytes());
        }
        Ok(ResponseBody { bytes: out.into(), _permit: permit })
    }

    fn as_json_rows(&self, columns: &[Column], keys: &[String]) -> String {
        let pieces = columns.iter().zip(keys).enumerate().map(|(index, (column, key))| {
            let label = format!("{}{}:", if index == 0 { "" } else { "," }, json!(key)).replace('\'', "''");
            format!("'{label}', coalesce(to_json(c{index}{})::text, 'null'), ", cast(column.type_()))
        });
        let aliases = Vec::from_iter((0..columns.len()).map(|index| format!("c{index}"))).join(", ");
        format!(
            "select left(array_to_string(array['{{', {}'}}'], ''), {}) from ({}) as answer{} limit {}",
            String::from_iter(pieces),
            limits::ANSWER_BYTES + 1,
            self.confined,
            if aliases.is_empty() { aliases } else { format!("({aliases})") },
            limits::SQL_ROWS + 1,
        )
    }
}

/// The client reads a row's values by position, so columns of one name must not collapse into one key.
fn keys(columns: &[Column]) -> Vec<String> {
    let mut taken = HashSet::new();
    let key = |(index, column): (usize, &Column)| {
        let mut key = column.name().to_owned();
        while !taken.insert(key.clone()) {
            key = format!("{key}_{index}");
        }
        key
    };
    columns.iter().enumerate().map(key).collect()
}

fn write_csv(out: &mut Vec<u8>, row: &str) -> Result<(), ApiError> {
    let row: Map<String, Value> = serde_json::from_str(row).map_err(DbError::from)?;
    let cell = |value| match value {
        Value::Null => String::new(),
        Value::String(text) => text,
        other => other.to_string(),
    };
    csv::write_line(out, Vec::from_iter(row.into_values().map(cell)).iter().map(String::as_str));
    Ok(())
}

/// The cast for a result column. Types that JavaScript holds exactly need none. All others, including big numbers, are
/// sent as text.
fn cast(kind: &Type) -> &'static str {
    match *kind {
        Type::BOOL | Type::INT2 | Type::INT4 | Type::FLOAT4 | Type::FLOAT8 | Type::JSON | Type::JSONB => "",
        Type::BOOL_ARRAY
        | Type::INT2_ARRAY
        | Type::INT4_ARRAY
        | Type::FLOAT8_ARRAY
        | Type::TEXT_ARRAY
        | Type::JSON_ARRAY => "",
        Type::INT8_ARRAY | Type::NUMERIC_ARRAY => "::text[]",
        _ => "::text",
    }
}
