//! The compiled rules of one domain.

use foldhash::HashMap;
use foldhash::fast::RandomState;
use http::HeaderName;
use indexmap::IndexMap;
use serde::Deserialize;

use super::attribute::{AttributeId, Schema, fold};
use super::condition::{Conditions, Networks};
use super::limit::Limit;
use super::read::{Scalar, unknown};
use super::routing::router::{Route, RouteMatch, RouteTree};
use super::shortlist::Shortlist;
use super::tenant::{ApiKey, KeyDigest, Plan, Tenant, Zone};
use crate::time::Micros;

pub(super) type ByName<T> = IndexMap<Vec<u8>, T, RandomState>;

#[derive(Debug)]
pub struct Domain {
    /// Its place among the policy's domains.
    pub index: usize,
    pub name: String,
    /// That of the limits which state none.
    pub mode: super::LimitMode,
    /// Whether any limit is only observed.
    pub observes: bool,
    pub schema: Schema,
    pub headers: Headers,
    /// Callers to whom only capacity and `deny` limits apply.
    pub exempt: Option<Conditions>,
    /// Lowest first. The first that holds replaces the route's priority.
    pub priorities: Vec<(Priority, Conditions)>,
    pub trusted_proxies: Networks,
    /// The attributes that forward-auth takes from headers.
    pub request_headers: Vec<(String, HeaderName)>,
    /// How long after its check or last renewal a call can be settled.
    pub ticket_life: Micros,
    pub time_zone: Option<Zone>,
    /// Whether anything but the routes looks at `path`.
    pub reads_path: bool,
    /// Whether it has limits other than capacity.
    pub limits_callers: bool,
    /// Applies to unknown keys until the keys that were set at run time have been loaded.
    pub unloaded_keys: Option<Limit>,
    pub(super) other: Route,
    pub(super) routes: ByName<Route>,
    pub(super) tree: RouteTree,
    pub(super) limits: ByName<Limit>,
    pub(super) shortlist: Shortlist,
    pub(super) plans: ByName<Plan>,
    pub(super) default_plan: Option<usize>,
    pub(super) tenants: ByName<Tenant>,
    pub(super) api_keys: HashMap<KeyDigest, ApiKey>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum OnFailure {
    #[default]
    Allow,
    Deny,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Priority {
    Low,
    #[default]
    Normal,
    High,
    Critical,
}

impl OnFailure {
    pub fn name(self) -> &'static str {
        match self {
            Self::Allow => "allow",
            Self::Deny => "deny",
        }
    }
}

impl Priority {
    pub fn name(self) -> &'static str {
        match self {
            Self::Low => "low",
            Self::Normal => "normal",
            Self::High => "high",
            Self::Critical => "critical",
        }
    }
}

/// The response headers that a domain asks for.
#[derive(Debug)]
pub struct Headers {
    pub ietf: IetfDraft,
    pub styles: Vec<HeaderStyle>,
    pub reason: Option<HeaderName>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum HeaderStyle {
    Ietf,
    Github,
    Envoy,
    Stripe,
}

/// The revision of the IETF's draft on `RateLimit` headers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(try_from = "Scalar")]
pub enum IetfDraft {
    None,
    /// `RateLimit-Limit`, `RateLimit-Remaining` and `RateLimit-Reset`.
    Early,
    #[default]
    Eleven,
    Twelve,
}

impl TryFrom<Scalar> for IetfDraft {
    type Error = String;

    fn try_from(text: Scalar) -> Result<Self, String> {
        match text.trim().trim_start_matches('0') {
            "none" => Ok(Self::None),
            "3" => Ok(Self::Early),
            "10" | "11" => Ok(Self::Eleven),
            "12" => Ok(Self::Twelve),
            _ => Err(unknown("draft", &text, ["3", "10", "11", "12", "none"])),
        }
    }
}

impl Domain {
    /// The route of this name, else `other`.
    pub fn route_named(&self, name: &[u8]) -> &Route {
        self.routes.get(name).unwrap_or(&self.other)
    }

    pub fn route(&self, index: usize) -> &Route {
        let declared = index
            .checked_sub(1)
            .and_then(|place| self.routes.get_index(place));
        declared.map_or(&self.other, |(_, route)| route)
    }

    /// The routes of the file, without `other`.
    pub fn routes(&self) -> impl Iterator<Item = &Route> {
        self.routes.values()
    }

    pub fn match_path<'a>(
        &self,
        method: Option<&[u8]>,
        path: &'a [u8],
    ) -> Option<RouteMatch<'_, 'a>> {
        self.tree.find(method, path)
    }

    pub fn limits(&self) -> impl Iterator<Item = &Limit> {
        self.limits.values()
    }

    pub fn limit(&self, index: usize) -> Option<&Limit> {
        self.limits.get_index(index).map(|(_, limit)| limit)
    }

    pub fn limit_named(&self, name: &str) -> Option<&Limit> {
        self.limits.get(name.as_bytes())
    }

    /// As [`Self::limit_named`], with an error that suggests another name.
    pub fn find_limit(&self, name: &str) -> Result<&Limit, String> {
        self.limit_named(name)
            .ok_or_else(|| unknown("limit", name, self.limits().map(|limit| &*limit.name)))
    }

    /// The limits that may apply to a call, in the order of the file.
    pub fn candidates<'v>(
        &self,
        route: usize,
        value: impl Fn(AttributeId) -> Option<&'v [u8]>,
    ) -> impl Iterator<Item = &Limit> {
        self.shortlist
            .find(route, value)
            .into_iter()
            .filter_map(|index| self.limit(index))
    }

    pub fn plan_named(&self, name: &[u8]) -> Option<&Plan> {
        self.plans.get(&*fold(name))
    }

    /// As [`Self::plan_named`], with an error that suggests another name.
    pub fn find_plan(&self, name: &str) -> Result<&Plan, String> {
        self.plan_named(name.as_bytes())
            .ok_or_else(|| unknown("plan", name, self.plans().map(|plan| &*plan.name)))
    }

    pub fn plans(&self) -> impl Iterator<Item = &Plan> {
        self.plans.values()
    }

    pub fn plan(&self, index: usize) -> Option<&Plan> {
        self.plans.get_index(index).map(|(_, plan)| plan)
    }

    pub fn default_plan(&self) -> Option<&Plan> {
        self.plan(self.default_plan?)
    }

    /// The file's entry for a normalised tenant name.
    pub fn tenant(&self, name: &[u8]) -> Option<&Tenant> {
        self.tenants.get(name)
    }

    pub fn api_key(&self, digest: &KeyDigest) -> Option<&ApiKey> {
        self.api_keys.get(digest)
    }

    pub fn api_keys(&self) -> impl Iterator<Item = (&KeyDigest, &ApiKey)> {
        self.api_keys.iter()
    }

    /// A tenant's name as it is counted.
    pub fn tenant_name(&self, name: &str) -> String {
        String::from_utf8_lossy(
            &self
                .schema
                .kind(AttributeId::TENANT)
                .normalise(name.as_bytes()),
        )
        .into_owned()
    }
}
