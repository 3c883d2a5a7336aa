//! Compiles the `plans`, `tenants` and `api_keys` of a domain.

use foldhash::HashMap;

use super::fit::MaxRouteCost;
use super::name;
use super::raw::{Named, RawKey, RawTenant};
use crate::policy::allowance::Adjustment;
use crate::policy::attribute::fold;
use crate::policy::domain::{ByName, Domain};
use crate::policy::read::{At, Problem, Scalar, unknown};
use crate::policy::tenant::{Adjustments, ApiKey, KeyDigest, Plan, Tenant};

#[derive(Default)]
pub struct Customers {
    plans: ByName<Plan>,
    default_plan: Option<usize>,
    tenants: ByName<Tenant>,
    api_keys: HashMap<KeyDigest, ApiKey>,
}

pub fn compile(
    domain: &Domain,
    dearest: &MaxRouteCost,
    plans: Named<Named<Adjustment>>,
    default_plan: Option<Scalar>,
    tenants: Named<RawTenant>,
    api_keys: Vec<RawKey>,
) -> Result<Customers, Problem> {
    let mut customers = Customers::default();
    for (plan, limits) in plans {
        customers
            .add_plan(domain, dearest, &plan, limits)
            .at(&*plan)
            .at("plans")?;
    }
    customers.default_plan = match default_plan {
        Some(plan) => Some(customers.plan(&plan).at("default_plan")?.index),
        None => customers.plan("default").ok().map(|plan| plan.index),
    };
    for (tenant, written) in tenants {
        customers
            .add_tenant(domain, dearest, &tenant, written)
            .at(&*tenant)
            .at("tenants")?;
    }
    for (index, key) in api_keys.into_iter().enumerate() {
        customers.add_key(domain, key).at(index).at("api_keys")?;
    }
    Ok(customers)
}

impl Customers {
    pub fn add_to(self, domain: &mut Domain) {
        (domain.plans, domain.default_plan) = (self.plans, self.default_plan);
        (domain.tenants, domain.api_keys) = (self.tenants, self.api_keys);
    }

    fn plan(&self, name: &str) -> Result<&Plan, String> {
        let plan = self.plans.get(&*fold(name.as_bytes()));
        plan.ok_or_else(|| unknown("plan", name, self.plans.values().map(|plan| &*plan.name)))
    }

    fn plan_name(&self, name: Option<Scalar>) -> Result<Option<String>, Problem> {
        name.map(|name| self.plan(&name).map(|plan| plan.name.clone()))
            .transpose()
            .at("plan")
    }

    fn add_plan(
        &mut self,
        domain: &Domain,
        dearest: &MaxRouteCost,
        plan: &str,
        limits: Named<Adjustment>,
    ) -> Result<(), Problem> {
        let plan = Plan {
            index: self.plans.len(),
            name: name(plan)?,
            limits: adjustments(domain, dearest, limits)?,
        };
        match self
            .plans
            .insert(fold(plan.name.as_bytes()).into_owned(), plan)
        {
            Some(twin) => Err(Problem::new(format!(
                "this is the same plan as `{}`",
                twin.name
            ))),
            None => Ok(()),
        }
    }

    fn add_tenant(
        &mut self,
        domain: &Domain,
        dearest: &MaxRouteCost,
        name: &str,
        written: RawTenant,
    ) -> Result<(), Problem> {
        let tenant = Tenant {
            plan: self.plan_name(written.plan)?,
            time_zone: written.time_zone,
            billing_day: written
                .billing_day
                .map(|day| Tenant::billing_day(day.0))
                .transpose()
                .at("billing_day")?,
            limits: adjustments(domain, dearest, written.limits).at("limits")?,
        };
        let name = domain.tenant_name(name);
        match self.tenants.insert(name.clone().into_bytes(), tenant) {
            Some(_) => Err(Problem::new(format!(
                "tenant `{name}` is already listed in another spelling"
            ))),
            None => Ok(()),
        }
    }

    fn add_key(&mut self, domain: &Domain, written: RawKey) -> Result<(), Problem> {
        let key = ApiKey {
            tenant: domain.tenant_name(&written.tenant),
            plan: self.plan_name(written.plan)?,
            revoked: written.revoked.0,
        };
        if key.tenant.is_empty() {
            return Err(Problem::new("a key needs a tenant").at("tenant"));
        }
        match self.api_keys.insert(written.digest, key) {
            Some(_) => Err(Problem::new("this key is listed twice").at("digest")),
            None => Ok(()),
        }
    }
}

fn adjustments(
    domain: &Domain,
    dearest: &MaxRouteCost,
    written: Named<Adjustment>,
) -> Result<Adjustments, Problem> {
    let mut adjustments = Vec::new();
    for (name, change) in written {
        let limit = domain.find_limit(&name).at(&*name)?;
        limit
            .allowance
            .adjusted(&change)
            .and_then(|allowance| dearest.check(limit, allowance))
            .at(&*name)?;
        adjustments.push((limit.index, change));
    }
    Ok(Adjustments::new(adjustments))
}
