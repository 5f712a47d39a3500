//! Emulated AWS: ministack on a loopback port, with IAM enforced.

use std::collections::BTreeMap;
use std::fs;
use std::io::{Cursor, Write};
use std::process::Command;

use aws_config::{BehaviorVersion, Region, SdkConfig};
use aws_sdk_cloudformation::types::{Capability, Parameter, StackStatus};
use aws_sdk_s3::config::Credentials;
use aws_sdk_sqs::types::QueueAttributeName;
use feedflip_aws::{Aws, Resources, Stack};
use percent_encoding::percent_decode_str;
use reqwest::Method;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::runtime::Runtime;
use zip::write::SimpleFileOptions;

use super::ministack::Ministack;
use super::{TOKEN, binary, repository, wait_for};

pub const STACK: &str = "shop";
const FUNCTIONS: [&str; 7] =
    ["coordinator", "worker", "finalizer", "ingest", "deliver", "photos", "api"];
const CAPABILITIES: [Capability; 2] = [Capability::CapabilityIam, Capability::CapabilityAutoExpand];
const MAPPINGS: &str = "/2015-03-31/event-source-mappings/";

pub struct Emulator {
    pub url: String,
    pub runtime: Runtime,
    pub sdk: SdkConfig,
    /// `None` only while it is dropped.
    ministack: Option<Ministack>,
    folder: TempDir,
}

impl Emulator {
    /// An emulator with nothing but a stack from the real template, with these parameters.
    pub fn with_stack(parameters: &[(&str, &str)]) -> Self {
        Self::on(Ministack::take(), "infra", parameters)
    }

    /// Likewise, from the templates of the first release.
    pub fn with_released_stack() -> Self {
        Self::on(Ministack::take(), "tests/released-stack", &[])
    }

    /// `route` is given the emulator's URL, and returns the one that the functions are to call.
    pub fn start(parameters: &[(&str, &str)], route: impl FnOnce(&str) -> String) -> Self {
        Self::on(Ministack::start(route), "infra", parameters)
    }

    fn on(ministack: Ministack, templates: &str, parameters: &[(&str, &str)]) -> Self {
        let (url, folder) = (ministack.url.clone(), TempDir::new().unwrap());
        let runtime = Runtime::new().unwrap();
        let sdk = runtime
            .block_on(settings(&url, aws_config::defaults(BehaviorVersion::latest())).load());
        let emulator = Self { url, runtime, sdk, ministack: Some(ministack), folder };
        emulator.upload_code();
        emulator.create_stack(templates, parameters);
        emulator
    }

    pub fn aws(&self) -> Aws {
        self.runtime.block_on(Aws::load(|loader| settings(&self.url, loader)))
    }

    pub fn resources(&self) -> Resources {
        self.runtime.block_on(Stack::find(&self.aws(), STACK)).unwrap().resources().unwrap()
    }

    pub fn upload(&self, bucket: &str, key: &str, bytes: Vec<u8>) {
        let put = aws_sdk_s3::Client::new(&self.sdk)
            .put_object()
            .bucket(bucket)
            .key(key)
            .body(bytes.into());
        self.runtime.block_on(put.send()).unwrap();
    }

    /// By a path, since the function URL's own host name leads nowhere.
    pub fn api_url(&self) -> Option<String> {
        let request = aws_sdk_cloudformation::Client::new(&self.sdk).describe_stacks();
        let reply = self.runtime.block_on(request.stack_name(STACK).send()).unwrap();
        let output = reply.stacks()[0]
            .outputs()
            .iter()
            .find(|output| output.output_key() == Some("ApiUrl"))?;
        Some(format!(
            "{}/_aws/lambda-url/{}",
            self.url,
            output.output_value()?.split(['/', '.']).nth(2)?
        ))
    }

    pub fn cloudwatch(&self, action: &str, input: Value) -> Value {
        self.call(
            Method::POST,
            "monitoring",
            "/",
            &format!("GraniteServiceVersion20100801.{action}"),
            &input,
        )
    }

    pub fn invoke(&self, function: &str, event: &Value) -> Value {
        self.call(
            Method::POST,
            "lambda",
            &format!("/2015-03-31/functions/{STACK}-{function}/invocations"),
            "",
            event,
        )
    }

    /// IAM's reply to an `action` on a function's role.
    pub fn about_role(&self, function: &str, action: &str) -> String {
        let path = format!("/2015-03-31/functions/{STACK}-{function}/configuration");
        let settings = self.call(Method::GET, "lambda", &path, "", &Value::Null);
        let role = settings["Role"].as_str().unwrap().rsplit('/').next().unwrap();
        let path = format!("/?Action={action}&RoleName={role}&PolicyName={function}");
        let reply = self.call(Method::GET, "iam", &path, "", &Value::Null);
        percent_decode_str(reply.as_str().unwrap()).decode_utf8_lossy().into_owned()
    }

    pub fn set_timeout(&self, function: &str, seconds: u32) {
        let path = format!("/2015-03-31/functions/{STACK}-{function}/configuration");
        self.call(Method::PUT, "lambda", &path, "", &json!({"Timeout": seconds}));
    }

