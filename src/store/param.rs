//! Binds any serialisable value as a text parameter. Postgres parses it as the type that the statement implies.

use std::{error::Error, fmt};

use bytes::{BufMut, BytesMut};
use serde::Serialize;
use serde_json::Value;
use tokio_postgres::types::{Format, IsNull, Kind, ToSql, Type, to_sql_checked};

pub trait Param: Sync {
    fn write(&self, kind: &Type, out: &mut BytesMut) -> Result<IsNull, Box<dyn Error + Sync + Send>>;

    fn format(&self) -> Format {
        Format::Text
    }
}

impl<T: Serialize + Sync> Param for T {
    fn write(&self, kind: &Type, out: &mut BytesMut) -> Result<IsNull, Box<dyn Error + Sync + Send>> {
        if *kind == Type::JSON {
            serde_json::to_writer(out.writer(), self)?;
            return Ok(IsNull::No);
        }
        let text = match (serde_json::to_value(self)?, kind.kind()) {
            (Value::Null, _) => return Ok(IsNull::Yes),
            (Value::Array(items), Kind::Array(_)) => {
                format!("{{{}}}", items.into_iter().map(element).collect::<Vec<_>>().join(","))
            }
            (value, _) => plain(value),
        };
        out.put_slice(text.as_bytes());
        Ok(IsNull::No)
    }
}

fn plain(value: Value) -> String {
    if let Value::String(text) = value { text } else { value.to_string() }
}

fn element(value: Value) -> String {
    if value.is_null() {
        "NULL".into()
    } else {
        format!("\"{}\"", plain(value).replace('\\', "\\\\").replace('"', "\\\""))
    }
}

pub struct Bound<'a>(pub &'a dyn Param);

impl fmt::Debug for Bound<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a parameter")
    }
}

impl ToSql for Bound<'_> {
    fn to_sql(&self, kind: &Type, out: &mut BytesMut) -> Result<IsNull, Box<dyn Error + Sync + Send>> {
        self.0.write(kind, out)
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    fn encode_format(&self, _: &Type) -> Format {
        self.0.format()
    }

    to_sql_checked!();
}
