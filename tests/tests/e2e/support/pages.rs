//! A paged API.

use serde_json::{Value, json};

use super::{Reply, Request};

pub const PAGE: usize = 10;
pub const NEXT_URL: &str =
    "records = 'value'\nhttp.paging = { kind = 'next_url', path = '@odata.nextLink' }";

pub fn skip_of(request: &Request) -> usize {
    request.param("skip").map_or(0, |skip| skip.parse().unwrap())
}

pub fn slice(records: &[Value], skip: usize) -> &[Value] {
    &records[skip.min(records.len())..records.len().min(skip + PAGE)]
}

/// A page in the manner of OData.
pub fn page(request: &Request, records: &[Value]) -> Reply {
    let skip = skip_of(request);
    let next = (skip + PAGE < records.len()).then(|| format!("/feed?skip={}", skip + PAGE));
    Reply::json(
        json!({"@odata.count": records.len(), "value": slice(records, skip), "@odata.nextLink": next}),
    )
}
