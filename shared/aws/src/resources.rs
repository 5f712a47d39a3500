//! The resources of a deployed stack, and the engine's parts on them.

use std::path::PathBuf;
use std::sync::Arc;

use feedflip_connectors::{Connectors, SystemClock, SystemRandom, Webhook};
use feedflip_engine::{ConfigSource, Parts, Role, StoreError, Tuning};

use crate::queues::Queues;
use crate::{Account, Aws, Bucket, Table};

#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Resources {
    pub stack: String,
    pub table: String,
    pub bucket: String,
    coordinator_queue: String,
    worker_queue: String,
    finalizer_queue: String,
}

impl Resources {
    /// From the variables that the template gives each function.
    pub fn from_env() -> Result<Self, StoreError> {
        let find = |_, variable: &str| {
            std::env::var(variable)
                .map_err(|error| StoreError::new(format!("read {variable}"), error))
        };
        Self::gather(find("", "FEEDFLIP_STACK")?, find)
    }

    /// From the outputs of the CloudFormation stack.
    #[cfg(feature = "stack")]
    pub async fn of_stack(aws: &Aws, stack: &str) -> Result<Self, StoreError> {
        let action = || format!("look up the stack {stack}");
        if aws.0.region().is_none() {
            return Err(StoreError::new(
                action(),
                "no region is set: set AWS_REGION, or one in your profile",
            ));
        }
        let request =
            aws_sdk_cloudformation::Client::new(&aws.0).describe_stacks().stack_name(stack);
        let reply = request.send().await.map_err(crate::client::failed(action()))?;
        let outputs = reply.stacks().first().map(|stack| stack.outputs()).unwrap_or_default();
        Self::gather(stack.to_owned(), |name, _| {
            let output = outputs.iter().find(|output| output.output_key() == Some(name));
            let lacking = || {
                StoreError::new(
                    action(),
                    format!("it has no output {name}, so it is no complete feedflip stack"),
                )
            };
            output.and_then(|output| output.output_value.clone()).ok_or_else(lacking)
        })
    }

    /// `find` is given each resource's output name and variable name.
    fn gather(
        stack: String,
        find: impl Fn(&'static str, &'static str) -> Result<String, StoreError>,
    ) -> Result<Self, StoreError> {
        Ok(Self {
            stack,
            table: find("Table", "FEEDFLIP_TABLE")?,
            bucket: find("Bucket", "FEEDFLIP_BUCKET")?,
            coordinator_queue: find("CoordinatorQueue", "FEEDFLIP_COORDINATOR_QUEUE")?,
            worker_queue: find("WorkerQueue", "FEEDFLIP_WORKER_QUEUE")?,
            finalizer_queue: find("FinalizerQueue", "FEEDFLIP_FINALIZER_QUEUE")?,
        })
    }

    /// The URL of the queue that `role` reads.
    pub fn queue(&self, role: Role) -> &str {
        match role {
            Role::Coordinator => &self.coordinator_queue,
            Role::Worker => &self.worker_queue,
            Role::Finalizer => &self.finalizer_queue,
        }
    }

    pub fn parts(&self, aws: &Aws) -> Parts {
        let account = Arc::new(Account::new(aws));
        Parts {
            state: Arc::new(Table::new(aws, &self.table)),
            blobs: Arc::new(Bucket::new(aws, &self.bucket)),
            queue: Arc::new(Queues::new(aws, self)),
            sources: Arc::new(Connectors::new(PathBuf::new(), Some(account.clone()))),
            alerts: Arc::new(Webhook::new(Some(account))),
            clock: Arc::new(SystemClock),
            random: Arc::new(SystemRandom),
            config: ConfigSource::Pushed,
            command: format!("feedflip --stack {}", self.stack),
            tuning: Tuning::default(),
        }
    }
}
