//! Who a caller is, for reports about callers.

use super::caller::{Caller, DERIVED_VALUE_MARK};
use super::context::Context;
use super::request::Request;
use crate::policy::AttributeId;
use crate::secret::{Purpose, Secret};

/// Longer names are counted like any other, but left out of usage reports and events.
pub const LONGEST_REPORTED_TENANT: usize = 256;

/// The tenant or, without one, the address or its network.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct CallerId {
    pub is_tenant: bool,
    pub name: Vec<u8>,
}

impl CallerId {
    pub(super) fn of(caller: &Caller) -> Option<Self> {
        let tenant = caller.attributes.identity(AttributeId::TENANT);
        let is_tenant = tenant.is_some();
        let name = tenant.or_else(|| caller.attributes.identity(AttributeId::ADDRESS))?;
        let name = name.into_owned();
        Some(Self { is_tenant, name })
    }

    pub fn of_request(context: Context, request: &Request) -> Option<Self> {
        let domain = context.policy.domain(request.domain)?;
        let caller = Caller::identify(context, domain, request).ok()?;
        Self::of(&caller)
    }

    /// A tenant's name. Anything else is shown only as 40 bits of a keyed digest.
    pub fn label(&self, secret: Secret) -> String {
        if self.is_named_tenant() {
            return String::from_utf8_lossy(&self.name).into_owned();
        }
        let kind = if self.is_tenant { "tenant" } else { "address" };
        let digest = secret.digest(Purpose::Caller).text(&self.name).finish();
        format!("{kind} #{:010x}", digest >> 88)
    }

    /// Whether it is a tenant whose name may be shown. An API key that stands for a tenant is not.
    pub fn is_named_tenant(&self) -> bool {
        self.is_tenant
            && self.name.len() <= LONGEST_REPORTED_TENANT
            && !self.name.starts_with(DERIVED_VALUE_MARK)
    }
}
