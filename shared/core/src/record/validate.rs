//! Validates a record: its `modified` time, `required`, `schema` and `rules`, in that order.

use std::sync::Arc;

use serde_json::Value;

use super::rules::is_blank;
use super::{Problem, Rules};

impl Rules {
    pub(super) fn validate(&self, record: &Arc<Value>) -> Result<(), Problem> {
        self.modified(record)?;
        self.check_content(record)
    }

    pub(super) fn check_content(&self, record: &Arc<Value>) -> Result<(), Problem> {
        self.check_required(record)?;
        self.check_schema(record)?;
        self.check_rules(record)
    }

    fn check_required(&self, record: &Value) -> Result<(), Problem> {
        for path in &self.config.required {
            let found = path.find(record);
            if found.is_empty() || found.into_iter().any(is_blank) {
                return Err(Problem::at(
                    path,
                    format!("`{path}` is required, but absent or empty"),
                ));
            }
        }
        Ok(())
    }

    fn check_schema(&self, record: &Value) -> Result<(), Problem> {
        self.schema.as_ref().map_or(Ok(()), |schema| schema.check(record))
    }

    fn check_rules(&self, record: &Arc<Value>) -> Result<(), Problem> {
        for rule in &self.config.rules {
            if !rule.check.holds(record)? {
                let reason =
                    rule.message.clone().unwrap_or_else(|| format!("{:?} is false", rule.check));
                return Err(Problem::new(rule.check.subject(record), reason));
            }
        }
        Ok(())
    }
}
