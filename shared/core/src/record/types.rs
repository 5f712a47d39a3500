//! Turns a field's text into the type that `types` asks for.

use serde_json::{Number, Value};

use super::{currency, moment};
use crate::config::{Decimal, FeedConfig, Type};
use crate::text::quote;

const TRUE: [&str; 11] = ["true", "1", "yes", "y", "ja", "j", "waar", "wahr", "oui", "vrai", "si"];
const FALSE: [&str; 10] =
    ["false", "0", "no", "n", "nee", "nein", "onwaar", "falsch", "non", "faux"];

/// Converts `value`, or each item of a list, in place. An error is a sentence about the value.
pub(super) fn convert(value: &mut Value, to: Type, config: &FeedConfig) -> Result<(), String> {
    let (text, decimal) = match value {
        Value::Null => return Ok(()),
        Value::Array(items) => {
            return items.iter_mut().try_for_each(|item| convert(item, to, config));
        }
        // An XML element that has attributes too.
        Value::Object(fields) if fields.keys().all(|name| name.starts_with(['@', '#'])) => {
            return fields.get_mut("#text").map_or(Ok(()), |text| convert(text, to, config));
        }
        Value::Object(_) => {
            return Err("it has fields of its own, so it cannot be given a type".to_owned());
        }
        Value::String(text) => (text.trim().to_owned(), config.decimal.unwrap_or_default()),
        Value::Bool(_) | Value::Number(_) => (value.to_string(), Decimal::Point),
    };
    let time = || moment::parse_time(&text, config.time_format.as_deref(), &config.timezone.0);
    *value = match to {
        _ if text.is_empty() => Value::Null,
        Type::Date | Type::Datetime if moment::is_zero_date(&text) => Value::Null,
        Type::Number => number(&text, decimal)?.into(),
        Type::Integer => integer(&text, decimal)?.into(),
        Type::Boolean => boolean(&text)?.into(),
        Type::Date => config.timezone.0.to_datetime(time()?).date().to_string().into(),
        Type::Datetime => time()?.to_string().into(),
    };
    Ok(())
}

fn number(text: &str, decimal: Decimal) -> Result<Number, String> {
    read_number(text, decimal).ok_or_else(|| {
        let (other, mark) = match decimal {
            Decimal::Point => (Decimal::Comma, ','),
            Decimal::Comma => (Decimal::Point, '.'),
        };
        match read_number(text, other) {
            Some(_) => format!("{} is a number only under `decimal = \"{mark}\"`", quote(text)),
            None => format!("{} is no number", quote(text)),
        }
    })
}

/// Parses a number without losing digits. Accepts a currency and thousands separators, as
/// spreadsheets write them.
pub(crate) fn read_number(text: &str, decimal: Decimal) -> Option<Number> {
    let (mark, grouping) = if decimal == Decimal::Comma { (',', '.') } else { ('.', ',') };
    let text = currency::trim(text);
    let (sign, text) = match text.strip_prefix(['-', '\u{2212}']) {
        Some(rest) => ("-", currency::trim(rest)),
        None => ("", text.strip_prefix('+').unwrap_or(text)),
    };
    let (digits, exponent) = text.split_at(text.find(['e', 'E']).unwrap_or(text.len()));
    let (whole, fraction) = digits.split_once(mark).unwrap_or((digits, ""));
    let groups: Vec<_> =
        whole.split(|c: char| c == grouping || c == '\'' || c.is_whitespace()).collect();
    let leads_well =
        groups.len() == 1 || ((1..=3).contains(&groups[0].len()) && !groups[0].starts_with('0'));
    if !leads_well
        || groups[1..].iter().any(|group| group.len() != 3)
        || !digits.contains(|c: char| c.is_ascii_digit())
    {
        return None;
    }
    let whole = groups.concat();
    let whole =
        Some(whole.trim_start_matches('0')).filter(|whole| !whole.is_empty()).unwrap_or("0");
    // As in `250,-`.
    let fraction =
        if matches!(fraction, "" | "-") { String::new() } else { format!(".{fraction}") };
    let is_plain = whole.bytes().all(|byte| byte.is_ascii_digit());
    format!("{sign}{whole}{fraction}{exponent}").parse().ok().filter(|_| is_plain)
}

