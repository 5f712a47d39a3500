//! Looks up a deployed CloudFormation stack, whose outputs name its resources for the command line.

use std::collections::BTreeMap;

use feedflip_core::error::StoreError;

use crate::client::failed;
use crate::{Aws, Resources};

pub struct Stack {
    pub(crate) aws: Aws,
    pub(crate) name: String,
    pub(crate) parameters: BTreeMap<String, String>,
    pub(crate) outputs: BTreeMap<String, String>,
}

impl Stack {
    pub async fn find(aws: &Aws, name: &str) -> Result<Self, StoreError> {
        let action = format!("look up the stack {name}");
        if aws.config.region().is_none() {
            let advice = "no region is set: set AWS_REGION, or one in your profile";
            return Err(StoreError::new(action, advice));
        }
        let request = aws_sdk_cloudformation::Client::new(&aws.config).describe_stacks();
        let reply = request.stack_name(name).send().await.map_err(failed(action))?;
        let outputs = reply.stacks().iter().flat_map(|stack| stack.outputs());
        let outputs =
            outputs.filter_map(|output| output.output_key.clone().zip(output.output_value.clone()));
        let parameters = reply.stacks().iter().flat_map(|stack| stack.parameters());
        let parameters = parameters
            .filter_map(|one| one.parameter_key.clone().zip(one.parameter_value.clone()))
            .collect();
        Ok(Self { aws: aws.clone(), name: name.to_owned(), parameters, outputs: outputs.collect() })
    }

    pub fn resources(&self) -> Result<Resources, StoreError> {
        Resources::gather(self.name.clone(), |output, _| {
            self.outputs.get(output).cloned().ok_or_else(|| {
                StoreError::new(
                    format!("use the stack {}", self.name),
                    format!("it has no output {output}: deploy it with infra/deploy"),
                )
            })
        })
    }
}
