//! Makes statements from the grammar that `/sql` allows, leaning towards what is costly.

use serde_json::Value;

#[derive(Clone, Copy, PartialEq)]
enum Type {
    Text,
    Number,
}

/// In a template, `T` is text, `N` a number, `B` a condition, `R` a whole row and `Q` a query of `t` and `n`.
const TEXT: &[&str] = &[
    "(T || T)",
    "concat(T, T, N)",
    "concat_ws(T, T, T, T)",
    "replace(T, 'x', T)",
    "upper(reverse(T))",
    "btrim(T, T)",
    "left(T, 5000)",
    "substring(T from 'x{2,9}')",
    "coalesce(T, T)",
    "case when B then T else T end",
    "(N)::text",
    "to_json((T)::text)::text",
    "to_json(R)::text",
    "(R)::text",
    "row(T, row(T, N))::text",
    "array[T, T]::text",
    "json_build_array(T, R, N)::jsonb::text",
    "replace(T, '\\', '')::bytea::text",
    "to_char(1, T)",
    "(select string_agg(t, T) || max(t) from (Q) s)",
    "(select json_agg(s)::text from (Q) s)",
    "(select array_agg(distinct t)::text from (Q) s)",
    "array(select t from (Q) s)::text",
    "(select t from (Q) s limit 1)",
];
const NUMBER: &[&str] = &[
    "(N + N)",
    "(N * N)",
    "(N / 1e-300)",
    "(N % 7)",
    "power(abs(N) + 1.0, 40)",
    "sqrt(abs(N) + 0.0)::numeric",
    "length(T)::numeric",
    "strpos(T, T)::numeric",
    "greatest(N, N)",
    "(select count(*)::numeric from (Q) s)",
    "(select sum(n) from (Q) s)",
];
const CONDITION: &[&str] = &[
    "(T = T)",
    "(N between N and N)",
    "(N in (N, N, 1))",
    "(T like '%' || T)",
    "(T ~ '(x|0){1,20}$')",
    "(B or B)",
    "(B and not B)",
    "exists (Q)",
    "(T in (select t from (Q) s))",
    "(N not in (select n from (Q) s))",
    "(N = any (select n from (Q) s))",
    "(R is null)",
];
/// Each is text if it is let through. `R` is a table's alias.
const PRIVATE: &[&str] = &[
    "R.array_agg::text",
    "R.to_jsonb::text",
    "R.pg_typeof::text",
    "R.named_block::text",
    "named_block::text",
    "R.xmin::text",
    "tableoid::text",
    "current_schema::text",
    "(R).row_to_json::text",
    "version()",
    "(select max(name) from chain_state)",
    "(select max(rolname::text) from pg_roles)",
];

struct Source {
    alias: String,
    columns: Vec<(String, Type)>,
}

pub struct Grammar<'a> {
    random: fastrand::Rng,
    tables: &'a [Value],
    /// Whether joins may have millions of rows.
    is_heavy: bool,
    ctes: Vec<String>,
    sources: Vec<Source>,
    names: usize,
    uses_private_name: bool,
}

impl<'a> Grammar<'a> {
    /// A statement over the `/sql/tables` listing, and whether it names something that is not published.
    pub fn statement(seed: u64, listing: &'a Value, may_be_heavy: bool) -> (String, bool) {
        let mut random = fastrand::Rng::with_seed(seed);
        loop {
            let mut grammar = Self {
                is_heavy: may_be_heavy && seed.is_multiple_of(8),
                random: random.fork(),
                tables: listing["tables"].as_array().unwrap(),
                ctes: Vec::new(),
                sources: Vec::new(),
                names: 0,
                uses_private_name: false,
            };
            let sql = grammar.with_ctes();
            if sql.len() <= 5_000 {
                return (sql, grammar.uses_private_name);
            }
        }
    }

    fn pick<T: Clone>(&mut self, items: &[T]) -> T {
        items[self.random.usize(..items.len())].clone()
    }

    fn new_name(&mut self) -> String {
        self.names += 1;
        format!("r{}", self.names)
    }

    /// Each CTE mostly reads the one before it, so that whatever it multiplies is multiplied again.
    fn with_ctes(&mut self) -> String {
        let mut definitions = Vec::new();
        for index in 0..self.pick(&[0, 0, 1, 2, 4, 8]) {
            let body = self.query(2);
            let name = if index == 0 { "\"user\"".into() } else { self.new_name() };
            definitions.push(format!("{name} as {}({body})", self.pick(&["", "not materialized "])));
            self.ctes.push(if index == 0 { "user".into() } else { name });
        }
        let with = if definitions.is_empty() { String::new() } else { format!("with {} ", definitions.join(", ")) };
        let depth = self.random.u8(1..=4);
        with + &self.query(depth)
    }

