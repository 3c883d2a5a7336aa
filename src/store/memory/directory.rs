//! Settings and consumers in memory.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::journal::Line;
use crate::store::{Change, Consumer, Cursor, PAGE, Page};
use crate::time::Micros;

pub struct MemoryDirectory {
    settings: BTreeMap<u64, Change>,
    versions: HashMap<String, u64>,
    consumers: HashMap<(String, Vec<u8>), Consumer>,
    /// A sweep looks at every consumer, so it comes only after as many notes.
    notes_until_sweep: usize,
    max_consumers: usize,
}

impl MemoryDirectory {
    pub fn new(max_consumers: usize) -> Self {
        Self {
            settings: BTreeMap::new(),
            versions: HashMap::default(),
            consumers: HashMap::default(),
            notes_until_sweep: 0,
            max_consumers,
        }
    }

    pub fn set(&mut self, name: String, value: Option<String>) {
        let version = self
            .settings
            .last_key_value()
            .map_or(1, |(last, _)| last + 1);
        if let Some(earlier) = self.versions.insert(name.clone(), version) {
            self.settings.remove(&earlier);
        }
        self.settings.insert(version, (name, value));
    }

    pub fn page_after(&self, version: u64) -> Page {
        let newer = self.settings.range(version + 1..).take(PAGE);
        let cursor = newer.clone().last().map(|(version, (name, _))| Cursor {
            version: *version,
            name: name.clone(),
        });
        Page {
            restarted: false,
            changes: newer.map(|(_, change)| change.clone()).collect(),
            cursor,
        }
    }

    /// There are never more consumers than there can be counters.
    pub fn note(&mut self, domain: &str, consumer: Consumer, now: Micros) {
        self.notes_until_sweep = self.notes_until_sweep.saturating_sub(1);
        if self.notes_until_sweep == 0 {
            self.consumers.retain(|_, known| known.until > now);
            self.notes_until_sweep = self.consumers.len().max(PAGE);
        }
        let name = (domain.to_owned(), consumer.tenant.clone());
        let known = self.consumers.get(&name).map(|known| known.until);
        if known.is_some() || self.consumers.len() < self.max_consumers {
            self.consumers.insert(
                name,
                Consumer {
                    until: consumer.until.max(known.unwrap_or(0)),
                    ..consumer
                },
            );
        }
    }

    pub fn consumers(&self, domain: &str, tenant: Option<&[u8]>) -> Vec<Consumer> {
        match tenant {
            Some(tenant) => self
                .consumers
                .get(&(domain.to_owned(), tenant.to_vec()))
                .cloned()
                .into_iter()
                .collect(),
            None => self
                .consumers
                .iter()
                .filter(|((of, _), _)| of == domain)
                .map(|(_, each)| each.clone())
                .collect(),
        }
    }

    pub fn lines(&self, now: Micros) -> impl Iterator<Item = Line> {
        let settings = self
            .settings
            .values()
            .filter(|(_, value)| value.is_some())
            .cloned();
        let consumers = self
            .consumers
            .iter()
            .filter(move |(_, consumer)| consumer.until > now);
        let consumers = consumers
            .map(|((domain, _), consumer)| Line::Consumer(domain.clone(), consumer.clone()));
        settings
            .map(|(name, value)| Line::Setting(name, value))
            .chain(consumers)
    }
}
