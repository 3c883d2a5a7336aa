//! The plain records that a store keeps beside its meters.

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use super::StoreError;
use crate::time::Micros;

/// The most settings in one write or one page.
pub const PAGE: usize = 1_000;

/// A setting's name, and its new value or None if it was removed.
pub type Change = (String, Option<String>);

/// The last change that a follower has seen.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cursor {
    pub version: u64,
    pub name: String,
}

#[derive(Debug, Default)]
pub struct Page {
    /// The store has lost the cursor's change, so this page starts again from the first.
    pub restarted: bool,
    pub changes: Vec<Change>,
    /// None if there were no changes.
    pub cursor: Option<Cursor>,
}

/// A tenant that has used a quota. Counters' keys are digests, so reports start from these.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Consumer {
    pub tenant: Vec<u8>,
    /// The plan that its key or the gateway named.
    pub plan: Option<String>,
    pub until: Micros,
}

#[async_trait]
pub trait Directory: Send + Sync {
    /// Stores settings, all or none.
    async fn write(&self, changes: Vec<Change>) -> Result<(), StoreError>;

    /// The settings that changed after the cursor, oldest first.
    async fn follow(&self, cursor: Option<&Cursor>) -> Result<Page, StoreError>;

    async fn note_consumers(&self, domain: &str, consumers: &[Consumer]) -> Result<(), StoreError>;

    /// One tenant's entry or all, in any order. Some may have expired or be repeated.
    async fn consumers(
        &self,
        domain: &str,
        tenant: Option<&[u8]>,
    ) -> Result<Vec<Consumer>, StoreError>;

    /// Leaves a replica's summary where the other replicas find it for some seconds.
    async fn share_activity(
        &self,
        _replica: u64,
        _now: Micros,
        _summary: String,
    ) -> Result<(), StoreError> {
        Ok(())
    }

    async fn shared_activity(
        &self,
        _now: Micros,
    ) -> Result<std::collections::BTreeMap<u64, String>, StoreError> {
        Ok(Default::default())
    }

    /// Makes what this process alone has counted outlast it, as far as the store can.
    async fn save(&self) -> Result<(), StoreError>;
}
