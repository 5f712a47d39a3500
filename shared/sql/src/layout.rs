//! The site's tables as the database has them, and the statements that add what they lack.
//!
//! Nothing here drops or changes a column. A column that exists keeps the type that the site gave it.

use feedflip_core::config::{ColumnType, MAX_NAME_BYTES, POSITION_COLUMN, RESERVED_PREFIX};
use feedflip_core::hash::Hash;
use feedflip_core::record::{Mapping, TableMapping};
use feedflip_core::text::quote;
use itertools::Itertools;

use crate::capacity::Capacity;
use crate::dialect::Dialect;
use crate::driver::{Cause, Result, SqlError};
use crate::session::Session;

pub(crate) struct Table {
    pub dialect: Dialect,
    pub mapping: TableMapping,
    pub exists: bool,
    /// The id's column, and in a child table the position's.
    pub keys: Vec<Column>,
    /// In the order of the mapping.
    pub values: Vec<Column>,
    /// Whether it exists without a unique index on its keys.
    pub lacks_key_index: bool,
    /// The columns of each index of the configuration that it lacks.
    missing_indexes: Vec<Vec<String>>,
}

pub(crate) struct Column {
    pub name: String,
    pub quoted: String,
    pub sql_type: String,
    pub exists: bool,
    pub capacity: Capacity,
}

/// The name of a table of feedflip's own that belongs to `table`.
pub(crate) fn own_name(role: &str, table: &str) -> String {
    let name = format!("{RESERVED_PREFIX}{role}_{table}");
    if name.len() <= MAX_NAME_BYTES {
        return name;
    }
    let start = &name[..name.floor_char_boundary(MAX_NAME_BYTES - 9)];
    format!("{start}_{:08x}", Hash::of(&name).short() >> 32)
}

/// The name and the type of each column of `table`. Empty if it does not exist.
pub(crate) async fn read_columns(
    session: &mut Session,
    table: &str,
) -> Result<Vec<(String, String)>> {
    let rows = session.driver.query(session.dialect.list_columns(), &[table]).await?;
    Ok(rows.into_iter().filter_map(|row| row.into_iter().collect_tuple()).collect())
}

impl Table {
    /// The table of objects, and then its children.
    pub async fn read_all(session: &mut Session, mapping: &Mapping) -> Result<Vec<Self>> {
        let mut tables: Vec<Self> = Vec::new();
        for table in &mapping.tables {
            // A new child gets its parent's type of key, so that the two can be joined.
            let key_type =
                tables.first().map_or(session.dialect.key_type(), |parent| &parent.key().sql_type);
            let table = Self::read(session, table, &mapping.key, key_type).await?;
            tables.push(table);
        }
        Ok(tables)
    }

    async fn read(
        session: &mut Session,
        mapping: &TableMapping,
        key: &str,
        key_type: &str,
    ) -> Result<Self> {
        let (dialect, found) = (session.dialect, read_columns(session, &mapping.name).await?);
        let column = |name: &str, new_type: &str, kind| {
            let known = found.iter().find(|(known, _)| dialect.is_same_name(known, name));
            let sql_type = known.map_or(new_type, |(_, sql_type)| sql_type);
            Column {
                name: name.to_owned(),
                quoted: dialect.quote(name),
                sql_type: sql_type.to_owned(),
                exists: known.is_some(),
                capacity: Capacity::of(dialect, sql_type, kind),
            }
        };
        let mut keys = vec![column(key, key_type, ColumnType::Text)];
        keys.extend(
            mapping.list.as_ref().map(|_| column(POSITION_COLUMN, "integer", ColumnType::Integer)),
        );
        let values = mapping.columns.iter();
        let values = values.map(|one| column(&one.column, dialect.column_type(one.kind), one.kind));
        let mut table = Self {
            dialect,
            mapping: mapping.clone(),
            exists: !found.is_empty(),
            keys,
            values: values.collect(),
            lacks_key_index: !found.is_empty(),
            missing_indexes: mapping.indexes.iter().unique().cloned().collect(),
        };
        if table.exists {
            table.check_is_usable(session).await?;
            table.find_indexes(session).await?;
        }
        Ok(table)
    }

    async fn check_is_usable(&self, session: &mut Session) -> Result<()> {
        let refuse = |problem: String| {
            Err(SqlError::new(
                Cause::Other,
                format!("the table {} {problem}", quote(&self.mapping.name)),
            ))
        };
        if !self.key().exists {
            let key = quote(&self.key().name);
            return refuse(format!("has no column {key}: set `key` to its column for the ids"));
        }
        let without_transactions = "SELECT engine FROM information_schema.tables \
             JOIN information_schema.engines USING (engine) \
             WHERE table_schema = database() AND table_name = ? AND transactions <> 'YES'";
        if self.dialect == Dialect::MySql
            && !session.driver.query(without_transactions, &[&self.mapping.name]).await?.is_empty()
        {
            return refuse("has no transactions: change its engine to InnoDB".to_owned());
        }
        Ok(())
    }

