//! The coordinator: takes the lock, reads the source and fans the changes out.

use feedflip_aws::lambda::{Role, serve};

#[tokio::main]
async fn main() -> Result<(), lambda_runtime::Error> {
    serve(Role::Coordinator).await
}
