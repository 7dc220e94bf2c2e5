//! Estimates from its plan how large a response can get.

use super::{Fields, PagePart, Planned};
use crate::api::schema::{Column, Kind};

/// The estimate for a column of unbounded size. Values that are larger are counted when Postgres reads them.
pub const ORDINARY_VALUE_BYTES: u64 = 2_048;

#[derive(Clone, Copy, Default)]
pub struct Size {
    pub bytes: u64,
    /// How deeply rows and pages are nested. Postgres copies a value once more at each level.
    pub depth: usize,
}

impl Size {
    pub fn of(fields: &Fields<Planned>) -> Self {
        fields.iter().map(|(_, planned)| Self::of_one(planned)).fold(Self::default(), Self::beside)
    }

    fn of_one(planned: &Planned) -> Self {
        let flat = |bytes| Self { bytes, depth: 0 };
        match planned {
            Planned::Constant(_) | Planned::Failed(..) => flat(0),
            Planned::Column(column) => flat(width(column)),
            Planned::Summary(_) | Planned::EventText | Planned::EventDetails(_) => flat(1_000),
            Planned::Group(fields) => Self::of(fields),
            Planned::Row(row) => Self::of(&row.fields).nested(1),
            Planned::Page(page) => {
                let part =
                    |(_, part): &(_, _)| if let PagePart::Items(items) = part { Self::of(items) } else { flat(0) };
                page.parts.iter().map(part).fold(flat(10), Self::beside).nested(page.window.limit + 1)
            }
        }
    }

    fn beside(self, other: Self) -> Self {
        Self { bytes: self.bytes.saturating_add(other.bytes), depth: self.depth.max(other.depth) }
    }

    fn nested(self, rows: u64) -> Self {
        Self { bytes: self.bytes.saturating_mul(rows), depth: self.depth + 1 }
    }
}

fn width(column: &Column) -> u64 {
    match column.kind {
        _ if column.can_be_large() => ORDINARY_VALUE_BYTES,
        Kind::Json => 500,
        Kind::Text | Kind::Hex | Kind::Uid | Kind::BigInt | Kind::Amount => 100,
        Kind::Int | Kind::Time | Kind::Boolean | Kind::Enum(_) => 25,
    }
}
