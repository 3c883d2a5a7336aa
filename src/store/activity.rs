//! Where replicas leave each other a summary of their last minute, for the console.

use std::collections::BTreeMap;

use async_trait::async_trait;

use super::error::StoreError;

#[async_trait]
pub trait ActivityStore: Send + Sync {
    /// Leaves a replica's summary where the others find it for some seconds.
    async fn share(&self, replica: u64, summary: String) -> Result<(), StoreError>;

    /// The latest summary of each replica, by its id.
    async fn summaries(&self) -> Result<BTreeMap<u64, String>, StoreError>;
}
