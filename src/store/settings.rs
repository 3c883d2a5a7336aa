//! What operators set at run time, as named texts. Each replica follows the changes and keeps a
//! copy, so that no decision has to fetch one.

use async_trait::async_trait;

use super::error::StoreError;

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

#[async_trait]
pub trait SettingsStore: Send + Sync {
    /// Stores all of the changes or none.
    async fn write(&self, changes: Vec<Change>) -> Result<(), StoreError>;

    /// A page of the settings that changed after the cursor, oldest first.
    async fn follow(&self, cursor: Option<&Cursor>) -> Result<Page, StoreError>;
}
