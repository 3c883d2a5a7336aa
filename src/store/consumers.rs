//! The tenants that have used a quota. Counters' keys are digests and cannot be listed by tenant,
//! so usage reports start from these.

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use super::error::StoreError;
use crate::time::UnixTime;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Consumer {
    pub tenant: Vec<u8>,
    /// The plan that its key or the gateway named.
    pub plan: Option<String>,
    /// When the entry may be forgotten.
    pub until: UnixTime,
}

#[async_trait]
pub trait ConsumerStore: Send + Sync {
    async fn note(&self, domain: &str, consumers: &[Consumer]) -> Result<(), StoreError>;

    /// One tenant's entry or all, in any order. Some may have expired or be repeated.
    async fn list(&self, domain: &str, tenant: Option<&[u8]>) -> Result<Vec<Consumer>, StoreError>;
}
