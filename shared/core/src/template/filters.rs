//! Overrides the built-in filters that would corrupt a feed's values or bypass escaping.

use minijinja::value::{Kwargs, Rest, ValueKind};
use minijinja::{Environment, State, Value, filters};

use super::Markup;

pub(super) fn adjust(environment: &mut Environment, markup: Markup) {
    // These filters would print a null as "None".
    for (name, filter) in [
        ("capitalize", Value::from_function(filters::capitalize)),
        ("join", Value::from_function(filters::join)),
        ("lower", Value::from_function(filters::lower)),
        ("replace", Value::from_function(filters::replace)),
        ("string", Value::from_function(filters::string)),
        ("title", Value::from_function(filters::title)),
        ("trim", Value::from_function(filters::trim)),
        ("upper", Value::from_function(filters::upper)),
    ] {
        environment.add_filter(name, move |state: &mut State, value: Value, rest: Rest<Value>| {
            filter.call(state, &[&[without_nulls(value)], &rest[..]].concat())
        });
    }
    // The built-in `tojson` marks its result as safe from escaping, which is true only in JSON.
    if markup != Markup::Json {
        environment.add_filter("tojson", |value: &Value, indent: Option<Value>, rest: Kwargs| {
            filters::tojson(value, indent, rest).map(|json| json.to_string())
        });
    }
}

fn without_nulls(value: Value) -> Value {
    match value.kind() {
        ValueKind::None => "".into(),
        ValueKind::Seq | ValueKind::Iterable => match value.try_iter() {
            Ok(items) => items.map(without_nulls).collect(),
            Err(_) => value,
        },
        _ => value,
    }
}
