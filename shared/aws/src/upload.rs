//! Uploads a file to S3, in parts if it is large. Readers see the old object until the new one is
//! complete.

use std::fs::File;
use std::io::Read;

use aws_sdk_s3::Client;
use aws_sdk_s3::types::{CompletedMultipartUpload, CompletedPart};

use crate::client::explain;

/// The size of a part, small enough to upload within one attempt's timeout. S3's limit of 10,000
/// parts then allows 160 GB.
const PART_BYTES: usize = 16 << 20;

pub(crate) async fn upload(s3: &Client, bucket: &str, key: &str, file: File) -> Result<(), String> {
    let first = read_part(&file)?;
    if first.len() < PART_BYTES {
        let put = s3.put_object().bucket(bucket).key(key).set_content_type(content_type(key));
        return put.body(first.into()).send().await.map(drop).map_err(|error| explain(&error));
    }
    let create = s3.create_multipart_upload().bucket(bucket).key(key);
    let created = create.set_content_type(content_type(key)).send().await;
    let id = created.map_err(|error| explain(&error))?.upload_id.unwrap_or_default();
    let send_parts = async {
        let (mut parts, mut part) = (Vec::new(), first);
        while !part.is_empty() {
            let number = parts.len() as i32 + 1;
            let put = s3.upload_part().bucket(bucket).key(key).upload_id(&id).part_number(number);
            let tag = put.body(part.into()).send().await.map_err(|error| explain(&error))?.e_tag;
            parts.push(CompletedPart::builder().part_number(number).set_e_tag(tag).build());
            part = read_part(&file)?;
        }
        let parts = CompletedMultipartUpload::builder().set_parts(Some(parts)).build();
        let complete = s3.complete_multipart_upload().bucket(bucket).key(key).upload_id(&id);
        complete.multipart_upload(parts).send().await.map(drop).map_err(|error| explain(&error))
    };
    let sent = send_parts.await;
    // Parts that are left behind are billed.
    if sent.is_err() {
        let _ = s3.abort_multipart_upload().bucket(bucket).key(key).upload_id(&id).send().await;
    }
    sent
}

fn read_part(file: &File) -> Result<Vec<u8>, String> {
    let mut part = Vec::new();
    file.take(PART_BYTES as u64).read_to_end(&mut part).map_err(|error| error.to_string())?;
    Ok(part)
}

fn content_type(key: &str) -> Option<String> {
    let content_type = match key.rsplit_once('.')?.1.to_ascii_lowercase().as_str() {
        "json" => "application/json",
        "jsonl" | "ndjson" => "application/x-ndjson",
        "xml" | "rss" | "atom" => "application/xml",
        "html" => "text/html; charset=utf-8",
        "csv" => "text/csv; charset=utf-8",
        "tsv" | "txt" => "text/plain; charset=utf-8",
        _ => return None,
    };
    Some(content_type.to_owned())
}
