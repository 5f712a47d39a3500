//! Applies a feed's rules to a record, in their documented order.
//!
//! [`Rules::sort_out`] applies `omit`, `lists` and `types`, and then judges the record by
//! `deleted_when`, `where` and `merge_when`. [`Rules::finish`] validates it and applies `set`.

use std::sync::Arc;

use serde_json::Value;

use super::content::{levels, to_text};
use super::{Judgement, Problem, Rules, types};
use crate::config::{FeedConfig, Limits, Size};

impl Rules {
    /// Normalises a record and judges it. A record that is withdrawn or filtered out is not
    /// rejected, even if its values fail `types`.
    pub fn sort_out(&self, mut record: Value) -> Result<(Judgement, Arc<Value>), Problem> {
        self.omit(&mut record);
        let originals = self.fields_to_prepare(&record);
        let Err(problem) = self.prepare(&mut record) else {
            let record = Arc::new(record);
            return Ok((self.judge(&record)?, record));
        };
        if let Value::Object(fields) = &mut record {
            fields.extend(originals);
        }
        let as_it_came = Arc::new(record);
        match self.judge(&as_it_came) {
            Ok(out @ (Judgement::Withdrawn | Judgement::Filtered)) => Ok((out, as_it_came)),
            _ => Err(problem),
        }
    }

    /// Copies of the top-level fields that [`Self::prepare`] may change, if it can fail.
    fn fields_to_prepare(&self, record: &Value) -> Vec<(String, Value)> {
        let FeedConfig { lists, types, .. } = &self.config;
        let Some(fields) = record.as_object().filter(|_| !types.is_empty()) else {
            return Vec::new();
        };
        let may_change =
            |name: &str| lists.iter().chain(types.keys()).any(|path| path.enters(name));
        let fields = fields.iter().filter(|(name, _)| may_change(name));
        fields.map(|(name, value)| (name.clone(), value.clone())).collect()
    }

    /// Removes the `omit` paths from `record`. Returns whether the feed has any such paths.
    pub fn omit(&self, record: &mut Value) -> bool {
        self.config.omit.iter().for_each(|path| path.redact(record));
        !self.config.omit.is_empty()
    }

    /// A copy of a published object without the `omit` paths. A value that `set` writes at such a
    /// path is recomputed, since the published one may have come from the source.
    pub fn redact(&self, published: &Value) -> Value {
        let mut object = published.clone();
        self.omit(&mut object);
        let bare = Arc::new(object.clone());
        for (path, expression) in &self.config.set {
            if path.find(published) != path.find(&bare)
                && let Ok(value) = expression.value(&bare)
            {
                // If it cannot be set, the field stays absent.
                path.set(&mut object, value).ok();
            }
        }
        object
    }

    /// Applies `lists` and `types`.
    fn prepare(&self, record: &mut Value) -> Result<(), Problem> {
        for path in &self.config.lists {
            path.change(record, &mut |value| {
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
            path.change(record, &mut |value| {
                trouble = trouble.take().or(types::convert(value, *to, &self.config).err());
            });
            if let Some(reason) = trouble {
                return Err(Problem::at(path, reason));
            }
        }
        Ok(())
    }

    pub(super) fn judge(&self, record: &Arc<Value>) -> Result<Judgement, Problem> {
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

    /// Whether two objects have equal values at the `omit` paths, which only `set` can fill.
    pub fn agree_where_omitted(&self, a: &Value, b: &Value) -> bool {
        self.config.omit.iter().all(|path| path.find(a) == path.find(b))
    }
}

/// Checks the size and depth limits again, since `set` and a stub's overlay can grow a record.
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
