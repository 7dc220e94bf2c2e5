//! Runs a vetted statement, and writes its rows as node-postgres would give them.

use std::collections::HashSet;

use serde::Deserialize;
use serde_json::{Value, json};
use tokio_postgres::types::Type;

use super::vet::vet;
use crate::{
    api::{ApiError, limits},
    store::{Db, DbError, Param},
};

pub struct Statement {
    sql: String,
    params: Vec<Value>,
}

impl Statement {
    /// `envelope` is superjson, whose `meta` we can do without: every parameter is bound as text.
    pub fn read(envelope: &str) -> Result<Self, ApiError> {
        #[derive(Deserialize)]
        struct Envelope {
            json: Query,
        }
        #[derive(Deserialize)]
        struct Query {
            sql: String,
            params: Option<Vec<Value>>,
        }
        let unreadable = |error| {
            ApiError::Refused(format!("the sql parameter must be {{\"json\":{{\"sql\":…,\"params\":[…]}}}}: {error}"))
        };
        let Envelope { json: Query { sql, params } } = serde_json::from_str(envelope).map_err(unreadable)?;
        Ok(Self { sql: vet(&sql).map_err(ApiError::Refused)?, params: params.unwrap_or_default() })
    }

    pub async fn run(&self, db: &Db) -> Result<String, ApiError> {
        let tx = db.begin("begin read only").await?;
        let prepared = tx.timed(async { Ok::<_, DbError>(tx.client()?.prepare(&self.sql).await?) }).await?;
        if prepared.params().len() != self.params.len() {
            return Err(ApiError::Refused(format!(
                "the statement takes {} parameters, and {} were given",
                prepared.params().len(),
                self.params.len()
            )));
        }

        // The client reads a row's values by position, so columns of one name must not collapse into one key.
        let mut taken = HashSet::new();
        let (mut fields, mut aliases, mut pieces) = (Vec::new(), Vec::new(), vec!["'{'".to_owned()]);
        for (index, column) in prepared.columns().iter().enumerate() {
            let mut key = column.name().to_owned();
            while !taken.insert(key.clone()) {
                key = format!("{key}_{index}");
            }
            let label = format!("{}{}:", if index == 0 { "" } else { "," }, json!(key)).replace('\'', "''");
            pieces.push(format!("'{label}' || coalesce(to_json(c{index}{})::text, 'null')", cast(column.type_())));
            fields.push(json!({ "name": key, "dataTypeID": column.type_().oid(), "format": "text" }));
            aliases.push(format!("c{index}"));
        }
        let sql = format!(
            "select left({} || '}}', {}) from ({}) as answer{} limit {}",
            pieces.join(" || "),
            limits::ANSWER_BYTES + 1,
            self.sql,
            if aliases.is_empty() { String::new() } else { format!("({})", aliases.join(", ")) },
            limits::SQL_ROWS + 1,
        );

        let as_given = |(param, kind): (&Value, &Type)| match param {
            // The client sends JSON as text already, which must not be quoted again.
            Value::String(text) if *kind == Type::JSON => serde_json::from_str(text).unwrap_or_else(|_| param.clone()),
            _ => param.clone(),
        };
        let params: Vec<_> = self.params.iter().zip(prepared.params()).map(as_given).collect();
        let (mut rows, mut count) = (String::new(), 0);
        let each = |row: &str| {
            count += 1;
            rows.extend([if count == 1 { "" } else { "," }, row]);
            match (count > limits::SQL_ROWS, rows.len() > limits::ANSWER_BYTES) {
                (true, _) => Err(ApiError::Refused(format!("over the limit on rows, which is {}", limits::SQL_ROWS))),
                (_, true) => Err(ApiError::Refused(format!(
                    "over the limit on an answer's size, which is {} MiB",
                    limits::ANSWER_BYTES >> 20
                ))),
                _ => Ok(()),
            }
        };
        tx.stream(&sql, &params.iter().map(|param| param as &dyn Param).collect::<Vec<_>>(), each).await?;
        tx.rollback().await?;
        // JSON that Postgres aggregates has line breaks, which would end an event of a live stream.
        Ok(format!(
            "{{\"command\":\"SELECT\",\"rowCount\":{count},\"rows\":[{}],\"fields\":{}}}",
            rows.replace(['\n', '\r'], " "),
            json!(fields)
        ))
    }
}

/// Types that JavaScript holds exactly stay as they are. The rest, big numbers included, are Postgres's text.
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