    /// For services whose SDK would take longer to build than these tests take to run.
    fn call(
        &self,
        method: Method,
        service: &str,
        path: &str,
        target: &str,
        input: &Value,
    ) -> Value {
        let credential = format!("test/20260101/us-east-1/{service}/aws4_request");
        let request = reqwest::Client::new()
            .request(method, format!("{}{path}", self.url))
            .header(
                "Authorization",
                format!(
                    "AWS4-HMAC-SHA256 Credential={credential}, SignedHeaders=host, Signature=0"
                ),
            )
            .header("Content-Type", "application/x-amz-json-1.0")
            .header("X-Amz-Target", target)
            .body(input.to_string());
        let (status, text) = self.runtime.block_on(async {
            let reply = request.send().await.unwrap();
            (reply.status(), reply.text().await.unwrap())
        });
        assert!(status.is_success(), "{text}");
        serde_json::from_str(&text).unwrap_or(text.into())
    }

    /// The URL of the queue named `STACK-name`, which is created if the stack has none.
    pub fn queue(&self, name: &str) -> String {
        let (sqs, name) = (aws_sdk_sqs::Client::new(&self.sdk), format!("{STACK}-{name}"));
        let url = match self.runtime.block_on(sqs.get_queue_url().queue_name(&name).send()) {
            Ok(found) => found.queue_url,
            Err(_) => {
                self.runtime.block_on(sqs.create_queue().queue_name(name).send()).unwrap().queue_url
            }
        };
        url.unwrap()
    }

    pub fn send(&self, queue: &str, body: impl ToString) {
        let send = aws_sdk_sqs::Client::new(&self.sdk).send_message().queue_url(self.queue(queue));
        self.runtime.block_on(send.message_body(body.to_string()).send()).unwrap();
    }

    /// How many messages a queue has, those being handled included.
    pub fn waiting(&self, queue: &str) -> u32 {
        let names = [
            QueueAttributeName::ApproximateNumberOfMessages,
            QueueAttributeName::ApproximateNumberOfMessagesNotVisible,
        ];
        self.count_messages(queue, &names)
    }

    /// Like [`Self::waiting`], with the messages that are not due yet.
    pub fn waiting_or_delayed(&self, queue: &str) -> u32 {
        let names = [
            QueueAttributeName::ApproximateNumberOfMessages,
            QueueAttributeName::ApproximateNumberOfMessagesNotVisible,
            QueueAttributeName::ApproximateNumberOfMessagesDelayed,
        ];
        self.count_messages(queue, &names)
    }

    fn count_messages(&self, queue: &str, names: &[QueueAttributeName]) -> u32 {
        let request = aws_sdk_sqs::Client::new(&self.sdk).get_queue_attributes();
        let request = request.queue_url(self.queue(queue)).attribute_names(QueueAttributeName::All);
        let attributes = self.runtime.block_on(request.send()).unwrap().attributes.unwrap();
        names.iter().map(|name| attributes[name].parse::<u32>().unwrap()).sum()
    }

    /// All that the functions have printed.
    pub fn function_log(&self) -> String {
        fs::read_to_string(self.folder.path().join("functions.log")).unwrap_or_default()
    }

    fn upload_code(&self) {
        self.create_bucket("code");
        FUNCTIONS.into_iter().for_each(|name| self.upload("code", name, self.code(name)));
    }

    pub fn create_bucket(&self, name: &str) {
        let create = aws_sdk_s3::Client::new(&self.sdk).create_bucket().bucket(name);
        self.runtime.block_on(create.send()).unwrap();
    }

    /// The template in this `folder`, pointed at the uploaded code as by `sam package`.
    fn packaged(&self, folder: &str) -> String {
        let read = |name| fs::read_to_string(repository().join(folder).join(name)).unwrap();
        let mut template = read("template.yaml");
        for name in FUNCTIONS {
            let built = format!("../target/lambda/feedflip-{name}/bootstrap.zip");
            template = template.replace(&built, &format!("s3://code/{name}"));
        }
        let key = format!("{folder}/monitoring");
        self.upload("code", &key, read("monitoring.yaml").into());
        template.replace("monitoring.yaml", &format!("{}/code/{key}", self.url))
    }

    pub fn create_stack(&self, folder: &str, parameters: &[(&str, &str)]) {
        let create =
            aws_sdk_cloudformation::Client::new(&self.sdk).create_stack().stack_name(STACK);
        let create = create
            .template_body(self.packaged(folder))
            .set_parameters(Some(with_usual(parameters)));
        self.runtime.block_on(create.set_capabilities(Some(CAPABILITIES.into())).send()).unwrap();
        self.wait_for_stack(Some(StackStatus::CreateComplete));
    }

    /// To today's template.
    pub fn update_stack(&self, parameters: &[(&str, &str)]) {
        let update =
            aws_sdk_cloudformation::Client::new(&self.sdk).update_stack().stack_name(STACK);
        let update = update
            .template_body(self.packaged("infra"))
            .set_parameters(Some(with_usual(parameters)));
        self.runtime.block_on(update.set_capabilities(Some(CAPABILITIES.into())).send()).unwrap();
        self.wait_for_stack(Some(StackStatus::UpdateComplete));
    }

