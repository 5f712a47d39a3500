//! The SQL that differs between the databases.

use feedflip_core::config::ColumnType;
use itertools::Itertools;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Dialect {
    Postgres,
    MySql,
    Sqlite,
}

use Dialect::{MySql, Postgres, Sqlite};

/// How many characters of a long text MySQL indexes. Four such columns fit into one key.
const MYSQL_PREFIX: usize = 191;

/// Likewise for an id, which shares its key only with a number.
const MYSQL_KEY_PREFIX: usize = 760;

impl Dialect {
    pub fn quote(self, name: &str) -> String {
        let mark = if self == MySql { "`" } else { "\"" };
        format!("{mark}{}{mark}", name.replace(mark, &mark.repeat(2)))
    }

    /// Whether two names mean the same column.
    pub fn is_same_name(self, a: &str, b: &str) -> bool {
        a == b || (self != Postgres && a.eq_ignore_ascii_case(b))
    }

    /// The placeholder of the parameter with this number, from 1.
    pub fn parameter(self, number: usize) -> String {
        if self == Postgres { format!("${number}") } else { "?".to_owned() }
    }

    /// The type of a new key column. It compares bytes, whatever the server's default collation.
    pub fn key_type(self) -> &'static str {
        match self {
            Postgres => "text COLLATE \"C\"",
            MySql => "varbinary(2048)",
            Sqlite => "TEXT",
        }
    }

    /// The type of a new column.
    pub fn column_type(self, kind: ColumnType) -> &'static str {
        match (self, kind) {
            (Sqlite, ColumnType::Integer | ColumnType::Boolean) => "INTEGER",
            (Sqlite, ColumnType::Number) => "NUMERIC",
            (Sqlite, _) => "TEXT",
            (_, ColumnType::Integer) => "bigint",
            (_, ColumnType::Boolean) => "boolean",
            (_, ColumnType::Date) => "date",
            (Postgres, ColumnType::Text) => "text",
            (Postgres, ColumnType::Number) => "numeric",
            (Postgres, ColumnType::Datetime) => "timestamptz",
            (Postgres, ColumnType::Json) => "jsonb",
            // MySQL's own JSON type would round numbers.
            (MySql, ColumnType::Text | ColumnType::Json) => "longtext CHARACTER SET utf8mb4",
            (MySql, ColumnType::Number) => "decimal(65,30)",
            (MySql, ColumnType::Datetime) => "datetime(6)",
        }
    }

    /// What follows the columns in `CREATE TABLE`.
    pub fn table_options(self) -> &'static str {
        if self == MySql { " ENGINE=InnoDB ROW_FORMAT=DYNAMIC" } else { "" }
    }

    /// What follows `INSERT` or `UPDATE`. A table's own `ON CONFLICT` could drop another id's row.
    pub fn or_abort(self) -> &'static str {
        if self == Sqlite { " OR ABORT" } else { "" }
    }

    /// A column as an index names it. A unique index takes as much of it as MySQL allows.
    pub fn index_part(self, name: &str, sql_type: &str, is_unique: bool) -> String {
        let mut words = sql_type.split([' ', '(', ')']);
        let (word, size) =
            (words.next().unwrap_or_default(), words.next().and_then(|size| size.parse().ok()));
        let most = if is_unique { MYSQL_KEY_PREFIX } else { MYSQL_PREFIX };
        let is_too_long = match word {
            "varbinary" => size > Some(if is_unique { 4 * most } else { most }),
            "varchar" | "char" => size > Some(most),
            _ => word.ends_with("text") || word.ends_with("blob"),
        };
        match self == MySql && is_too_long {
            true if word.starts_with("tiny") => format!("{}({})", self.quote(name), u8::MAX / 4),
            true => format!("{}({most})", self.quote(name)),
            false => self.quote(name),
        }
    }

    pub fn as_text(self, value: &str) -> String {
        match self {
            Postgres | Sqlite => format!("CAST({value} AS text)"),
            MySql => format!("CONVERT({value} USING utf8mb4)"),
        }
    }

    /// Whether two keys are the same id. The first test can use an index, and the second holds for
    /// a column whose collation ignores case or accents.
    pub fn is_same_key(self, a: &str, b: &str) -> String {
        let exact = |key| match self {
            Postgres => format!("{} COLLATE \"C\"", self.as_text(key)),
            MySql => format!("CAST({} AS BINARY)", self.as_text(key)),
            Sqlite => format!("{} COLLATE BINARY", self.as_text(key)),
        };
        // Written so that a planner does not take the second test for one that halves the rows again.
        format!("{a} = {b} AND NOT ({} < {} OR {0} > {1})", exact(a), exact(b))
    }

    /// Whether the rows `t` and `s` differ in any byte of these quoted `columns`.
    pub fn differs(self, columns: &[String]) -> String {
        let row = |alias| columns.iter().map(|column| format!("{alias}.{column}")).join(", ");
        let any =
            |test: fn(&String) -> String| format!("({})", columns.iter().map(test).join(" OR "));
        match self {
            // This operator also works for the types that have no equality, such as json.
            Postgres => format!("ROW({})::record *<> ROW({})::record", row("t"), row("s")),
            MySql => any(|c| format!("NOT (CAST(t.{c} AS BINARY) <=> CAST(s.{c} AS BINARY))")),
            Sqlite => any(|c| format!("t.{c} IS NOT s.{c} COLLATE BINARY")),
        }
    }

    /// A query for the name and the type of each column of the table that its parameter names.
    pub fn list_columns(self) -> &'static str {
        match self {
            Postgres => {
                "SELECT attname::text, format_type(atttypid, atttypmod) || coalesce(' COLLATE ' || \
                   (SELECT collnamespace::regnamespace || '.' || quote_ident(collname) \
                    FROM pg_collation WHERE oid = attcollation), '') \
                 FROM pg_attribute \
                 WHERE attrelid = to_regclass(quote_ident($1)) AND attnum > 0 AND NOT attisdropped \
                 ORDER BY attnum"
            }
            MySql => {
                "SELECT column_name, concat(column_type, coalesce(concat( \
                   ' CHARACTER SET ', character_set_name, ' COLLATE ', collation_name), '')) \
                 FROM information_schema.columns WHERE table_schema = database() AND table_name = ? \
                 ORDER BY ordinal_position"
            }
            Sqlite => "SELECT name, type FROM pragma_table_info(?) ORDER BY cid",
        }
    }

    /// Likewise for each column of each index, in order: the index, 1 if it is unique, the column.
    pub fn list_indexes(self) -> &'static str {
        match self {
            Postgres => {
                "SELECT indexrelid::text, indisunique::int::text, attname::text \
                 FROM pg_index CROSS JOIN generate_series(0, indnkeyatts - 1) AS place \
                 LEFT JOIN pg_attribute ON attrelid = indrelid AND attnum = indkey[place] \
                 WHERE indrelid = to_regclass(quote_ident($1)) AND indisvalid AND indpred IS NULL \
                 ORDER BY indexrelid, place"
            }
            MySql => {
                "SELECT index_name, 1 - non_unique, column_name FROM information_schema.statistics \
                 WHERE table_schema = database() AND table_name = ? AND index_type IN ('BTREE', 'HASH') \
                 ORDER BY index_name, seq_in_index"
            }
            // An INTEGER PRIMARY KEY is no index of its own.
            Sqlite => {
                "SELECT list, is_unique, name FROM ( \
                   SELECT l.name AS list, CAST(l.\"unique\" AS text) AS is_unique, i.name, i.seqno \
                   FROM pragma_index_list(?1) l, pragma_index_info(l.name) i WHERE NOT l.partial \
                   UNION ALL SELECT '', '1', name, pk FROM pragma_table_info(?1) WHERE pk > 0 \
                 ) ORDER BY list, seqno"
            }
        }
    }
}
