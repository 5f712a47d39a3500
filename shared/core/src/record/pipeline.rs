//! A record's way through the feed's keys, in their documented order.

use std::sync::Arc;

use serde_json::Value;

use super::content::{levels, to_text};
use super::{Judgement, Problem, Rules, types};
use crate::config::{Limits, Size};

impl Rules {
    /// The record as the rules see it, and what is to become of it. A withdrawal wins even if the
    /// record's other values do not have their types.
    pub fn sort_out(&self, mut record: Value) -> Result<(Judgement, Arc<Value>), Problem> {
        self.omit(&mut record);
        let may_fail = !self.config.types.is_empty();
        let as_it_came = may_fail.then(|| Arc::new(record.clone()));
        match self.prepare(record) {
            Ok(record) => Ok((self.judge(&record)?, record)),
            Err(problem) => match as_it_came.map(|record| (self.judge(&record), record)) {
                Some((Ok(out @ (Judgement::Withdrawn | Judgement::Filtered)), record)) => {
                    Ok((out, record))
                }
                _ => Err(problem),
            },
        }
    }

    /// Returns whether there is anything that the feed omits.
    pub fn omit(&self, record: &mut Value) -> bool {
        self.config.omit.iter().for_each(|path| path.redact(record));
        !self.config.omit.is_empty()
    }

    /// A published object without what the feed omits. What `set` puts in its place is made anew,
    /// since the old value may be the source's.
    pub fn redact(&self, published: &Value) -> Value {
        let mut object = published.clone();
        self.omit(&mut object);
        let bare = Arc::new(object.clone());
        for (path, expression) in &self.config.set {
            if path.find(published) != path.find(&bare)
                && let Ok(value) = expression.value(&bare)
            {
                // Where it cannot be set, it stays out.
                path.set(&mut object, value).ok();
            }
        }
        object
    }

    /// Applies `lists` and `types`.
    fn prepare(&self, mut record: Value) -> Result<Arc<Value>, Problem> {
        for path in &self.config.lists {
            path.change(&mut record, &mut |value| {
                *value = match value.take() {
                    list @ Value::Array(_) => list,
                    Value::Null => Value::Array(Vec::new()),
                    Value::String(text) if text.is_empty() => Value::Array(Vec::new()),
                    item => Value::Array(vec![item]),
                };
            });
        }
        for (path, to) in &self.config.types {
            let mut trouble = None;
            path.change(&mut record, &mut |value| {
                trouble = trouble.take().or(types::convert(value, *to, &self.config).err());
            });
            if let Some(reason) = trouble {
                return Err(Problem::at(path, reason));
            }
        }
        Ok(Arc::new(record))
    }

    fn judge(&self, record: &Arc<Value>) -> Result<Judgement, Problem> {
        if let Some(deleted_when) = &self.config.deleted_when
            && deleted_when.holds(record)?
        {
            return Ok(Judgement::Withdrawn);
        }
        if let Some(filter) = &self.config.filter
            && !filter.holds(record)?
        {
            return Ok(Judgement::Filtered);
        }
        if let Some(merge_when) = &self.config.merge_when
            && merge_when.holds(record)?
        {
            return Ok(Judgement::Stub);
        }
        Ok(Judgement::Wanted)
    }

    /// The published object, with the top-level fields of `stub` in place of its own.
    pub fn overlay(published: Option<Value>, stub: Arc<Value>) -> Arc<Value> {
        let (Some(Value::Object(mut fields)), Value::Object(newer)) = (published, &*stub) else {
            return stub;
        };
        fields.extend(newer.clone());
        Arc::new(fields.into())
    }

    /// Validates a record, and gives it the form in which it is published. Every expression under
    /// `set` sees the record as it was before any of them.
    pub fn finish(&self, record: Arc<Value>) -> Result<Value, Problem> {
        self.validate(&record)?;
        let most = self.config.limits.record_size;
        let (mut values, mut bytes) = (Vec::new(), 0);
        for (path, expression) in &self.config.set {
            let value = expression.value(&record)?;
            // Stops early, so that many large values are never held at once.
            bytes += to_text(&value, 0).len() as u64;
            if bytes > most.0 {
                return Err(Problem::at(path, too_large(most)));
            }
            values.push((path, value));
        }
        let mut record = Arc::unwrap_or_clone(record);
        for (path, value) in values {
            path.set(&mut record, value).map_err(|reason| Problem::at(path, reason))?;
        }
        if !self.config.set.is_empty() || self.config.merge_when.is_some() {
            check_growth(&record, most).map_err(|reason| Problem::new(None, reason))?;
        }
        Ok(record)
    }

    /// Whether two objects have the same at the paths in `omit`, which only `set` can fill.
    pub fn agree_where_omitted(&self, a: &Value, b: &Value) -> bool {
        self.config.omit.iter().all(|path| path.find(a) == path.find(b))
    }
}

/// The record was within the limits when it was read, but `set` and a stub's overlay add to it.
fn check_growth(object: &Value, most: Size) -> Result<(), String> {
    if levels(object) > Limits::MAX_DEPTH {
        return Err(format!("`set` nests it more than {} levels deep", Limits::MAX_DEPTH));
    }
    if to_text(object, 2048).len() as u64 > most.0 {
        return Err(too_large(most));
    }
    Ok(())
}

fn too_large(most: Size) -> String {
    format!("`set` or `merge_when` makes it larger than {most}: raise `limits.record_size`")
}
