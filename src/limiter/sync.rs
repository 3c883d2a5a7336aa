//! The work that keeps a replica in step with its store, away from the path of a decision.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;

use super::Limiter;
use crate::engine::{Event, Notice};
use crate::policy::Overrides;
use crate::store::{Change, Consumer, PAGE, StoreError};

/// How often [`Limiter::tend`] is due.
pub const TENDING_PERIOD: Duration = Duration::from_millis(250);

impl Limiter {
    /// One round of it all, which returns the events that are this replica's to announce. The store
    /// logs its own failures, and what failed is tried again in the next round.
    pub async fn tend(&self) -> Vec<Event> {
        let _ = self.follow_settings().await;
        // Use from an outage goes first, since thresholds are checked against it.
        let _ = self.store.save().await;
        let mut events = self.deliver_notices().await;
        events.extend(self.report_activity().await);
        events
    }

    /// Stores settings, and returns once this replica applies them.
    pub async fn change_settings(&self, changes: Vec<Change>) -> Result<(), StoreError> {
        self.store.write(changes).await?;
        // They are stored, so if this fails the next round brings them.
        let _ = self.follow_settings().await;
        Ok(())
    }

    /// Brings this replica's copy of the settings up to date.
    pub async fn follow_settings(&self) -> Result<(), StoreError> {
        let mut followed = self.replica.settings_cursor.lock().await;
        let mut cursor = followed.clone();
        // A whole new copy is built aside, so that no decision sees half of it.
        let mut fresh = cursor.is_none().then(Overrides::default);
        loop {
            let page = self.store.follow(cursor.as_ref()).await?;
            if page.restarted {
                (fresh, cursor) = (Some(Overrides::default()), None);
            }
            cursor = page.cursor.or(cursor);
            match &mut fresh {
                Some(fresh) => apply(fresh, &page.changes),
                None if page.changes.is_empty() => {}
                None => {
                    apply(&mut self.replica.overrides_mut(), &page.changes);
                    followed.clone_from(&cursor);
                }
            }
            if page.changes.len() < PAGE {
                break;
            }
        }
        if let Some(mut fresh) = fresh {
            // The old copy is freed outside the lock.
            std::mem::swap(&mut *self.replica.overrides_mut(), &mut fresh);
            *followed = cursor;
        }
        Ok(())
    }

    /// Takes what calls have set off to the store, and returns the events that are this replica's
    /// to announce. What the store fails to take waits for the next time.
    async fn deliver_notices(&self) -> Vec<Event> {
        let (mut consumers, mut thresholds) =
            (BTreeMap::<String, Vec<Consumer>>::new(), Vec::new());
        for notice in self.replica.take_notices() {
            match notice {
                Notice::Consumer { domain, consumer } => {
                    consumers.entry(domain).or_default().push(consumer)
                }
                Notice::Threshold { event, first } => thresholds.push((event, first)),
            }
        }
        for (domain, consumers) in &consumers {
            for page in consumers.chunks(PAGE) {
                if self.store.note_consumers(domain, page).await.is_err() {
                    page.iter().cloned().for_each(|consumer| {
                        self.replica.post(Notice::Consumer {
                            domain: domain.clone(),
                            consumer,
                        })
                    });
                }
            }
        }
        let outcomes = join_all(
            thresholds
                .iter()
                .map(|(_, first)| self.store.apply(Arc::new(first.clone()), None)),
        )
        .await;
        let mut events = Vec::new();
        for ((event, first), outcome) in thresholds.into_iter().zip(outcomes) {
            match outcome {
                Ok(outcome) => {
                    let is_first = outcome.readings.split_last().is_some_and(|(last, before)| {
                        last.fits && before.iter().all(|each| !each.fits)
                    });
                    events.extend(is_first.then_some(Event::Quota(*event)));
                }

                Err(_) => self.replica.post(Notice::Threshold { event, first }),
            }
        }
        events
    }
}

fn apply(overrides: &mut Overrides, changes: &[Change]) {
    for (name, value) in changes {
        if let Err(error) = overrides.apply(name, value.as_deref()) {
            tracing::error!(setting = ?name, %error, "a stored setting cannot be read, and is left out");
        }
    }
}
