//! The work that keeps a replica in step with its store, away from the path of a decision.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::join_all;

use super::instance::Limiter;
use crate::engine::{Announcement, Event, Notice};
use crate::policy::Overrides;
use crate::store::{Change, Consumer, PAGE, StoreError};

/// How often [`Limiter::sync`] is due.
pub const SYNC_PERIOD: Duration = Duration::from_millis(250);

impl Limiter {
    /// Does one round, and returns the events that are this replica's to announce. The store logs
    /// its own failures, and what failed is tried again in the next round.
    pub async fn sync(&self) -> Vec<Event> {
        let _ = self.follow_settings().await;
        // Use from an outage goes first, since thresholds are checked against it.
        let _ = self.store.flush().await;
        let mut events = self.deliver_notices().await;
        events.extend(self.share_activity().await);
        events
    }

    /// Stores settings, and returns once this replica applies them.
    pub async fn change_settings(&self, changes: Vec<Change>) -> Result<(), StoreError> {
        self.store.settings().write(changes).await?;
        // They are stored, so if this fails the next round brings them.
        let _ = self.follow_settings().await;
        Ok(())
    }

    /// Brings this replica's copy of the settings up to date.
    pub async fn follow_settings(&self) -> Result<(), StoreError> {
        let mut applied_up_to = self.replica.settings_cursor.lock().await;
        let mut cursor = applied_up_to.clone();
        // A whole new copy is built aside, so that no decision sees half of it.
        let mut new_copy = cursor.is_none().then(Overrides::default);
        loop {
            let page = self.store.settings().follow(cursor.as_ref()).await?;
            if page.restarted {
                new_copy = Some(Overrides::default());
                cursor = None;
            }
            cursor = page.cursor.or(cursor);
            if let Some(new_copy) = &mut new_copy {
                apply_changes(new_copy, &page.changes);
            } else if !page.changes.is_empty() {
                apply_changes(&mut self.replica.overrides_mut(), &page.changes);
                applied_up_to.clone_from(&cursor);
            }
            if page.changes.len() < PAGE {
                break;
            }
        }
        if let Some(mut copy) = new_copy {
            // Swapping leaves the old copy here, to be freed outside the lock.
            std::mem::swap(&mut *self.replica.overrides_mut(), &mut copy);
            *applied_up_to = cursor;
        }
        Ok(())
    }

    /// Takes what calls have set off to the store. What it fails to take is posted again.
    async fn deliver_notices(&self) -> Vec<Event> {
        let mut consumers_by_domain: BTreeMap<String, Vec<Consumer>> = BTreeMap::new();
        let mut announcements = Vec::new();
        for notice in self.replica.take_notices() {
            match notice {
                Notice::Threshold(announcement) => announcements.push(*announcement),
                Notice::Consumer { domain, consumer } => {
                    let consumers = consumers_by_domain.entry(domain).or_default();
                    consumers.push(consumer);
                }
            }
        }
        for (domain, consumers) in &consumers_by_domain {
            self.note_consumers(domain, consumers).await;
        }
        self.claim_announcements(announcements).await
    }

    async fn note_consumers(&self, domain: &str, consumers: &[Consumer]) {
        for page in consumers.chunks(PAGE) {
            if self.store.consumers().note(domain, page).await.is_ok() {
                continue;
            }
            for consumer in page {
                self.replica.post(Notice::Consumer {
                    domain: domain.to_owned(),
                    consumer: consumer.clone(),
                });
            }
        }
    }

    /// Returns the events that no replica has announced yet.
    async fn claim_announcements(&self, announcements: Vec<Announcement>) -> Vec<Event> {
        let claim =
            |announcement: &Announcement| self.store.apply(announcement.operation.clone(), None);
        let results = join_all(announcements.iter().map(claim)).await;
        let mut events = Vec::new();
        for (announcement, result) in announcements.into_iter().zip(results) {
            match result {
                Ok(outcome) => events.extend(announcement.into_event(&outcome)),
                // It would fail in the same way for ever.
                Err(StoreError::Damaged) => {}
                Err(_) => self.replica.post(Notice::Threshold(announcement.into())),
            }
        }
        events
    }
}

fn apply_changes(overrides: &mut Overrides, changes: &[Change]) {
    for (name, value) in changes {
        if let Err(error) = overrides.apply(name, value.as_deref()) {
            tracing::error!(setting = ?name, %error, "a stored setting cannot be read, and is left out");
        }
    }
}