fn integer(text: &str, decimal: Decimal) -> Result<Number, String> {
    let number = number(text, decimal)?;
    let (whole, fraction) = number.as_str().split_once('.').unwrap_or((number.as_str(), ""));
    let is_whole = !whole.contains(['e', 'E']) && fraction.bytes().all(|digit| digit == b'0');
    whole
        .parse()
        .ok()
        .filter(|_| is_whole)
        .ok_or_else(|| format!("{} is no whole number", quote(text)))
}

fn boolean(text: &str) -> Result<bool, String> {
    let is_in = |words: &[&str]| words.iter().any(|word| word.eq_ignore_ascii_case(text));
    match (is_in(&TRUE), is_in(&FALSE)) {
        (false, false) => Err(format!("{} is neither true nor false", quote(text))),
        (is_true, _) => Ok(is_true),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn converted(json: &str, to: Type, more: &str) -> Result<String, String> {
        let config = toml::from_str(&format!("source = 'a'\nid = 'id'\n{more}")).unwrap();
        let mut value = serde_json::from_str(json).unwrap();
        convert(&mut value, to, &config).map(|()| value.to_string())
    }

    #[test]
    fn values_are_read_as_people_write_them() {
        let (comma, dutch) = ("decimal = ','", "timezone = 'Europe/Amsterdam'");
        for (json, to, more, expected) in [
            (
                r#"["1,250.50", " 007 ", "-.5", "+3", "$1,000", "1'250", "", null]"#,
                Type::Number,
                "",
                "[1250.50,7,-0.5,3,1000,1250,null,null]",
            ),
            (
                r#"["1.250,5", "€ 250.000,-", "-€ 5", "1 250", "1,5E3", 1.5]"#,
                Type::Number,
                comma,
                "[1250.5,250000,-5,1250,1.5e+3,1.5]",
            ),
            (
                r#"["15.00 USD", "EUR 1,250", "9GBP", "-CHF 5", "SEK -5", "$5 CAD", "R$ 7", "¥300", "8 zł"]"#,
                Type::Number,
                "",
                "[15.00,1250,9,-5,-5,5,7,300,8]",
            ),
            (
                r#"["0000-00-00", "0000-00-00 00:00:00", "0000-00-00T00:00:00+01:00", "00.00.0000"]"#,
                Type::Datetime,
                "",
                "[null,null,null,null]",
            ),
            (r#"["12.00", "9007199254740993", 4]"#, Type::Integer, "", "[12,9007199254740993,4]"),
            (r#"["Ja", "FALSE", 1, true]"#, Type::Boolean, "", "[true,false,true,true]"),
            (
                r##"{"@unit": "m2", "#text": "80"}"##,
                Type::Number,
                "",
                r##"{"@unit":"m2","#text":80}"##,
            ),
            (
                r#"["13-01-2026", "2026-01-12T23:30:00Z"]"#,
                Type::Date,
                dutch,
                r#"["2026-01-13","2026-01-13"]"#,
            ),
            (r#""13-01-2026 9:30""#, Type::Datetime, dutch, r#""2026-01-13T08:30:00Z""#),
        ] {
            assert_eq!(converted(json, to, more).as_deref(), Ok(expected));
        }
    }

    #[test]
    fn a_value_that_does_not_fit_says_why() {
        for (text, to, why) in [
            ("1,5", Type::Number, "only under `decimal = \",\"`"),
            ("0,250", Type::Number, "only under `decimal"),
            ("1.250,5", Type::Number, "only under `decimal"),
            ("12,34,5", Type::Number, "is no number"),
            ("n.o.t.k.", Type::Number, "is no number"),
            ("2 MIO", Type::Number, "is no number"),
            ("USD", Type::Number, "is no number"),
            ("2026-00-00", Type::Date, "cannot be read"),
            ("--5", Type::Number, "is no number"),
            ("-", Type::Number, "is no number"),
            ("1.5", Type::Integer, "no whole number"),
            ("maybe", Type::Boolean, "neither true nor false"),
            ("03/04/2026", Type::Date, "set `time_format`"),
        ] {
            let error = converted(&format!("{text:?}"), to, "").unwrap_err();
            assert!(error.contains(why), "{error}");
        }
    }
}
