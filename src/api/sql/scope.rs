//! The names that a part of a statement can see, and what is known about the values behind them.

use super::cost::Cost;
use crate::api::schema::Kind;

/// Postgres's own limit on the columns of a result.
const MOST_COLUMNS: usize = 1_664;

/// What is known about the value of an expression.
#[derive(Clone, Copy, Default)]
pub struct ValueInfo {
    /// The cost of each use of the value.
    pub cost: Cost,
    /// Set if it is a published column.
    pub kind: Option<Kind>,
    /// Whether the statement builds it, as with `||` or `json_agg`, so that it can be large.
    pub is_built: bool,
    /// Whether it comes from a stored value that can be long, such as `static_input`.
    pub is_long: bool,
    /// How many rows or arrays it has inside each other.
    pub row_depth: u8,
}

impl ValueInfo {
    /// For a value that is computed from all of `inputs`.
    pub fn combining(inputs: &[Self]) -> Self {
        Self {
            cost: inputs.iter().map(|input| input.cost).sum(),
            kind: None,
            is_built: inputs.iter().any(|input| input.is_built),
            is_long: inputs.iter().any(|input| input.is_long),
            row_depth: inputs.iter().map(|input| input.row_depth).max().unwrap_or(0),
        }
    }

    /// For a value that is one of `inputs`. It keeps the first kind that is known.
    pub fn either(inputs: &[Self]) -> Self {
        Self { kind: inputs.iter().find_map(|input| input.kind), ..Self::combining(inputs) }
    }
}

#[derive(Clone)]
pub struct Column {
    /// `None` for one that a statement cannot refer to, such as `1 + 1` without an alias.
    pub name: Option<String>,
    pub info: ValueInfo,
}

pub fn find<'a>(columns: &'a [Column], name: &str) -> Option<&'a Column> {
    columns.iter().find(|column| column.name.as_deref() == Some(name))
}

/// `select *, *` doubles the columns at each level, so they are counted as soon as they are listed.
pub fn require_few(columns: &[Column]) -> Result<(), String> {
    let too_many = || format!("over the limit on columns, which is {MOST_COLUMNS}");
    (columns.len() <= MOST_COLUMNS).then_some(()).ok_or_else(too_many)
}

/// A table, view, CTE or subquery in `FROM`, under the name that the statement calls it by.
#[derive(Clone)]
pub struct Relation {
    pub name: String,
    pub columns: Vec<Column>,
    /// For a table that was replaced by a subquery of its published columns, its primary key. Otherwise empty.
    pub lost_key: Vec<&'static str>,
}

impl Relation {
    pub fn whole_row(&self) -> ValueInfo {
        let row = ValueInfo::combining(&Vec::from_iter(self.columns.iter().map(|column| column.info)));
        ValueInfo { row_depth: row.row_depth.saturating_add(1), ..row }
    }
}

/// What one `FROM` list, or a part of it, makes visible.
#[derive(Clone, Default)]
pub struct Level {
    pub relations: Vec<Relation>,
    /// What `*` gives. A column that a join has merged is here once.
    pub columns: Vec<Column>,
}

impl Level {
    pub fn of(name: Option<String>, columns: Vec<Column>) -> Self {
        let relation = name.map(|name| Relation { name, columns: columns.clone(), lost_key: Vec::new() });
        Self { relations: Vec::from_iter(relation), columns }
    }

    pub fn beside(mut self, other: Self) -> Result<Self, String> {
        self.relations.extend(other.relations);
        self.columns.extend(other.columns);
        require_few(&self.columns)?;
        Ok(self)
    }

    /// The join of `USING` or `NATURAL`, which merges the `shared` columns and puts them first.
    pub fn joined(mut self, mut right: Self, shared: &[String]) -> Result<Self, String> {
        let mut merged = Vec::new();
        for name in shared {
            let mut sides = Vec::new();
            for side in [&mut self, &mut right] {
                let index = side.columns.iter().position(|column| column.name.as_ref() == Some(name));
                sides.push(side.columns.remove(index.ok_or_else(|| no_such_column(name))?).info);
            }
            merged.push(Column { name: Some(name.clone()), info: ValueInfo::either(&sides) });
        }
        Self::of(None, merged).beside(self)?.beside(right)
    }
}

/// The levels that an expression can see, outermost first.
#[derive(Default)]
pub struct Scope(pub Vec<Level>);

impl Scope {
    pub fn column(&self, name: &str) -> Option<&Column> {
        self.0.iter().rev().find_map(|level| find(&level.columns, name))
    }

    pub fn relation(&self, name: &str) -> Result<&Relation, String> {
        let mut relations = self.0.iter().rev().flat_map(|level| &level.relations);
        relations.find(|relation| relation.name == name).ok_or_else(|| format!("no table in FROM is called \"{name}\""))
    }

    /// A name by itself is a column, or else a relation's whole row.
    pub fn bare(&self, name: &str) -> Result<ValueInfo, String> {
        let column = self.column(name).map(|column| column.info);
        column.or_else(|| self.relation(name).ok().map(Relation::whole_row)).ok_or_else(|| no_such_column(name))
    }

    /// Resolves `t.f`, which must be a column. Otherwise Postgres would read it as a call of the function `f` on the
    /// row.
    pub fn qualified(&self, relation: &str, name: &str) -> Result<ValueInfo, String> {
        let column = find(&self.relation(relation)?.columns, name);
        column.map(|column| column.info).ok_or_else(|| no_such_column(&format!("{relation}.{name}")))
    }
}

fn no_such_column(name: &str) -> String {
    format!("column \"{name}\" does not exist: GET /sql/tables lists those that do")
}
