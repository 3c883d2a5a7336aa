//! Whether a limit applies to a call, and what the call asks of it.

use super::caller::Caller;
use super::request::{Intent, Invalid, Request};
use crate::policy::{AttributeId, Kind, Limit, Route, Unit};
use crate::store::MAX_AMOUNT;

pub enum Applicability {
    Applies(Demand),
    DoesNotApply(Mismatch),
}

pub struct Demand {
    pub intent: Intent,
    pub amount: u64,
    /// The descriptors whose keys the limit reads, one bit each.
    pub descriptors: u64,
    /// Whether the call's finish may correct the amount.
    pub is_settled: bool,
}

/// Why a limit does not apply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mismatch {
    Exempt,
    /// The call is a charge or a refund, and gives no amount for this limit.
    NoAmount,
    Route,
    Missing(AttributeId),
    When,
    Unless,
}

/// A call, with what is the same for all of its limits worked out once.
pub struct Demands<'c, 'p, 'a> {
    caller: &'c Caller<'p, 'a>,
    request: &'c Request<'a>,
    pub is_exempt: bool,
    /// The `cost` attribute, if the call sent one.
    pub cost: Option<u64>,
}

impl<'c, 'p: 'a, 'a> Demands<'c, 'p, 'a> {
    pub fn new(caller: &'c Caller<'p, 'a>, request: &'c Request<'a>) -> Result<Self, Invalid> {
        Ok(Self {
            caller,
            request,
            is_exempt: caller.is_exempt(),
            cost: caller.attributes.amount(AttributeId::COST)?,
        })
    }

    pub fn on(&self, limit: &Limit) -> Result<Applicability, Invalid> {
        if let Some(mismatch) = self.mismatch(limit) {
            return Ok(Applicability::DoesNotApply(mismatch));
        }
        let attributes = &self.caller.attributes;
        let sent_amount = match limit.unit {
            Unit::Cost => self.cost,
            Unit::Requests => None,
            Unit::Attribute(id) => attributes.amount(id)?,
        };
        let descriptors = attributes.descriptors_of(&limit.reads);
        let Some(intent) = self.intent(limit, descriptors, sent_amount) else {
            return Ok(Applicability::DoesNotApply(Mismatch::NoAmount));
        };

        let is_estimate = sent_amount.is_some() || matches!(limit.unit, Unit::Attribute(_));
        let is_settled = accumulates(limit.allowance.kind)
            && (limit.outcome.is_some() || limit.settle.unwrap_or(is_estimate));
        let hits = self.hits(descriptors, intent);
        let amount = match limit.unit {
            Unit::Cost => {
                let cost = self.cost.unwrap_or(self.caller.route.cost);
                cost.saturating_mul(hits).min(MAX_AMOUNT)
            }
            Unit::Requests => hits.min(1),
            Unit::Attribute(id) => match sent_amount.or(limit.reserve) {
                Some(amount) => amount,
                // The call takes nothing now, and its finish may bring the amount.
                None if is_settled || limit.names_route(self.caller.route.index) => 0,
                None => return Ok(Applicability::DoesNotApply(Mismatch::Missing(id))),
            },
        };
        Ok(Applicability::Applies(Demand {
            intent,
            amount,
            descriptors,
            is_settled,
        }))
    }

    fn mismatch(&self, limit: &Limit) -> Option<Mismatch> {
        let binds_everyone = limit.capacity || limit.allowance.kind == Kind::Deny;
        if self.is_exempt && !binds_everyone {
            return Some(Mismatch::Exempt);
        }
        let names_route = limit.names_route(self.caller.route.index);
        if !names_route && !limit.routes.is_empty() {
            return Some(Mismatch::Route);
        }
        let attributes = &self.caller.attributes;
        for &id in &limit.per {
            let Some(value) = attributes.get(id) else {
                return Some(Mismatch::Missing(id));
            };
            // All unlisted endpoints are the route `other`, and would share one allowance.
            if id == AttributeId::ROUTE && value == Route::OTHER.as_bytes() && !names_route {
                return Some(Mismatch::Route);
            }
        }
        match (&limit.when, &limit.unless) {
            (Some(when), _) if !attributes.meet(when) => Some(Mismatch::When),
            (_, Some(unless)) if attributes.meet(unless) => Some(Mismatch::Unless),
            _ => None,
        }
    }

    /// What the call does to this limit. Through Envoy, one call can check some limits and refund
    /// to others.
    fn intent(&self, limit: &Limit, descriptors: u64, sent_amount: Option<u64>) -> Option<Intent> {
        let can_be_amended = accumulates(limit.allowance.kind);
        let takes_hits_back = can_be_amended && (limit.unit == Unit::Cost || sent_amount.is_some());
        let mut own_descriptors = self.request.descriptors_in(descriptors);
        if takes_hits_back && own_descriptors.any(|descriptor| descriptor.refund) {
            return Some(Intent::Refund);
        }
        let applies = match self.request.intent {
            Intent::Check => !self.request.only_refunds(),
            Intent::Charge | Intent::Refund => can_be_amended && sent_amount.is_some(),
        };
        applies.then_some(self.request.intent)
    }

    /// The most hits among the descriptors that the limit reads, or else the call's.
    fn hits(&self, descriptors: u64, intent: Intent) -> u64 {
        let request = self.request;
        let own_descriptors = request.descriptors_in(descriptors);
        let is_negative =
            intent == Intent::Refund && own_descriptors.clone().any(|descriptor| descriptor.refund);
        own_descriptors
            .filter(|descriptor| descriptor.refund == is_negative)
            .map(|descriptor| descriptor.hits.unwrap_or(request.hits))
            .max()
            .unwrap_or(request.hits)
    }
}

/// Whether a kind of limit adds up use, which finishes, charges and refunds can then change.
fn accumulates(kind: Kind) -> bool {
    match kind {
        Kind::Rate { .. } | Kind::Window { .. } | Kind::Quota { .. } => true,
        Kind::Concurrent { .. } | Kind::Utilisation | Kind::Deny => false,
    }
}
