//! Where a policy and its calls fail to meet: limits that have never applied, and domains that calls
//! name and the policy lacks. Either usually means a misspelt name, and neither refuses anything, so
//! nothing else would show them.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;

use super::catalogue::{LIMIT_APPLIED, UNKNOWN_DOMAIN_CALLS};
use super::metric_set::MetricSet;
use crate::engine::{Coverage, Decision};
use crate::policy::{Domain, Limit, Policy};

/// The names come from callers, so both their number and their length are bounded.
const MAX_UNKNOWN_DOMAINS: usize = 8;
/// No domain can have a longer name.
const MAX_NAME_BYTES: usize = 128;
/// Stands for every name that came after the list was full.
const OTHER_NAMES: &str = "(others)";

/// The gaps of one loaded policy, shared by all workers. A new policy starts afresh.
pub struct Gaps {
    policy: Arc<Policy>,
    /// Indexed by domain, and then by limit.
    applied: Vec<Vec<AtomicBool>>,
    /// The number of calls to each name.
    unknown_domains: Mutex<BTreeMap<String, u64>>,
}

impl Gaps {
    pub(super) fn new(policy: Arc<Policy>) -> Self {
        let flags = |domain: &Domain| domain.limits().map(|_| AtomicBool::new(false)).collect();
        Self {
            applied: policy.domains().map(flags).collect(),
            unknown_domains: Mutex::default(),
            policy,
        }
    }

    pub(super) fn is_for(&self, policy: &Arc<Policy>) -> bool {
        Arc::ptr_eq(&self.policy, policy)
    }

    /// Notes what a call met. Give it the decision before the store is asked, because a failure of
    /// the store leaves the decision without its limits.
    pub fn note(&self, decision: &Decision, sent_domain: &[u8]) {
        if decision.coverage == Coverage::UnknownDomain {
            self.note_unknown_domain(sent_domain);
        }
        let Some(domain) = decision.domain else {
            return;
        };
        for limit in decision.applied_limits() {
            // A flag is written only once, so that every core can go on reading it from its cache.
            if let Some(flag) = self.flag(domain, limit)
                && !flag.load(Ordering::Relaxed)
            {
                flag.store(true, Ordering::Relaxed);
            }
        }
    }

    pub fn note_unknown_domain(&self, sent: &[u8]) {
        let name = printable(sent);
        let mut calls_by_name = self.unknown_domains.lock();
        let is_listed = calls_by_name.contains_key(&*name);
        let name = if is_listed || calls_by_name.len() < MAX_UNKNOWN_DOMAINS {
            &name
        } else {
            OTHER_NAMES
        };
        match calls_by_name.get_mut(name) {
            Some(calls) => *calls += 1,
            None => {
                calls_by_name.insert(name.to_owned(), 1);
            }
        }
    }

    pub fn has_applied(&self, domain: &Domain, limit: &Limit) -> bool {
        let flag = self.flag(domain, limit);
        flag.is_some_and(|flag| flag.load(Ordering::Relaxed))
    }

    /// Each unknown name, with the number of calls that sent it.
    pub fn unknown_domains(&self) -> BTreeMap<String, u64> {
        self.unknown_domains.lock().clone()
    }

    pub(super) fn export(&self, metrics: &mut MetricSet) {
        for domain in self.policy.domains() {
            for limit in domain.limits() {
                let labels = [("domain", &*domain.name), ("limit", &*limit.name)];
                let has_applied = self.has_applied(domain, limit);
                metrics.set(LIMIT_APPLIED, &labels, has_applied.into());
            }
        }
        for (name, calls) in self.unknown_domains() {
            metrics.add(UNKNOWN_DOMAIN_CALLS, &[("domain", &name)], calls);
        }
    }

    /// The ceiling for unloaded keys has none, because it is not one of the file's limits.
    fn flag(&self, domain: &Domain, limit: &Limit) -> Option<&AtomicBool> {
        self.applied.get(domain.index)?.get(limit.index)
    }
}

/// Cuts a name short, and replaces whatever in it is not printable text.
fn printable(sent: &[u8]) -> Cow<'_, str> {
    let name = String::from_utf8_lossy(&sent[..sent.len().min(MAX_NAME_BYTES)]);
    if name.contains(char::is_control) {
        return name.replace(char::is_control, "\u{fffd}").into();
    }
    name
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_cut_short_and_made_printable() {
        assert_eq!(printable(b"apii"), "apii");
        assert_eq!(printable(b"a\n\x1b\xff"), "a\u{fffd}\u{fffd}\u{fffd}");
        assert_eq!(printable(&[b'x'; 5000]), "x".repeat(MAX_NAME_BYTES));
    }

    #[test]
    fn a_full_list_goes_on_counting_the_names_that_it_has() {
        let policy = Policy::parse("{ domain: api, limits: [] }").unwrap();
        let gaps = Gaps::new(Arc::new(policy));
        for number in (0..100).chain(0..100) {
            gaps.note_unknown_domain(format!("d{number}").as_bytes());
        }
        let calls_by_name = gaps.unknown_domains();
        assert_eq!(calls_by_name.len(), MAX_UNKNOWN_DOMAINS + 1);
        assert_eq!(calls_by_name["d0"], 2);
        assert_eq!(calls_by_name[OTHER_NAMES], 184);
    }
}
