//! Settings and consumers in memory.

use std::collections::BTreeMap;

use foldhash::HashMap;

use crate::store::consumers::Consumer;
use crate::store::format::PAGE;
use crate::store::settings::{Change, Cursor, Page};
use crate::time::UnixTime;

#[derive(Default)]
pub struct Settings {
    /// The last change of each setting, by its version.
    changes: BTreeMap<u64, Change>,
    versions: HashMap<String, u64>,
}

impl Settings {
    pub fn set(&mut self, name: String, value: Option<String>) {
        let last = self.changes.last_key_value();
        let version = last.map_or(1, |(last, _)| last + 1);
        if let Some(earlier) = self.versions.insert(name.clone(), version) {
            self.changes.remove(&earlier);
        }
        self.changes.insert(version, (name, value));
    }

    pub fn page_after(&self, version: u64) -> Page {
        let mut page = Page::default();
        for (version, change) in self.changes.range(version + 1..).take(PAGE) {
            page.changes.push(change.clone());
            page.cursor = Some(Cursor {
                version: *version,
                name: change.0.clone(),
            });
        }
        page
    }

    /// The settings that have a value, oldest first.
    pub fn current(&self) -> impl Iterator<Item = &Change> {
        self.changes.values().filter(|(_, value)| value.is_some())
    }
}

pub struct Consumers {
    /// By domain and tenant.
    entries: HashMap<(String, Vec<u8>), Consumer>,
    /// A sweep looks at every consumer, so it comes only after as many notes.
    notes_until_sweep: usize,
    max_entries: usize,
}

impl Consumers {
    pub fn new(max_entries: usize) -> Self {
        Self {
            entries: HashMap::default(),
            notes_until_sweep: 0,
            max_entries,
        }
    }

    pub fn note(&mut self, domain: &str, mut consumer: Consumer, now: UnixTime) {
        self.notes_until_sweep = self.notes_until_sweep.saturating_sub(1);
        if self.notes_until_sweep == 0 {
            self.entries.retain(|_, entry| entry.until > now);
            self.notes_until_sweep = self.entries.len().max(PAGE);
        }
        let name = (domain.to_owned(), consumer.tenant.clone());
        match self.entries.get(&name) {
            Some(earlier) => consumer.until = consumer.until.max(earlier.until),
            None if self.entries.len() >= self.max_entries => return,
            None => {}
        }
        self.entries.insert(name, consumer);
    }

    pub fn get(&self, domain: &str, tenant: &[u8]) -> Option<&Consumer> {
        self.entries.get(&(domain.to_owned(), tenant.to_vec()))
    }

    /// Each with its domain.
    pub fn all(&self) -> impl Iterator<Item = (&str, &Consumer)> {
        let entries = self.entries.iter();
        entries.map(|((domain, _), consumer)| (domain.as_str(), consumer))
    }
}
