//! The token with which an IAM identity signs in to an RDS database.
//!
//! It is a presigned request that is never sent, without its scheme. The SDK for RDS would add a
//! large crate for this one signature.

use std::time::{Duration, SystemTime};

use aws_credential_types::Credentials;
use aws_sigv4::http_request::{
    SignableBody, SignableRequest, SignatureLocation, SigningSettings, sign,
};
use aws_sigv4::sign::v4;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// The region in a host name such as `site.abc123.eu-west-1.rds.amazonaws.com`.
/// An Aurora global endpoint names none.
pub(crate) fn region_of(host: &str) -> Option<&str> {
    host.strip_suffix(".rds.amazonaws.com")?.rsplit('.').next().filter(|region| *region != "global")
}

/// `address` is `HOST:PORT`.
pub(crate) fn token(
    address: &str,
    user: &str,
    region: &str,
    credentials: Credentials,
    now: SystemTime,
) -> Result<String, Box<dyn std::error::Error>> {
    let mut settings = SigningSettings::default();
    settings.signature_location = SignatureLocation::QueryParams;
    settings.expires_in = Some(Duration::from_secs(900));
    let identity = credentials.into();
    let parameters = v4::SigningParams::builder().identity(&identity).region(region).name("rds-db");
    let parameters = parameters.time(now).settings(settings).build()?.into();

    let mut token =
        format!("{address}/?Action=connect&DBUser={}", utf8_percent_encode(user, RESERVED));
    let url = format!("https://{token}");
    let request = SignableRequest::new("GET", url, std::iter::empty(), SignableBody::Bytes(&[]))?;
    for (name, value) in sign(request, &parameters)?.output().params() {
        token = format!("{token}&{name}={}", utf8_percent_encode(value, RESERVED));
    }
    Ok(token)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The expected signature is from botocore's `generate_db_auth_token`.
    #[test]
    fn a_token_is_signed_as_the_official_sdk_signs_it() {
        let host = "site.abc.eu-west-1.rds.amazonaws.com";
        let credentials =
            Credentials::new("KEY", "SECRET", Some("a/b+c=".to_owned()), None, "test");
        let now = SystemTime::UNIX_EPOCH + Duration::from_secs(1_767_225_600);
        let address = format!("{host}:5432");
        let token =
            token(&address, "feed flip", region_of(host).unwrap(), credentials, now).unwrap();
        assert!(
            token.starts_with(&format!("{address}/?Action=connect&DBUser=feed%20flip&")),
            "{token}"
        );
        assert!(token.contains("&X-Amz-Security-Token=a%2Fb%2Bc%3D"), "{token}");
        assert!(
            token.contains(
                "&X-Amz-Signature=710fd2c967d85962fb4a4f427f0e2bee0cd4cf6f69b4b60a8f039ac26fbaa583"
            ),
            "{token}"
        );
        assert_eq!(region_of("db.example.com"), None);
        assert_eq!(region_of("site.global-abc.global.rds.amazonaws.com"), None);
    }
}
