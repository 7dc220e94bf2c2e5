//! Encodes and decodes our types in Postgres's binary format. A struct is sent as a row of its table, matched by column
//! name.
//!
//! We can't use postgres-types' derive, because it cannot be put on alloy's types or spread a nested struct over
//! columns.

mod values;

use std::{error::Error, fmt};

use bytes::{Buf, BufMut, BytesMut};
use tokio_postgres::{
    Row,
    types::{Format, FromSql, IsNull, Kind, ToSql, Type, to_sql_checked},
};

use super::{DbError, Param, Sql, db::Params};

pub type Outcome<T> = Result<T, Box<dyn Error + Sync + Send>>;

pub trait Encode: Sync {
    fn encode(&self, kind: &Type, out: &mut BytesMut) -> Outcome<IsNull>;
}

pub trait Decode: Sized {
    fn decode(kind: &Type, raw: &[u8]) -> Outcome<Self>;

    fn decode_null() -> Outcome<Self> {
        Err("it is null".into())
    }
}

pub trait ToColumns: Sync {
    fn columns() -> Vec<&'static str>;

    /// Returns `None` if the record has no such column.
    fn encode_column(&self, name: &str, kind: &Type, out: &mut BytesMut) -> Option<Outcome<IsNull>>;
}

pub trait FromColumns: Sized {
    fn from_columns(columns: &Columns<'_>) -> Outcome<Self>;
}

macro_rules! column_name {
    ($field:ident) => {
        stringify!($field)
    };
    ($field:ident $column:literal) => {
        $column
    };
}

/// Maps a struct to columns. List the plain fields first, as `field = "column"` where the two names differ.
/// Then `..field: Type,` spreads a nested struct over its own
/// columns, and `+ name = |this| value,` adds a computed column.
macro_rules! to_columns {
    ($kind:ty { $($field:ident $(= $column:literal)?)* $(..$nested:ident: $inner:ty,)* $(+ $name:ident = |$this:ident| $value:expr,)* }) => {
        impl $crate::store::binary::ToColumns for $kind {
            fn columns() -> Vec<&'static str> {
                let own = vec![$($crate::store::binary::column_name!($field $($column)?),)* $(stringify!($name),)*];
                [own, $(<$inner>::columns(),)*].concat()
            }

            fn encode_column(
                &self,
                name: &str,
                kind: &tokio_postgres::types::Type,
                out: &mut bytes::BytesMut,
            ) -> Option<$crate::store::binary::Outcome<tokio_postgres::types::IsNull>> {
                use $crate::store::binary::Encode;
                match name {
                    $($crate::store::binary::column_name!($field $($column)?) => Some(Encode::encode(&self.$field, kind, out)),)*
                    $(stringify!($name) => Some({ let $this = self; Encode::encode(&$value, kind, out) }),)*
                    _ => None $(.or_else(|| self.$nested.encode_column(name, kind, out)))*,
                }
            }
        }

        impl $crate::store::binary::Encode for $kind {
            fn encode(
                &self,
                kind: &tokio_postgres::types::Type,
                out: &mut bytes::BytesMut,
            ) -> $crate::store::binary::Outcome<tokio_postgres::types::IsNull> {
                $crate::store::binary::encode_composite(self, kind, out)
            }
        }
    };
}

/// Builds a struct from columns. The syntax is that of `to_columns!`, except that `+` computes a field from the
/// columns.
macro_rules! from_columns {
    ($kind:ty { $($field:ident $(= $column:literal)?)* $(..$nested:ident: $inner:ty,)* $(+ $name:ident = |$columns:pat_param| $value:expr,)* }) => {
        impl $crate::store::binary::FromColumns for $kind {
            fn from_columns(columns: &$crate::store::binary::Columns<'_>) -> $crate::store::binary::Outcome<Self> {
                Ok(Self {
                    $($field: columns.get($crate::store::binary::column_name!($field $($column)?))?,)*
                    $($nested: <$inner as $crate::store::binary::FromColumns>::from_columns(columns)?,)*
                    $($name: { let $columns = columns; $value },)*
                })
            }
        }

        impl $crate::store::binary::Decode for $kind {
            fn decode(kind: &tokio_postgres::types::Type, raw: &[u8]) -> $crate::store::binary::Outcome<Self> {
                $crate::store::binary::FromColumns::from_columns(&$crate::store::binary::Columns::of_composite(kind, raw)?)
            }
        }
    };
}

/// `to_columns!` and `from_columns!` together. Computed columns are written but not read.
macro_rules! record {
    ($kind:ty { $($field:ident $(= $column:literal)?)* $(..$nested:ident: $inner:ty,)* $(+ $name:ident = |$this:ident| $value:expr,)* }) => {
        $crate::store::binary::to_columns!($kind { $($field $(= $column)?)* $(..$nested: $inner,)* $(+ $name = |$this| $value,)* });
        $crate::store::binary::from_columns!($kind { $($field $(= $column)?)* $(..$nested: $inner,)* });
    };
}