    pub fn delete_stack(&self) {
        let delete =
            aws_sdk_cloudformation::Client::new(&self.sdk).delete_stack().stack_name(STACK);
        self.runtime.block_on(delete.send()).unwrap();
        self.wait_for_stack(None);
    }

    fn wait_for_stack(&self, expected: Option<StackStatus>) {
        let client = aws_sdk_cloudformation::Client::new(&self.sdk);
        wait_for("the stack", || {
            let reply = self.runtime.block_on(client.describe_stacks().stack_name(STACK).send());
            let status =
                reply.as_ref().ok().and_then(|reply| reply.stacks()[0].stack_status.clone());
            let is_busy =
                status.as_ref().is_some_and(|status| status.as_str().ends_with("IN_PROGRESS"));
            assert!(is_busy || status == expected, "{reply:?}");
            !is_busy
        });
    }

    pub fn set_parameter(&self, name: &str, value: &str) {
        let put = aws_sdk_ssm::Client::new(&self.sdk).put_parameter().name(name).value(value);
        self.runtime.block_on(put.r#type("SecureString".into()).overwrite(true).send()).unwrap();
    }

    /// The most invocations at once that each function's queue may start.
    pub fn concurrency_caps(&self) -> Value {
        let cap = |(queue, mapping): (String, Value)| {
            (queue, mapping["ScalingConfig"]["MaximumConcurrency"].clone())
        };
        self.mappings().into_iter().map(cap).collect()
    }

    /// Keeps a queue's messages from its function while `action` runs. The emulator has no batching
    /// window, so only this makes them arrive together.
    pub fn holding(&self, queue: &str, action: impl FnOnce()) {
        let id = self.mappings()[queue]["UUID"].as_str().unwrap().to_owned();
        let path = format!("{MAPPINGS}{id}");
        self.call(Method::PUT, "lambda", &path, "", &json!({"Enabled": false}));
        action();
        self.call(Method::PUT, "lambda", &path, "", &json!({"Enabled": true}));
    }

    /// The event source mappings, by queue.
    fn mappings(&self) -> BTreeMap<String, Value> {
        let listed = self.call(Method::GET, "lambda", MAPPINGS, "", &Value::Null);
        let by_queue = |mapping: &Value| {
            let queue = mapping["EventSourceArn"].as_str().unwrap().rsplit('-').next().unwrap();
            (queue.to_owned(), mapping.clone())
        };
        listed["EventSourceMappings"].as_array().unwrap().iter().map(by_queue).collect()
    }

    /// A zip whose `bootstrap` runs the real binary where it was built, which spares every test
    /// from copying it three times.
    fn code(&self, name: &str) -> Vec<u8> {
        let (binary, log) =
            (binary(&format!("feedflip-{name}")), self.folder.path().join("functions.log"));
        let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
        zip.start_file("bootstrap", SimpleFileOptions::default().unix_permissions(0o755)).unwrap();
        write!(zip, "#!/bin/sh\nexec '{}' >> '{}' 2>&1\n", binary.display(), log.display())
            .unwrap();
        zip.finish().unwrap().into_inner()
    }
}

impl Drop for Emulator {
    fn drop(&mut self) {
        let Some(ministack) = self.ministack.take() else { return };
        if std::thread::panicking() {
            ministack.print_errors();
            eprintln!("{}", self.function_log());
        } else {
            ministack.give_back();
        }
    }
}

/// Unless a test asks for the schedule, it must not tick in between.
fn with_usual(parameters: &[(&str, &str)]) -> Vec<Parameter> {
    let usual = [("TickSchedule", "rate(1 day)"), ("ApiToken", TOKEN)];
    let parameter =
        |(key, value)| Parameter::builder().parameter_key(key).parameter_value(value).build();
    BTreeMap::from_iter(usual.iter().chain(parameters).copied())
        .into_iter()
        .map(parameter)
        .collect()
}

fn settings(url: &str, loader: aws_config::ConfigLoader) -> aws_config::ConfigLoader {
    let credentials = Credentials::new("test", "test", None, None, "test");
    loader.endpoint_url(url).region(Region::new("us-east-1")).credentials_provider(credentials)
}

/// Gives `command` an environment in which AWS is at `url` and nowhere else.
pub fn aim_at<'a>(url: &str, command: &'a mut Command) -> &'a mut Command {
    command.env_clear().env("PATH", std::env::var_os("PATH").unwrap_or_default()).envs([
        ("AWS_ENDPOINT_URL", url),
        ("AWS_EC2_METADATA_DISABLED", "true"),
        ("AWS_ACCESS_KEY_ID", "test"),
        ("AWS_SECRET_ACCESS_KEY", "test"),
        ("AWS_REGION", "us-east-1"),
        ("AWS_DEFAULT_REGION", "us-east-1"),
        ("AWS_CONFIG_FILE", "/dev/null"),
        ("AWS_SHARED_CREDENTIALS_FILE", "/dev/null"),
        ("SAM_CLI_TELEMETRY", "0"),
        ("DO_NOT_TRACK", "1"),
    ])
}
