//! Counters, settings and consumers in this process, as one [`Store`].

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use async_trait::async_trait;
use futures_util::future::{BoxFuture, ready};
use parking_lot::Mutex;

use super::counters::Counters;
use super::directory::{Consumers, Settings};
use super::state_file::{Line, StateFile};
use crate::secret::{Secret, SecretOffer};
use crate::store::activity::ActivityStore;
use crate::store::consumers::{Consumer, ConsumerStore};
use crate::store::error::StoreError;
use crate::store::interface::{Health, Store, View};
use crate::store::operation::Operation;
use crate::store::outcome::Outcome;
use crate::store::settings::{Change, Cursor, Page, SettingsStore};
use crate::time::{Clock, EstimatedTime, UnixTime};

pub struct MemoryStore {
    counters: Counters,
    settings: Mutex<Settings>,
    consumers: Mutex<Consumers>,
    secret: Secret,
    clock: Clock,
    state_file: Option<Mutex<StateFile>>,
}

impl MemoryStore {
    pub fn new(secret: Secret, clock: Clock, max_keys: usize) -> Self {
        Self {
            counters: Counters::new(max_keys),
            settings: Mutex::default(),
            // Each consumer has a counter, so there is no use in keeping more of them.
            consumers: Mutex::new(Consumers::new(max_keys)),
            secret,
            clock,
            state_file: None,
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
        let (mut state_file, lines) = StateFile::open(path, SecretOffer::new(given)?)?;
        let mut store = Self::new(state_file.secret, clock, max_keys);
        for line in lines {
            match line? {
                Line::Counter(key, entry) => store.counters.restore(key, entry),
                Line::Setting(name, value) => store.settings.get_mut().set(name, value),
                Line::Consumer(domain, consumer) => {
                    let consumers = store.consumers.get_mut();
                    consumers.note(&domain, consumer, UnixTime::EPOCH);
                }
            }
        }
        state_file.replace(store.all_lines())?;
        store.state_file = Some(Mutex::new(state_file));
        Ok(store)
    }

    /// How many counters are held, including expired ones that have not been swept yet.
    pub fn keys(&self) -> usize {
        self.counters.count()
    }

    fn all_lines(&self) -> Vec<Line> {
        let now = self.clock.now();
        let mut lines = Vec::new();
        for (key, entry) in self.counters.take_all_lasting(now) {
            lines.push(Line::Counter(key, entry));
        }
        for (name, value) in self.settings.lock().current() {
            lines.push(Line::Setting(name.clone(), value.clone()));
        }
        for (domain, consumer) in self.consumers.lock().all() {
            if consumer.until > now {
                lines.push(Line::Consumer(domain.to_owned(), consumer.clone()));
            }
        }
        lines
    }

    /// Appends lines to the state file. Without one, they are not even made.
    fn save(&self, lines: impl FnOnce() -> Vec<Line>) -> Result<(), StoreError> {
        let Some(state_file) = &self.state_file else {
            return Ok(());
        };
        let mut state_file = state_file.lock();
        let write = || {
            if state_file.needs_replacing() {
                state_file.replace(self.all_lines())?;
            }
            state_file.append(lines())
        };
        write().map_err(|error| {
            tracing::error!(%error, "cannot write the state file");
            StoreError::Down
        })
    }

    fn apply_now(&self, operation: &Operation) -> Result<Outcome, StoreError> {
        self.counters.apply(operation, 1, || self.clock.now())
    }
}

impl Store for MemoryStore {
    fn view(&self) -> View {
        View {
            now: EstimatedTime::new(self.clock.now()),
            secret: self.secret,
            secret_is_provisional: false,
            replicas: 1,
            sharded: false,
        }
    }

    fn health(&self) -> Health {
        Health::Up
    }

    fn may_evict(&self) -> bool {
        false
    }

    fn apply(
        &self,
        operation: Arc<Operation>,
        _deadline: Option<Instant>,
    ) -> BoxFuture<'_, Result<Outcome, StoreError>> {
        Box::pin(ready(self.apply_now(&operation)))
    }

    fn correct_later(&self, correction: Operation) {
        if let Err(error) = self.apply_now(&correction) {
            tracing::debug!(%error, "a correction was not applied");
        }
    }

    /// This store has no fallback, so it has issued no ticket from one.
    fn settle_in_fallback(&self, _: &Operation, _: u64) -> Result<Outcome, StoreError> {
        Err(StoreError::Down)
    }

    fn flush(&self) -> BoxFuture<'_, Result<(), StoreError>> {
        let changed_counters = || {
            let entries = self.counters.take_unsaved().into_iter();
            let lines = entries.map(|(key, entry)| Line::Counter(key, entry));
            lines.collect()
        };
        Box::pin(async move { self.save(changed_counters) })
    }

    fn settings(&self) -> &dyn SettingsStore {
        self
    }

    fn consumers(&self) -> &dyn ConsumerStore {
        self
    }

    fn activity(&self) -> Option<&dyn ActivityStore> {
        None
    }
}

#[async_trait]
impl SettingsStore for MemoryStore {
    async fn write(&self, changes: Vec<Change>) -> Result<(), StoreError> {
        let line = |(name, value): &Change| Line::Setting(name.clone(), value.clone());
        self.save(|| changes.iter().map(line).collect())?;
        let mut settings = self.settings.lock();
        for (name, value) in changes {
            settings.set(name, value);
        }
        Ok(())
    }

    async fn follow(&self, cursor: Option<&Cursor>) -> Result<Page, StoreError> {
        let version = cursor.map_or(0, |cursor| cursor.version);
        Ok(self.settings.lock().page_after(version))
    }
}

#[async_trait]
impl ConsumerStore for MemoryStore {
    async fn note(&self, domain: &str, consumers: &[Consumer]) -> Result<(), StoreError> {
        let now = self.clock.now();
        for consumer in consumers {
            self.consumers.lock().note(domain, consumer.clone(), now);
        }
        let line = |consumer: &Consumer| Line::Consumer(domain.to_owned(), consumer.clone());
        self.save(|| consumers.iter().map(line).collect())
    }

    async fn list(&self, domain: &str, tenant: Option<&[u8]>) -> Result<Vec<Consumer>, StoreError> {
        let consumers = self.consumers.lock();
        if let Some(tenant) = tenant {
            return Ok(Vec::from_iter(consumers.get(domain, tenant).cloned()));
        }
        let in_domain = consumers.all().filter(|(name, _)| *name == domain);
        Ok(in_domain.map(|(_, consumer)| consumer.clone()).collect())
    }
}