pub(super) use {column_name, from_columns, record, to_columns};

/// Columns that the record lacks are null.
pub fn encode_composite(record: &impl ToColumns, kind: &Type, out: &mut BytesMut) -> Outcome<IsNull> {
    let Kind::Composite(fields) = kind.kind() else { return Err(format!("{kind} has no columns").into()) };
    out.put_u32(fields.len().try_into()?);
    for field in fields {
        out.put_u32(field.type_().oid());
        let start = out.len();
        out.put_i32(-1);
        if let Some(IsNull::No) = record.encode_column(field.name(), field.type_(), out).transpose()? {
            let length = i32::try_from(out.len() - start - 4)?;
            out[start..start + 4].copy_from_slice(&length.to_be_bytes());
        }
    }
    Ok(IsNull::No)
}

/// The undecoded values of a row or of a composite.
pub struct Columns<'a>(Vec<(&'a str, &'a Type, Option<&'a [u8]>)>);

impl<'a> Columns<'a> {
    fn of_row(row: &'a Row) -> Outcome<Self> {
        let value = |(place, column): (usize, &'a tokio_postgres::Column)| {
            Ok((column.name(), column.type_(), row.try_get::<_, Option<Raw<'a>>>(place)?.map(|raw| raw.0)))
        };
        row.columns().iter().enumerate().map(value).collect::<Outcome<_>>().map(Self)
    }

    pub fn of_composite(kind: &'a Type, mut raw: &'a [u8]) -> Outcome<Self> {
        let Kind::Composite(fields) = kind.kind() else { return Err(format!("{kind} has no columns").into()) };
        raw.try_get_u32()?;
        let value = |field: &'a tokio_postgres::types::Field| {
            raw.try_get_u32()?;
            let length = usize::try_from(raw.try_get_i32()?).ok();
            let value = length.map(|length| raw.split_off(..length).ok_or("a composite is cut short")).transpose()?;
            Ok((field.name(), field.type_(), value))
        };
        fields.iter().map(value).collect::<Outcome<_>>().map(Self)
    }

    pub fn get<T: Decode>(&self, name: &str) -> Outcome<T> {
        let found = self.0.iter().find(|(known, ..)| *known == name);
        let (_, kind, raw) = found.ok_or_else(|| format!("there is no column {name}"))?;
        raw.map_or_else(T::decode_null, |raw| T::decode(kind, raw)).map_err(|error| format!("{name}: {error}").into())
    }
}

struct Raw<'a>(&'a [u8]);

impl<'a> FromSql<'a> for Raw<'a> {
    fn from_sql(_: &Type, raw: &'a [u8]) -> Outcome<Self> {
        Ok(Self(raw))
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}

/// Wraps one of our values as a binary parameter. It also lets tokio-postgres encode and decode arrays of our values.
pub struct Binary<T>(pub T);

impl<T: Encode> Param for Binary<T> {
    fn write(&self, kind: &Type, out: &mut BytesMut) -> Outcome<IsNull> {
        self.0.encode(kind, out)
    }

    fn format(&self) -> Format {
        Format::Binary
    }
}

impl<T> fmt::Debug for Binary<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value")
    }
}

impl<T: Encode> ToSql for Binary<T> {
    fn to_sql(&self, kind: &Type, out: &mut BytesMut) -> Outcome<IsNull> {
        self.0.encode(kind, out)
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}

impl<T: Decode> FromSql<'_> for Binary<T> {
    fn from_sql(kind: &Type, raw: &[u8]) -> Outcome<Self> {
        T::decode(kind, raw).map(Self)
    }

    fn from_sql_null(_: &Type) -> Outcome<Self> {
        T::decode_null().map(Self)
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}

/// A statement's parameters, each in binary.
macro_rules! params {
    ($($value:expr),* $(,)?) => { &[$(&$crate::store::binary::Binary(&$value) as &dyn $crate::store::Param),*] };
}
pub(super) use params;

/// Each row as a record.
pub async fn select<T: FromColumns>(sql: &impl Sql, query: &str, params: Params<'_>) -> Result<Vec<T>, DbError> {
    select_with(sql, query, params, T::from_columns).await
}

/// The values of a statement with one column.
pub async fn select_column<T: Decode>(sql: &impl Sql, query: &str, params: Params<'_>) -> Result<Vec<T>, DbError> {
    select_with(sql, query, params, |columns| columns.get(columns.0.first().map_or("", |first| first.0))).await
}

pub async fn select_with<T>(
    sql: &impl Sql,
    query: &str,
    params: Params<'_>,
    read: impl Fn(&Columns<'_>) -> Outcome<T>,
) -> Result<Vec<T>, DbError> {
    let (rows, _) = sql.query(query, params).await?;
    let records = rows.iter().map(|row| read(&Columns::of_row(row)?));
    records.collect::<Outcome<_>>().map_err(|error| DbError::Unreadable(error.to_string()))
}