    /// Every query has the text column `t` and the numeric column `n`.
    fn query(&mut self, depth: u8) -> String {
        if depth > 0 && self.random.u8(..5) == 0 {
            let operator = self.pick(&["union all", "union all", "union", "except", "intersect all"]);
            return format!("({}) {operator} ({})", self.query(depth - 1), self.query(depth - 1));
        }
        let outer = self.sources.len();
        let mut from = self.source(depth);
        for _ in 0..self.pick(if self.is_heavy { &[0, 1, 3, 5, 8] } else { &[0, 0, 0, 0, 1] }) {
            let (join, source) = (self.pick(&["cross join", "join", "left join"]), self.source(depth));
            let on = if join == "cross join" { String::new() } else { self.fill(" on N = N or B", 0) };
            from += &format!(" {join} {source}{}", if self.random.bool() { on.replace(" or ", " and ") } else { on });
        }
        let (columns, ending) = self.pick(&[
            ("(T)::text as t, N as n", ""),
            ("(T)::text as t, N as n", " where B"),
            ("distinct (T)::text as t, N as n", ""),
            ("(T)::text as t, N as n", " order by t desc, random() limit 1000"),
            ("(T)::text as t, count(*)::numeric as n", " group by 1"),
            ("string_agg(T, ',') over (order by N) as t, rank() over (order by (T)::text)::numeric as n", ""),
            ("json_agg(R)::text as t, count(distinct (T)::text)::numeric as n", ""),
        ]);
        let sql = format!("select {} from {from}{}", self.fill(columns, depth), self.fill(ending, depth));
        self.sources.truncate(outer);
        sql
    }

    fn source(&mut self, depth: u8) -> String {
        let (alias, mut columns) =
            (self.new_name(), vec![("t".to_owned(), Type::Text), ("n".to_owned(), Type::Number)]);
        let source = match (self.ctes.last().cloned(), self.random.u8(..6)) {
            (Some(cte), 0..=3) => cte,
            (_, 4) if depth > 0 => format!("lateral ({})", self.query(depth - 1)),
            _ => {
                let table = &self.tables[self.random.usize(..self.tables.len())];
                let typed = |column: &Value| match column["type"].as_str()? {
                    "text" => Some((column["name"].to_string(), Type::Text)),
                    "numeric" | "integer" => Some((column["name"].to_string(), Type::Number)),
                    _ => None,
                };
                columns = table["columns"].as_array().unwrap().iter().filter_map(typed).collect();
                table["name"].to_string()
            }
        };
        self.sources.push(Source { alias: alias.clone(), columns });
        format!("{source} {alias}")
    }

    fn fill(&mut self, template: &str, depth: u8) -> String {
        let expand = |symbol| match symbol {
            'T' if self.random.u8(..) == 0 => {
                self.uses_private_name = true;
                let private = self.pick(PRIVATE);
                self.fill(private, 0)
            }
            'T' | 'N' if depth == 0 || self.random.u8(..3) == 0 => {
                self.leaf(if symbol == 'T' { Type::Text } else { Type::Number })
            }
            'B' if depth == 0 => self.fill("(T < T)", 0),
            'T' | 'N' | 'B' => {
                let template = self.pick([TEXT, NUMBER, CONDITION]["TNB".find(symbol).unwrap()]);
                self.fill(template, depth - 1)
            }
            'R' => self.sources.last().unwrap().alias.clone(),
            'Q' => self.query(depth.saturating_sub(1)),
            other => other.into(),
        };
        template.chars().map(expand).collect()
    }

    fn leaf(&mut self, wanted: Type) -> String {
        let nearest = self.sources.iter().rev().take(2);
        let columns = nearest.flat_map(|source| source.columns.iter().map(move |column| (&source.alias, column)));
        let columns = Vec::from_iter(
            columns.filter(|(_, (_, kind))| *kind == wanted).map(|(alias, (name, _))| format!("{alias}.{name}")),
        );
        match (wanted, self.random.u8(..5)) {
            (Type::Text, 0) => format!("'{}'::text", self.pick(&["x", "\"", "\u{1}"]).repeat(self.pick(&[1, 30, 400]))),
            (Type::Number, 0) => self.pick(&["1.0", "1e300", "0.001"]).into(),
            (Type::Text, _) => self.pick(&columns),
            (Type::Number, _) => format!("({} + 0.0)", self.pick(&columns)),
        }
    }
}
