//! What operators have set at run time, as each replica holds it in memory.

use foldhash::HashMap;

use super::allowance::Adjustment;
use super::tenant::{ApiKey, KeyDigest, Zone};
use crate::time::Micros;

#[derive(Clone, Debug)]
pub struct Expiring<T> {
    pub value: T,
    pub expires: Option<Micros>,
}

impl<T> Expiring<T> {
    fn at(&self, now: Micros) -> Option<&T> {
        self.expires.is_none_or(|expires| now < expires).then_some(&self.value)
    }
}

/// A tenant's plan and calendar. What it leaves out comes from the file.
#[derive(Clone, Debug, Default)]
pub struct Subscription {
    pub plan: Option<String>,
    pub time_zone: Option<Zone>,
    pub billing_day: Option<u8>,
}

#[derive(Debug, Default)]
pub struct Overrides(HashMap<String, DomainOverrides>);

#[derive(Debug, Default)]
struct DomainOverrides {
    tenants: HashMap<Box<[u8]>, TenantOverrides>,
    keys: HashMap<KeyDigest, Expiring<ApiKey>>,
}

#[derive(Debug, Default)]
struct TenantOverrides {
    subscription: Option<Expiring<Subscription>>,
    limits: Vec<(String, Expiring<Adjustment>)>,
}

impl Overrides {
    pub fn subscription(&self, domain: &str, tenant: &[u8], now: Micros) -> Option<&Subscription> {
        self.0.get(domain)?.tenants.get(tenant)?.subscription.as_ref()?.at(now)
    }

    pub fn adjustment(
        &self,
        domain: &str,
        tenant: &[u8],
        limit: &str,
        now: Micros,
    ) -> Option<&Adjustment> {
        let limits = &self.0.get(domain)?.tenants.get(tenant)?.limits;
        limits.iter().find(|(name, _)| name == limit)?.1.at(now)
    }

    /// An expired key is a revoked one.
    pub fn api_key(&self, domain: &str, digest: &KeyDigest) -> Option<&Expiring<ApiKey>> {
        self.0.get(domain)?.keys.get(digest)
    }
}
