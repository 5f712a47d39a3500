//! Compares the site's tables with the stage, and changes neither.

use feedflip_engine::ports::{Comparison, DifferenceKind, RowDifference};

use crate::driver::Result;
use crate::merge::{Merge, writable_name};
use crate::session::Session;
use crate::stage::{REMOVE, WRITE};

/// How many rows are named, for each table and each way of being wrong.
const NAMED_ROWS: usize = 20;

pub(crate) async fn compare(
    session: &mut Session,
    merge: &Merge<'_>,
    is_full: bool,
) -> Result<Comparison> {
    let mut comparison = Comparison::default();
    for (place, table) in merge.tables.iter().enumerate() {
        comparison.statements.extend(match table.exists {
            true => [table.prepare(0), table.create_indexes(&table.quoted(), 0)].concat(),
            false => table.create(&writable_name(table), 0),
        });
        for (kind, alias, from) in wrong_rows(merge, place, is_full) {
            let id = session.dialect.as_text(&format!("{alias}.{}", table.key().quoted));
            let count = session.dialect.as_text("count(*) OVER ()");
            let sql = format!("SELECT {id}, {count} FROM {from} ORDER BY 1 LIMIT {NAMED_ROWS}");
            let found = session.rows(&sql).await?;
            let Some(rows) = found.first().and_then(|row| row[1].parse().ok()) else { continue };
            let ids = found.into_iter().filter_map(|row| row.into_iter().next()).collect();
            comparison.differences.push(RowDifference {
                table: table.mapping.name.clone(),
                kind,
                rows,
                ids,
            });
        }
    }
    let statements = [REMOVE, WRITE].into_iter().flat_map(|op| merge.statements(op, None));
    comparison.statements.extend(statements.map(|(_, sql)| sql));
    Ok(comparison)
}

/// For each way of being wrong: the alias of such a row, and what follows `FROM` to select it.
fn wrong_rows(
    merge: &Merge<'_>,
    place: usize,
    is_full: bool,
) -> Vec<(DifferenceKind, char, String)> {
    let (table, staged) = (&merge.tables[place], merge.stage.rows(place));
    let (name, ids, is_of_id) = (table.quoted(), merge.stage.ids(), table.has_key_of("i"));
    let mut queries = Vec::new();
    if table.keys.iter().all(|key| key.exists) {
        let (missing, present) = match_rows(merge, place);
        let changed = format!("{present} WHERE {}", table.differs());
        queries.extend([
            (DifferenceKind::Missing, 's', missing),
            (DifferenceKind::Changed, 's', changed),
        ]);
    } else {
        queries.push((DifferenceKind::Missing, 's', format!("{staged} s")));
    }
    if table.exists {
        let surplus = format!(
            "{name} t {} {ids} i ON {is_of_id} WHERE coalesce(i.feedflip_op, {REMOVE}) IN ({WRITE}, {REMOVE}) AND {}",
            if is_full { "LEFT JOIN" } else { "JOIN" },
            merge.is_not_staged(place)
        );
        queries.push((DifferenceKind::Surplus, 't', surplus));
    }
    queries
}

/// What follows `FROM` to select the staged rows `s` that the table lacks, and those that it has as `t`.
fn match_rows(merge: &Merge<'_>, place: usize) -> (String, String) {
    let (table, staged) = (&merge.tables[place], merge.stage.rows(place));
    let (name, is_same, key) = (table.quoted(), table.is_same_row(), &table.key().quoted);
    if !table.lacks_key_index {
        let missing = format!("{staged} s LEFT JOIN {name} t ON {is_same} WHERE t.{key} IS NULL");
        return (missing, format!("{staged} s JOIN {name} t ON {is_same}"));
    }
    // A table that is still to be adopted has to be matched by the index on the stage's ids.
    let positions = table.keys[1..].iter().map(|key| &key.quoted);
    let columns = String::from_iter(positions.clone().map(|position| format!(", t.{position}")));
    let is_at =
        String::from_iter(positions.map(|position| format!(" AND t.{position} = s.{position}")));
    let with_ids = format!("{name} t JOIN {} i ON {}", merge.stage.ids(), table.has_key_of("i"));
    let missing = format!(
        "{staged} s LEFT JOIN (SELECT DISTINCT i.feedflip_n{columns} FROM {with_ids}) t \
         ON t.feedflip_n = s.feedflip_n{is_at} WHERE t.feedflip_n IS NULL"
    );
    (missing, format!("{with_ids} JOIN {staged} s ON s.feedflip_n = i.feedflip_n{is_at}"))
}
