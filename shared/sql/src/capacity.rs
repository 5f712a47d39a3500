//! What a column can hold, as far as a database would not say so itself.
//!
//! A server refuses most values that do not fit. But it silently rounds a number to its column's
//! decimals, and cuts spaces off a text that is too long.

use feedflip_core::config::ColumnType;
use feedflip_core::text::quote;

use crate::dialect::Dialect;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Capacity {
    Unlimited,
    Characters(usize),
    Decimals(i64),
    /// SQLite keeps a number as an integer or a float of 64 bits.
    Float,
}

impl Capacity {
    /// The capacity of a column of this `sql_type`, for values of this `kind`.
    pub fn of(dialect: Dialect, sql_type: &str, kind: ColumnType) -> Self {
        let sql_type = sql_type.to_ascii_lowercase();
        let (name, rest) = sql_type.split_once('(').unwrap_or((&sql_type, ""));
        let mut sizes = rest.split(')').next().unwrap_or_default().split(',');
        if dialect == Dialect::Sqlite {
            let keeps_text = ["char", "clob", "text"].iter().any(|word| name.contains(word));
            return if kind == ColumnType::Number && !keeps_text {
                Self::Float
            } else {
                Self::Unlimited
            };
        }
        match name.trim_end_matches(" unsigned") {
            "varchar" | "char" | "character varying" | "character" => sizes
                .next()
                .and_then(|size| size.parse().ok())
                .map_or(Self::Unlimited, Self::Characters),
            "numeric" | "decimal" if !rest.is_empty() => {
                Self::Decimals(sizes.nth(1).and_then(|size| size.parse().ok()).unwrap_or(0))
            }
            "tinyint" | "smallint" | "mediumint" | "int" | "integer" | "bigint" => {
                Self::Decimals(0)
            }
            _ => Self::Unlimited,
        }
    }

    pub fn check(self, value: &str) -> Result<(), String> {
        match self {
            Self::Characters(most) if value.len() > most && value.chars().count() > most => Err(
                format!("it has {} characters, and the column takes {most}", value.chars().count()),
            ),
            Self::Decimals(most)
                if significant(value).is_some_and(|(_, decimals)| decimals > most) =>
            {
                Err(format!("{} would be rounded to the column's {most} decimals", quote(value)))
            }
            Self::Float if !is_exact_in_sqlite(value) => Err(format!(
                "{} has more digits than a number in SQLite: use the type text",
                quote(value)
            )),
            _ => Ok(()),
        }
    }
}

/// A number's digits without zeros at their ends, and the place of the last after the point.
fn significant(number: &str) -> Option<(String, i64)> {
    let (digits, exponent) = number.split_once(['e', 'E']).unwrap_or((number, "0"));
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let all = [whole.trim_start_matches('-'), fraction].concat();
    if !all.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let end_zeros = all.len() - all.trim_end_matches('0').len();
    let decimals =
        (fraction.len() as i64 - end_zeros as i64).checked_sub(exponent.parse().ok()?)?;
    let digits = all.trim_matches('0');
    Some((digits.to_owned(), if digits.is_empty() { 0 } else { decimals }))
}

fn is_exact_in_sqlite(number: &str) -> bool {
    let is_same = |float: f64| significant(&format!("{float:e}")) == significant(number);
    number.parse::<i64>().is_ok() || number.parse().is_ok_and(is_same)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_that_would_be_cut_or_rounded_does_not_fit() {
        for (dialect, sql_type, fitting, misfit) in [
            (Dialect::Postgres, "character varying(3) COLLATE x.y", "ééé", "abc "),
            (Dialect::Postgres, "numeric(10,2)", "-1.5000", "1.505"),
            (Dialect::Postgres, "numeric(5,-2)", "1200", "1250"),
            (Dialect::MySql, "decimal(65,30)", "1e-30", "1.5e-30"),
            (Dialect::MySql, "int(10) unsigned", "1.5e1", "1.5"),
            (Dialect::MySql, "bigint unsigned", "0.00", "1E-1"),
            (Dialect::Sqlite, "NUMERIC", "0.30000000000000004", "0.12345678901234567890"),
            (Dialect::Sqlite, "DECIMAL(10,2)", "9007199254740993", "1e400"),
        ] {
            let capacity = Capacity::of(dialect, sql_type, ColumnType::Number);
            assert_eq!(capacity.check(fitting), Ok(()), "{fitting} in {sql_type}");
            assert!(capacity.check(misfit).is_err(), "{misfit} in {sql_type}");
        }
        for (dialect, sql_type) in [(Dialect::Postgres, "numeric"), (Dialect::Sqlite, "VARCHAR(3)")]
        {
            assert_eq!(Capacity::of(dialect, sql_type, ColumnType::Number), Capacity::Unlimited);
        }
    }
}
