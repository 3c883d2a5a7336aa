//! What operators have set at run time: how it is stored, and how each replica holds it in memory.

use foldhash::HashMap;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::adjustment::Adjustment;
use super::period::Period;
use super::tenant::{ApiKey, KeyDigest, Zone};
use crate::time::UnixTime;

/// What a setting is about. As JSON, it is the setting's name in the store.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Subject {
    /// A tenant's subscription. It has the names of the domain and the tenant.
    Plan(String, String),
    /// A tenant's figures for a limit. It has the names of the domain, the tenant and the limit.
    Override(String, String, String),
    /// An API key. It has the name of the domain, and the key's digest.
    Key(String, KeyDigest),
}

/// A setting's value in the store.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Expiring<T> {
    pub value: T,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires_at: Option<Timestamp>,
}

impl<T> Expiring<T> {
    pub fn holds(&self, now: UnixTime) -> bool {
        self.expires_at.is_none_or(|end| now.timestamp() < end)
    }
}

/// A tenant's plan and calendar. What it leaves out comes from the file.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Subscription {
    pub plan: Option<String>,
    pub time_zone: Option<Zone>,
    pub billing_day: Option<u8>,
}

/// New figures for a limit, and how the operator wrote them.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "Value", into = "Value")]
pub struct Override {
    pub adjustment: Adjustment,
    written: Value,
}

impl TryFrom<Value> for Override {
    type Error = serde_json::Error;

    fn try_from(written: Value) -> Result<Self, Self::Error> {
        Ok(Self {
            adjustment: Adjustment::deserialize(&written)?,
            written,
        })
    }
}

impl From<Override> for Value {
    fn from(setting: Override) -> Self {
        setting.written
    }
}

/// A replica's copy of all the settings.
#[derive(Debug, Default)]
pub struct Overrides {
    domains: HashMap<String, DomainOverrides>,
    /// The store has not been read yet, so a key that is missing here may be a customer's.
    pub unloaded: bool,
}

#[derive(Debug, Default)]
struct DomainOverrides {
    subscriptions: HashMap<Vec<u8>, Expiring<Subscription>>,
    limits: HashMap<Vec<u8>, Vec<(String, Expiring<Override>)>>,
    keys: HashMap<KeyDigest, Expiring<ApiKey>>,
}

impl Overrides {
    pub fn unloaded() -> Self {
        Self {
            unloaded: true,
            ..Self::default()
        }
    }

    /// Takes in a setting as the store has it. Without a value, the setting is removed.
    pub fn apply(&mut self, name: &str, json: Option<&str>) -> Result<(), serde_json::Error> {
        match serde_json::from_str(name)? {
            Subject::Plan(domain, tenant) => {
                let subscriptions = &mut self.domain_mut(domain).subscriptions;
                match json {
                    Some(json) => subscriptions.insert(tenant.into(), serde_json::from_str(json)?),
                    None => subscriptions.remove(tenant.as_bytes()),
                };
            }
            Subject::Override(domain, tenant, limit) => {
                let setting = json.map(read_stored_override).transpose()?;
                let by_tenant = &mut self.domain_mut(domain).limits;
                let limits = by_tenant.entry(tenant.into()).or_default();
                limits.retain(|(name, _)| *name != limit);
                if let Some(setting) = setting {
                    // Most tenants have one override, and a list would otherwise make room for four.
                    limits.reserve_exact(1);
                    limits.push((limit, setting));
                }
            }
            Subject::Key(domain, digest) => {
                let keys = &mut self.domain_mut(domain).keys;
                match json {
                    Some(json) => keys.insert(digest, serde_json::from_str(json)?),
                    None => keys.remove(&digest),
                };
            }
        }
        Ok(())
    }

    fn domain_mut(&mut self, name: String) -> &mut DomainOverrides {
        self.domains.entry(name).or_default()
    }

    pub fn subscription(
        &self,
        domain: &str,
        tenant: &[u8],
        now: UnixTime,
    ) -> Option<&Expiring<Subscription>> {
        self.domains
            .get(domain)?
            .subscriptions
            .get(tenant)
            .filter(|subscription| subscription.holds(now))
    }

    /// A tenant's overrides, each beside the name of its limit. Expired ones are among them.
    pub fn limits(&self, domain: &str, tenant: &[u8]) -> &[(String, Expiring<Override>)] {
        self.domains
            .get(domain)
            .and_then(|domain| domain.limits.get(tenant))
            .map_or(&[], Vec::as_slice)
    }

    /// This finds an expired key too, since that is refused while an unknown one is anonymous.
    pub fn api_key(&self, domain: &str, digest: &KeyDigest) -> Option<&Expiring<ApiKey>> {
        self.domains.get(domain)?.keys.get(digest)
    }

    pub fn api_keys(&self, domain: &str) -> impl Iterator<Item = (&KeyDigest, &Expiring<ApiKey>)> {
        self.domains
            .get(domain)
            .into_iter()
            .flat_map(|domain| &domain.keys)
    }
}

/// An `m` on a quota is refused when it is set, but a store of format 1 may hold one. It is minutes.
fn read_stored_override(json: &str) -> Result<Expiring<Override>, serde_json::Error> {
    let mut setting: Expiring<Override> = serde_json::from_str(json)?;
    let adjustment = &mut setting.value.adjustment;
    adjustment.period = adjustment.period.map(Period::unambiguous);
    Ok(setting)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::Policy;

    #[test]
    fn a_stored_quota_in_m_is_still_in_minutes() {
        let policy = Policy::parse("{ domain: api, limits: [{ name: q, quota: 1/day }] }").unwrap();
        let quota = policy.domain(b"api").unwrap().limit_named("q").unwrap();
        let stored = read_stored_override(r#"{"value":"500/10m"}"#).unwrap();
        let allowance = quota.allowance.adjusted(&stored.value.adjustment).unwrap();
        assert_eq!(allowance.to_string(), "500/10min");
    }
}
