//! All that the command needs from AWS. Without the `aws` feature, `no_aws.rs` takes its place.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use feedflip_aws::{Account, Aws, Stack};
use feedflip_connectors::Cloud;
use feedflip_engine::Dependencies;

pub async fn dependencies(stack: &str) -> Result<Dependencies> {
    let aws = Aws::from_env().await;
    Ok(Stack::find(&aws, stack).await?.resources()?.dependencies(&aws))
}

pub async fn redrive(stack: &str) -> Result<BTreeMap<String, u64>> {
    Ok(Stack::find(&Aws::from_env().await, stack).await?.redrive().await?)
}

pub fn cloud() -> Option<Arc<dyn Cloud>> {
    Some(Arc::new(Account::default()))
}
