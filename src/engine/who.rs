//! Who a caller is, for reports about callers.

use super::Context;
use super::caller::Caller;
use super::prepare::LONGEST_REPORTED_TENANT;
use super::request::Request;
use crate::policy::AttributeId;
use crate::secret::{Purpose, Secret};

/// The tenant or, without one, the address or its network.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Who {
    pub is_tenant: bool,
    pub name: Vec<u8>,
}

impl Who {
    pub(super) fn of(caller: &Caller) -> Option<Self> {
        let tenant = caller.attributes.identity(AttributeId::TENANT);
        let is_tenant = tenant.is_some();
        let name = tenant.or_else(|| caller.attributes.identity(AttributeId::ADDRESS))?;
        Some(Self {
            is_tenant,
            name: name.into_owned(),
        })
    }

    pub fn calling(context: Context, request: &Request) -> Option<Self> {
        Self::of(&Caller::identify(context, context.policy.domain(request.domain)?, request).ok()?)
    }

    /// A tenant's name. Anything else is only a keyed digest.
    pub fn label(&self, secret: Secret) -> String {
        if self.is_named() {
            return String::from_utf8_lossy(&self.name).into_owned();
        }
        let digest = secret.digest(Purpose::Caller).text(&self.name).finish();
        format!(
            "{} #{:010x}",
            if self.is_tenant { "tenant" } else { "address" },
            digest >> 88
        )
    }

    /// A key that stands in for its tenant starts with a space.
    pub fn is_named(&self) -> bool {
        self.is_tenant && self.name.len() <= LONGEST_REPORTED_TENANT && !self.name.starts_with(b" ")
    }
}
