//! Compiles the `plans`, `tenants` and `api_keys` of a domain.

use super::fit::MaxRouteCost;
use super::names::checked_name;
use super::raw::{Named, RawKey, RawTenant};
use crate::policy::adjustment::Adjustment;
use crate::policy::attribute::AttributeType;
use crate::policy::domain::Domain;
use crate::policy::read::{At, Node, Problem, Scalar, deserialize};
use crate::policy::schema::AttributeId;
use crate::policy::spelling::fold;
use crate::policy::tenant::{Adjustments, ApiKey, Plan, Tenant};

pub struct CustomerCompiler<'a> {
    pub domain: &'a mut Domain,
    pub costs: &'a MaxRouteCost,
}

impl CustomerCompiler<'_> {
    pub fn add_plans(&mut self, raw: Named<Named<Adjustment>>) -> Result<(), Problem> {
        for (name, limits) in raw {
            self.add_plan(&name, limits).at(&*name)?;
        }
        Ok(())
    }

    /// Without `default_plan`, a plan that is named `default` is the default.
    pub fn set_default_plan(&mut self, name: Option<Scalar>) -> Result<(), String> {
        let plan = match name {
            Some(name) => Some(self.domain.find_plan(&name)?),
            None => self.domain.plan_named(b"default"),
        };
        self.domain.default_plan = plan.map(|plan| plan.index);
        Ok(())
    }

    pub fn add_tenants(&mut self, tenants: &Node) -> Result<(), Problem> {
        let entries = tenants.entries()?;
        self.domain.tenants.reserve_exact(entries.len());
        for (key, value) in entries {
            let name: Scalar = deserialize(key)?;
            self.add_tenant(&name, value).at(&*name)?;
        }
        Ok(())
    }

    pub fn add_keys(&mut self, keys: &Node) -> Result<(), Problem> {
        let items = keys.items()?;
        self.domain.api_keys.reserve(items.len());
        for (index, item) in items.iter().enumerate() {
            self.add_key(item).at(index)?;
        }
        Ok(())
    }

    fn add_plan(&mut self, name: &str, limits: Named<Adjustment>) -> Result<(), Problem> {
        if let Some(earlier) = self.domain.plan_named(name.as_bytes()) {
            let cause = format!("this is the same plan as `{}`", earlier.name);
            return Err(Problem::new(cause));
        }
        let plan = Plan {
            index: self.domain.plans.len(),
            name: checked_name(name)?,
            limits: self.adjustments(limits)?,
        };
        self.domain
            .plans
            .insert(fold(name.as_bytes()).into_owned(), plan);
        Ok(())
    }

    fn add_tenant(&mut self, name: &str, node: &Node) -> Result<(), Problem> {
        let is_exact = self.domain.schema.kind(AttributeId::TENANT) == AttributeType::Exact;
        if name.contains('*') && !is_exact {
            return Err(Problem::new(
                "`*` is no wildcard here; list each tenant, or write `default_plan` for all others",
            ));
        }
        let raw: RawTenant = deserialize(node)?;
        let billing_day = raw.billing_day.map(|day| Tenant::billing_day(day.0));
        let tenant = Tenant {
            plan: self.plan_name(raw.plan).at("plan")?,
            time_zone: raw.time_zone,
            billing_day: billing_day.transpose().at("billing_day")?,
            limits: self.adjustments(raw.limits).at("limits")?,
        };
        let name = self.domain.tenant_name(name);
        if self.domain.tenant(name.as_bytes()).is_some() {
            let cause = format!("tenant `{name}` is already listed in another spelling");
            return Err(Problem::new(cause));
        }
        self.domain.tenants.insert(name.into_bytes(), tenant);
        Ok(())
    }

    fn add_key(&mut self, node: &Node) -> Result<(), Problem> {
        let raw: RawKey = deserialize(node)?;
        let key = ApiKey {
            tenant: self.domain.tenant_name(&raw.tenant),
            plan: self.plan_name(raw.plan).at("plan")?,
            revoked: raw.revoked.0,
        };
        if key.tenant.is_empty() {
            return Err(Problem::new("a key needs a tenant").at("tenant"));
        }
        match self.domain.api_keys.insert(raw.digest, key) {
            Some(_) => Err(Problem::new("this key is listed twice").at("digest")),
            None => Ok(()),
        }
    }

    /// A plan's name as it is spelt under `plans`.
    fn plan_name(&self, written: Option<Scalar>) -> Result<Option<String>, String> {
        let Some(written) = written else {
            return Ok(None);
        };
        let plan = self.domain.find_plan(&written)?;
        Ok(Some(plan.name.clone()))
    }

    fn adjustments(&self, raw: Named<Adjustment>) -> Result<Adjustments, Problem> {
        let mut adjustments = Vec::with_capacity(raw.len());
        for (name, adjustment) in raw {
            let limit = self.domain.find_limit(&name).at(&*name)?;
            let allowance = limit.allowance.adjusted(&adjustment).at(&*name)?;
            self.costs.check(self.domain, limit, allowance).at(&*name)?;
            adjustments.push((limit.index, adjustment));
        }
        Ok(Adjustments::new(adjustments))
    }
}
