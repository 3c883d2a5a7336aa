//! A store in this process, and optionally in a state file.

mod counters;
mod directory;
mod journal;

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use async_trait::async_trait;
use futures_util::future::{BoxFuture, ready};
use parking_lot::Mutex;

pub use counters::{Counters, DEFAULT_MAX_KEYS};

use super::{
    Change, Consumer, Cursor, Directory, Group, Health, Outcome, Page, Store, StoreError, View,
};
use crate::secret::Secret;
use crate::time::Clock;
use directory::MemoryDirectory;
use journal::{Journal, Line};

pub struct MemoryStore {
    counters: Counters,
    directory: Mutex<MemoryDirectory>,
    secret: Secret,
    clock: Clock,
    journal: Option<Mutex<Journal>>,
}

impl MemoryStore {
    pub fn new(secret: Secret, clock: Clock, max_keys: usize) -> Self {
        Self {
            counters: Counters::new(max_keys),
            directory: Mutex::new(MemoryDirectory::new(max_keys)),
            secret,
            clock,
            journal: None,
        }
    }

    /// Keeps settings, and counts of a minute or longer, in a file. Without a `given` secret it
    /// makes one and keeps that too.
    pub fn with_state_file(
        path: &Path,
        given: Option<Secret>,
        clock: Clock,
        max_keys: usize,
    ) -> io::Result<Self> {
        let (mut journal, secret, lines) = Journal::open(path, given)?;
        let store = Self::new(secret, clock, max_keys);
        for line in lines {
            match line? {
                Line::Counter(key, entry) => store.counters.restore(key, entry),
                Line::Setting(name, value) => store.directory.lock().set(name, value),
                Line::Consumer(domain, consumer) => {
                    store.directory.lock().note(&domain, consumer, 0)
                }
            }
        }
        journal.replace(store.everything())?;
        Ok(Self {
            journal: Some(Mutex::new(journal)),
            ..store
        })
    }

    /// The counters held, including expired ones that have not been swept yet.
    pub fn keys(&self) -> usize {
        self.counters.count()
    }

    fn everything(&self) -> Vec<Line> {
        let now = self.clock.now();
        let counters = self
            .counters
            .lasting(now)
            .into_iter()
            .map(|(key, entry)| Line::Counter(key, entry));
        counters.chain(self.directory.lock().lines(now)).collect()
    }

    fn record(&self, lines: impl FnOnce() -> Vec<Line>) -> Result<(), StoreError> {
        let Some(journal) = &self.journal else {
            return Ok(());
        };
        let mut journal = journal.lock();
        let caught_up = if journal.needs_replacing() {
            journal.replace(self.everything())
        } else {
            Ok(())
        };
        caught_up
            .and_then(|()| journal.append(lines()))
            .map_err(|error| {
                tracing::error!(%error, "cannot write the state file");
                StoreError::Down
            })
    }
}

impl Store for MemoryStore {
    fn view(&self) -> View {
        View {
            now: self.clock.now(),
            secret: self.secret,
            secret_is_provisional: false,
            replicas: 1,
            sharded: false,
        }
    }

    fn health(&self) -> Health {
        Health::Up
    }

    fn apply(
        &self,
        group: Arc<Group>,
        _: Option<Instant>,
    ) -> BoxFuture<'_, Result<Outcome, StoreError>> {
        Box::pin(ready(self.counters.apply(&group, 1, || self.clock.now())))
    }
}

#[async_trait]
impl Directory for MemoryStore {
    async fn write(&self, changes: Vec<Change>) -> Result<(), StoreError> {
        self.record(|| {
            changes
                .iter()
                .cloned()
                .map(|(name, value)| Line::Setting(name, value))
                .collect()
        })?;
        let mut directory = self.directory.lock();
        changes
            .into_iter()
            .for_each(|(name, value)| directory.set(name, value));
        Ok(())
    }

    async fn follow(&self, cursor: Option<&Cursor>) -> Result<Page, StoreError> {
        Ok(self
            .directory
            .lock()
            .page_after(cursor.map_or(0, |cursor| cursor.version)))
    }

    async fn note_consumers(&self, domain: &str, consumers: &[Consumer]) -> Result<(), StoreError> {
        consumers.iter().for_each(|consumer| {
            self.directory
                .lock()
                .note(domain, consumer.clone(), self.clock.now())
        });
        self.record(|| {
            consumers
                .iter()
                .map(|consumer| Line::Consumer(domain.to_owned(), consumer.clone()))
                .collect()
        })
    }

    async fn consumers(
        &self,
        domain: &str,
        tenant: Option<&[u8]>,
    ) -> Result<Vec<Consumer>, StoreError> {
        Ok(self.directory.lock().consumers(domain, tenant))
    }

    async fn save(&self) -> Result<(), StoreError> {
        self.record(|| {
            self.counters
                .unsaved()
                .into_iter()
                .map(|(key, entry)| Line::Counter(key, entry))
                .collect()
        })
    }
}
