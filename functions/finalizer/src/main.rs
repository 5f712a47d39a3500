//! The finalizer: builds the new version, asks the guard and flips the pointer.

use feedflip_aws::lambda::{Role, serve};

#[tokio::main]
async fn main() -> Result<(), lambda_runtime::Error> {
    serve(Role::Finalizer).await
}