    /// Crosses off each index that one of the site's does the job of.
    async fn find_indexes(&mut self, session: &mut Session) -> Result<()> {
        let (dialect, keys) = (self.dialect, self.key_names());
        let rows = session.driver.query(dialect.list_indexes(), &[&self.mapping.name]).await?;
        for index in rows.chunk_by(|a, b| a[0] == b[0]) {
            let starts_with = |names: &[String]| {
                names.len() <= index.len()
                    && names
                        .iter()
                        .zip(index)
                        .all(|(name, row)| dialect.is_same_name(name, &row[2]))
            };
            let is_unique = index[0][1] == "1";
            self.lacks_key_index &= !(is_unique && keys.len() == index.len() && starts_with(&keys));
            self.missing_indexes.retain(|names| !starts_with(names));
        }
        Ok(())
    }

    pub fn key(&self) -> &Column {
        &self.keys[0]
    }

    pub fn columns(&self) -> impl Iterator<Item = &Column> + Clone {
        self.keys.iter().chain(&self.values)
    }

    pub fn quoted(&self) -> String {
        self.dialect.quote(&self.mapping.name)
    }

    pub fn has_indexes(&self) -> bool {
        !self.lacks_key_index && self.missing_indexes.is_empty()
    }

    /// The statements that create it under the `quoted` name. `token` makes the names of its
    /// indexes differ from those of a table that had its name before.
    pub fn create(&self, quoted: &str, token: u64) -> Vec<String> {
        let keys = self.keys.iter().map(|key| format!("{} {} NOT NULL", key.quoted, key.sql_type));
        let values = self.values.iter().map(|one| format!("{} {}", one.quoted, one.sql_type));
        let (columns, options) = (keys.chain(values).join(", "), self.dialect.table_options());
        let primary_key = self.index_parts(&self.key_names(), true);
        let table =
            format!("CREATE TABLE {quoted} ({columns}, PRIMARY KEY ({primary_key})){options}");
        [vec![table], self.create_indexes(quoted, token)].concat()
    }

    /// The statements that give the existing table what a merge needs: its columns, and an index on
    /// its key.
    pub fn prepare(&self, token: u64) -> Vec<String> {
        let table = self.quoted();
        let add = |column: &Column| {
            format!("ALTER TABLE {table} ADD COLUMN {} {}", column.quoted, column.sql_type)
        };
        let columns = self.columns().filter(|column| !column.exists).map(add);
        let key =
            self.lacks_key_index.then(|| self.create_index(&table, &self.key_names(), true, token));
        columns.chain(key).collect()
    }

    /// The statements that add the configuration's indexes to it, under the `quoted` name.
    pub fn create_indexes(&self, quoted: &str, token: u64) -> Vec<String> {
        self.missing_indexes
            .iter()
            .map(|names| self.create_index(quoted, names, false, token))
            .collect()
    }

    fn create_index(&self, table: &str, names: &[String], is_unique: bool, token: u64) -> String {
        let (index, parts) =
            (if is_unique { "UNIQUE INDEX" } else { "INDEX" }, self.index_parts(names, is_unique));
        match self.dialect {
            Dialect::Postgres => format!("CREATE {index} ON {table} ({parts})"),
            Dialect::MySql => format!("ALTER TABLE {table} ADD {index} ({parts})"),
            Dialect::Sqlite => {
                let tag = Hash::of(format!("{token} {index} {parts}")).short() >> 32;
                let name = format!("{}_{}_{tag:08x}", self.mapping.name, names.join("_"));
                format!("CREATE {index} {} ON {table} ({parts})", self.dialect.quote(&name))
            }
        }
    }

    fn index_parts(&self, names: &[String], is_unique: bool) -> String {
        let columns =
            names.iter().filter_map(|name| self.columns().find(|column| column.name == *name));
        columns
            .map(|column| self.dialect.index_part(&column.name, &column.sql_type, is_unique))
            .join(", ")
    }

    fn key_names(&self) -> Vec<String> {
        self.keys.iter().map(|key| key.name.clone()).collect()
    }

    /// Whether the site's row `t` is the one that the staged row `s` stands for.
    pub fn is_same_row(&self) -> String {
        let positions = self.keys[1..].iter().map(|key| format!(" AND t.{0} = s.{0}", key.quoted));
        self.has_key_of("s") + &String::from_iter(positions)
    }

    /// Whether the site's row `t` has the id of the row with this `alias`.
    pub fn has_key_of(&self, alias: &str) -> String {
        let key = &self.key().quoted;
        self.dialect.is_same_key(&format!("t.{key}"), &format!("{alias}.{key}"))
    }

    /// Whether the values of the site's row `t` differ from those of the staged row `s`.
    pub fn differs(&self) -> String {
        let (known, new): (Vec<_>, Vec<_>) = self.values.iter().partition(|column| column.exists);
        let known = Vec::from_iter(known.iter().map(|column| column.quoted.clone()));
        let known = (!known.is_empty()).then(|| self.dialect.differs(&known));
        let new = new.iter().map(|column| format!("s.{} IS NOT NULL", column.quoted));
        format!("({})", known.into_iter().chain(new).join(" OR "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_names_stay_distinct_and_within_the_limit() {
        assert_eq!(own_name("position", "homes"), "feedflip_position_homes");
        let [a, b] =
            ["a", "b"].map(|end| own_name("position", &format!("{}{end}", "é".repeat(31))));
        assert!(a != b && a.len() <= MAX_NAME_BYTES, "{a} {b}");
    }
}
