//! A policy as it is written. docs/policy.md says what each key means.

use indexmap::IndexMap;
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::policy::adjustment::{Adjustment, Overage};
use crate::policy::allowance::WindowStyle;
use crate::policy::headers::{HeaderStyle, IetfDraft};
use crate::policy::limit::LimitMode;
use crate::policy::period::Span;
use crate::policy::priority::Priority;
use crate::policy::quantity::{Count, Pace, Share};
use crate::policy::read::{Flag, OneOrMany, Scalar, ScalarOrMap};
use crate::policy::routing::OnFailure;
use crate::policy::tenant::{KeyDigest, Zone};

pub type Named<T> = IndexMap<Scalar, T>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a map with `domain` and `limits`")]
pub struct RawDomain {
    pub domain: Scalar,
    #[serde(default)]
    pub mode: LimitMode,
    pub on_failure: Option<OnFailure>,
    #[serde(default)]
    pub headers: OneOrMany<HeaderStyle>,
    pub ietf_draft: Option<IetfDraft>,
    pub reason_header: Option<Scalar>,
    #[serde(default)]
    pub attributes: Named<ScalarOrMap<RawType>>,
    #[serde(default)]
    pub trusted_proxies: OneOrMany<Scalar>,
    #[serde(default)]
    pub request_headers: Named<Scalar>,
    pub exempt: Option<RawConditions>,
    #[serde(default)]
    pub priorities: IndexMap<Priority, RawConditions>,
    pub ticket_life: Option<Span>,
    pub time_zone: Option<Zone>,
    #[serde(default)]
    pub routes: Vec<RawRoute>,
    #[serde(default)]
    pub plans: Named<Named<Adjustment>>,
    pub default_plan: Option<Scalar>,
    pub unloaded_keys: Option<Pace>,

    // These can have hundreds of thousands of entries. To save memory, each entry is read from the
    // document only when it is compiled.
    #[serde(rename = "limits")]
    _limits: IgnoredAny,
    #[serde(default, rename = "tenants")]
    _tenants: IgnoredAny,
    #[serde(default, rename = "api_keys")]
    _api_keys: IgnoredAny,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RawType {
    #[serde(rename = "type")]
    pub kind: Option<RawTypeName>,
    pub ipv4_prefix: Option<Count>,
    pub ipv6_prefix: Option<Count>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RawTypeName {
    Exact,
    Text,
    Name,
    Address,
}

#[derive(Deserialize)]
#[serde(
    deny_unknown_fields,
    expecting = "a route, as in `{ name: login, match: POST /login }`"
)]
pub struct RawRoute {
    pub name: Scalar,
    #[serde(default, rename = "match")]
    pub patterns: OneOrMany<Scalar>,
    pub cost: Option<Count>,
    pub on_failure: Option<OnFailure>,
    pub priority: Option<Priority>,
    #[serde(default)]
    pub trusted_captures: OneOrMany<Scalar>,
}

#[derive(Deserialize)]
#[serde(
    deny_unknown_fields,
    expecting = "a limit, as in `{ name: api, per: tenant, rate: 100/s }`"
)]
pub struct RawLimit {
    pub name: Scalar,
    pub mode: Option<LimitMode>,
    #[serde(default)]
    pub per: OneOrMany<Scalar>,
    pub routes: Option<OneOrMany<Scalar>>,
    pub when: Option<RawConditions>,
    pub unless: Option<RawConditions>,
    pub counts: Option<Scalar>,
    pub capacity: Option<Flag>,
    pub reason: Option<Scalar>,

    pub rate: Option<Pace>,
    pub burst: Option<Count>,
    pub window: Option<Pace>,
    pub style: Option<WindowStyle>,
    pub quota: Option<Pace>,
    pub concurrent: Option<Count>,
    pub hold: Option<Span>,
    #[serde(default)]
    pub utilisation: Flag,
    #[serde(default)]
    pub deny: Flag,

    pub reserve: Option<Count>,
    pub settle: Option<Flag>,
    pub outcome: Option<RawConditions>,
    pub max_per_call: Option<Count>,
    pub block_for: Option<Span>,

    pub max_delay: Option<Span>,
    pub max_queue: Option<Span>,
    pub shed: Option<IndexMap<Priority, Share>>,
    pub fair: Option<OneOrMany<Scalar>>,

    pub soft: Option<OneOrMany<Share>>,
    pub overage: Option<Overage>,
    pub earn: Option<RawEarn>,
}

#[derive(Clone, Deserialize)]
#[serde(
    deny_unknown_fields,
    expecting = "a map such as `{ each: 500, from: transactions }`"
)]
pub struct RawEarn {
    pub each: Count,
    pub from: Scalar,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a map such as `{ plan: pro }`")]
pub struct RawTenant {
    pub plan: Option<Scalar>,
    pub time_zone: Option<Zone>,
    pub billing_day: Option<Count>,
    #[serde(default)]
    pub limits: Named<Adjustment>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a key's `digest` and `tenant`")]
pub struct RawKey {
    pub digest: KeyDigest,
    pub tenant: Scalar,
    pub plan: Option<Scalar>,
    #[serde(default)]
    pub revoked: Flag,
}

/// A map whose tests must all hold, or a list of such maps of which one must.
pub type RawConditions = OneOrMany<Named<RawTest>>;

/// A value or a matcher, or a list of these of which one must hold.
pub type RawTest = OneOrMany<ScalarOrMap<RawMatcher>>;

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RawMatcher {
    pub prefix: OneOrMany<Scalar>,
    pub regex: OneOrMany<Scalar>,
    pub cidr: OneOrMany<Scalar>,
    pub present: Option<Flag>,
}
