//! Feeds the engine's log lines to the trace and the audit.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::Arc;

use tracing::field::Field;
use tracing::{Event, Subscriber};
use tracing_subscriber::Layer;
use tracing_subscriber::layer::Context;

use super::world::{FEED, World};

pub struct Log(pub Arc<World>);

impl<S: Subscriber> Layer<S> for Log {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut fields = BTreeMap::new();
        event.record(&mut |field: &Field, value: &dyn Debug| {
            drop(fields.insert(field.name(), format!("{value:?}")))
        });
        self.0.trace(format_args!("log {fields:?}"));
        if fields["message"].starts_with("[batch summary]") && fields["feed"].contains(FEED) {
            self.0.audit().batch_summarised(&fields["run"], &fields["batch"]);
        }
    }
}
