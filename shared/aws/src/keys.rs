//! The deduplication keys of events, as items in the stack's DynamoDB table.
//!
//! An item's key is `key#STREAM#HASH`. It records the `batch` that holds it, and `until` when.
//! DynamoDB removes expired items days late, so only `until` decides whether a key is held. The TTL
//! attribute `expires` is just for cleaning up.

use async_trait::async_trait;
use aws_sdk_dynamodb::Client;
use aws_sdk_dynamodb::types::AttributeValue::{self, N, S};
use feedflip_store::ports::{Claim, Claims, Keys, StoreResult};
use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;

use crate::client::{Aws, failed};
use crate::table::is_refusal;

const CONCURRENT_CALLS: usize = 32;

/// The extra time for which a key is stored. A message may come back from a dead-letter queue for
/// this long, and is deduplicated as of its first arrival.
const RETRY_HORIZON_SECONDS: i64 = 14 * 86_400;

pub struct TableKeys {
    client: Client,
    table: String,
}

impl TableKeys {
    pub fn new(aws: &Aws, table: &str) -> Self {
        Self { client: aws.dynamodb(), table: table.to_owned() }
    }

    async fn is_taken(&self, claims: &Claims, claim: Claim) -> StoreResult<bool> {
        let (pk, sk) = (S(format!("key#{}#{:032x}", claims.stream, claim.key)), S("-".to_owned()));
        let Some(until) = claim.until else {
            let get = self.client.get_item().table_name(&self.table).consistent_read(true);
            let reply = get.key("pk", pk).key("sk", sk).send().await;
            let item = reply.map_err(failed(format!("read the table {}", self.table)))?.item;
            let read = |name| item.as_ref()?.get(name)?.as_n().ok()?.parse::<i64>().ok();
            return Ok(read("batch") != Some(claims.batch as i64)
                && read("until") >= Some(claims.at.as_second()));
        };
        // The batch that holds the key passes the condition, so a retry after a lost reply
        // succeeds.
        let put = self
            .client
            .put_item()
            .table_name(&self.table)
            .item("pk", pk)
            .item("sk", sk)
            .item("batch", number(claims.batch))
            .item("until", number(until.as_second()))
            .item("expires", number(claims.needed_until(until) + RETRY_HORIZON_SECONDS))
            .condition_expression("attribute_not_exists(pk) OR #batch = :batch OR #until < :at")
            .expression_attribute_names("#batch", "batch")
            .expression_attribute_names("#until", "until")
            .expression_attribute_values(":batch", number(claims.batch))
            .expression_attribute_values(":at", number(claims.at.as_second()));
        match put.send().await {
            Ok(_) => Ok(false),
            Err(error) if is_refusal(&error) => Ok(true),
            Err(error) => Err(failed(format!("write to the table {}", self.table))(error)),
        }
    }
}

fn number(value: impl ToString) -> AttributeValue {
    N(value.to_string())
}

#[async_trait]
impl Keys for TableKeys {
    async fn claim(&self, claims: Claims) -> StoreResult<Vec<bool>> {
        let calls = stream::iter(claims.claims.clone()).map(|claim| self.is_taken(&claims, claim));
        calls.buffered(CONCURRENT_CALLS).try_collect().await
    }

    /// They expire by TTL, which costs nothing.
    async fn forget(&self, _: &str, _: Timestamp) -> StoreResult<()> {
        Ok(())
    }
}
