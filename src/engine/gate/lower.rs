//! Spells a gate as charges.

use super::build::{Block, Earning, Finish, Gate, Rule};
use crate::engine::fair::{self, RateCharges};
use crate::policy::{Allowance, Kind};
use crate::store::{Action, Charge, ChargeId, Charges, Counter, Formula, MAX_AMOUNT, Role};
use crate::time::Micros;

/// A gate, and where its charges are in their operation.
#[derive(Debug)]
pub struct LoweredGate<'p> {
    pub(super) gate: Gate<'p>,
    pub(super) count: ChargeId,
    pub(super) block: Option<ChargeId>,
    pub(super) in_flight: Option<ChargeId>,
    pub(super) fair_rate: Option<RateCharges>,
}

impl<'p> Gate<'p> {
    pub fn lower(self, charges: &mut Charges) -> LoweredGate<'p> {
        let first = charges.len();
        let applied = &self.applied;
        let enforce =
            |ceiling| Charge::new(applied.counter, Action::Enforce, applied.amount, ceiling);
        let add = |counter, ceiling| Charge::new(counter, Action::Add, applied.amount, ceiling);

        let mut fair_rate = None;
        let (charge, block) = match self.rule {
            Rule::Unbounded => (add(applied.counter, applied.allowance.ceiling()), None),
            Rule::Plain { ceiling, block } => (enforce(ceiling), block),
            Rule::Earned {
                ceiling,
                earning,
                block,
            } => (enforce(ceiling).with_formula(earning.lower(charges)), block),
            Rule::FairSlots { ceiling, own } => {
                let formula = fair::lower_slots(applied, own, ceiling, charges);
                (enforce(ceiling).with_formula(formula), None)
            }
            Rule::FairRate { ceiling, own } => {
                match own {
                    Some(own) => fair_rate = Some(fair::lower_rate(applied, own, ceiling, charges)),
                    None => {
                        charges.push(add(applied.counter.companion(Role::Total), ceiling));
                    }
                }
                (enforce(ceiling), None)
            }
        };
        let count = charges.push(charge);
        lower_overage(applied.allowance, count, Action::Add, charges);
        let in_flight = self.in_flight.map(|length| {
            let counter = applied.counter.companion(Role::InFlight { length });
            charges.push(match self.finish {
                Finish::Settles => add(counter, MAX_AMOUNT),
                Finish::Nothing | Finish::FreesSlots | Finish::NeverComes => Charge::read(counter),
            })
        });
        let block = block.map(|block| block.lower(count, in_flight, charges));

        let own_charges = charges.since_mut(first);
        applied.classify(own_charges);
        if self.is_volatile() {
            for charge in own_charges {
                charge.is_volatile = true;
            }
        }
        LoweredGate {
            gate: self,
            count,
            block,
            in_flight,
            fair_rate,
        }
    }

    /// Whether something other than time can make room: a finish, an earning or a report.
    fn is_volatile(&self) -> bool {
        self.finish != Finish::Nothing
            || matches!(self.rule, Rule::Earned { .. })
            || self.applied.allowance.kind == Kind::Utilisation
    }
}

impl Earning {
    /// Adds a look at the source, and returns the formula for the earning limit's charge.
    pub fn lower(self, charges: &mut Charges) -> Formula {
        Formula::Earned {
            from: charges.push(Charge::read(self.source)),
            each: self.each,
            except: self.except,
        }
    }
}

impl Block {
    /// Adds the block's charge, given those of the limit's count and of its calls in flight.
    fn lower(
        self,
        count: ChargeId,
        in_flight: Option<ChargeId>,
        charges: &mut Charges,
    ) -> ChargeId {
        let enforce = charges[count.index()];
        let length = match self {
            Self::FromRefusal(length) => length,
            Self::FromOutcome(length) => {
                let block = enforce.counter.companion(Role::Block { length });
                return charges.push(Charge::new(block, Action::Enforce, 0, 1));
            }
        };
        // Estimates may turn out small, so a block starts only if the call would not fit even
        // without them.
        let trigger = match in_flight {
            Some(by) => charges.push(Charge {
                action: Action::Read,
                formula: Formula::Raised { of: count, by },
                ..enforce
            }),
            None => count,
        };
        charges.push(start_block_unless(trigger, enforce.counter, length))
    }
}

/// The charge that starts a counter's block unless `trigger` fits, and refuses while it lasts.
pub fn start_block_unless(trigger: ChargeId, counter: Counter, length: Micros) -> Charge {
    let block = counter.companion(Role::Block { length });
    Charge::new(block, Action::Block { trigger }, 1, 1)
}

/// If the quota has overage, adds the charge that counts it apart for the charge `of`.
pub fn lower_overage(allowance: Allowance, of: ChargeId, action: Action, charges: &mut Charges) {
    if allowance.overage() == 0 || allowance.is_unlimited() {
        return;
    }
    let Charge {
        counter, amount, ..
    } = charges[of.index()];
    let overage = Charge::new(counter.companion(Role::Overage), action, amount, 0);
    let mark = allowance.count;
    charges.push(overage.with_formula(Formula::Overage { of, mark }));
}
