//! The compiled rules of one domain.

use foldhash::HashMap;
use foldhash::fast::RandomState;
use http::HeaderName;
use indexmap::IndexMap;

use super::address::Networks;
use super::condition::Conditions;
use super::headers::Headers;
use super::limit::{Limit, LimitMode};
use super::priority::Priority;
use super::read::{PolicyError, unknown};
use super::routing::{Route, RouteMatch, Router};
use super::schema::{AttributeId, Schema};
use super::shortlist::Shortlist;
use super::spelling::fold;
use super::tenant::{ApiKey, KeyDigest, Plan, Tenant, Zone};
use crate::time::Micros;

/// Keeps the order of the file. Names are bytes, since that is how calls bring them.
pub(super) type ByName<T> = IndexMap<Vec<u8>, T, RandomState>;

#[derive(Debug)]
pub struct Domain {
    /// Its place among the policy's domains.
    pub index: usize,
    pub name: String,
    /// The mode of each limit that does not state its own.
    pub mode: LimitMode,
    /// Whether any limit is only observed.
    pub observes: bool,
    pub schema: Schema,
    pub headers: Headers,
    /// Callers to whom only capacity and `deny` limits apply.
    pub exempt: Option<Conditions>,
    /// Lowest first. The first whose conditions hold replaces the route's priority.
    pub priorities: Vec<(Priority, Conditions)>,
    pub trusted_proxies: Networks,
    /// The attributes that forward-auth takes from headers.
    pub request_headers: Vec<(String, HeaderName)>,
    /// How long after its check or last renewal a call can be settled.
    pub ticket_life: Micros,
    pub time_zone: Option<Zone>,
    /// Whether anything but the routes looks at `path`. If not, it need not be normalised.
    pub reads_path: bool,
    /// Whether it has any limit that is neither for capacity nor `deny`.
    pub limits_callers: bool,
    /// The limit that unknown keys share until the keys that were set at run time are loaded.
    pub unloaded_keys: Option<Limit>,
    /// What is allowed in the file, but is probably not what its author meant.
    pub warnings: Vec<PolicyError>,
    /// The route of calls that match no other.
    pub(super) other: Route,
    pub(super) routes: ByName<Route>,
    pub(super) router: Router,
    pub(super) limits: ByName<Limit>,
    pub(super) shortlist: Shortlist,
    /// By their folded names.
    pub(super) plans: ByName<Plan>,
    pub(super) default_plan: Option<usize>,
    /// By their normalised names.
    pub(super) tenants: ByName<Tenant>,
    pub(super) api_keys: HashMap<KeyDigest, ApiKey>,
}

impl Domain {
    /// The route of this name, or else `other`.
    pub fn route_named(&self, name: &[u8]) -> &Route {
        self.routes.get(name).unwrap_or(&self.other)
    }

    /// The route with this [`Route::index`], or else `other`.
    pub fn route(&self, index: usize) -> &Route {
        let place = index.checked_sub(1);
        match place.and_then(|place| self.routes.get_index(place)) {
            Some((_, route)) => route,
            None => &self.other,
        }
    }

    /// The routes of the file, without `other`.
    pub fn routes(&self) -> impl Iterator<Item = &Route> {
        self.routes.values()
    }

    /// Returns `None` if servers would differ on which route the path belongs to.
    pub fn match_path<'a>(
        &self,
        method: Option<&[u8]>,
        path: &'a [u8],
    ) -> Option<RouteMatch<'_, 'a>> {
        self.router.find(method, path)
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
        let kind = self.schema.kind(AttributeId::TENANT);
        String::from_utf8_lossy(&kind.normalise(name.as_bytes())).into_owned()
    }
}
