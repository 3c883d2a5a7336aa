//! The model's judgement of a check: whether a limit must refuse it, and how long it may be delayed.

use std::ops::RangeInclusive;

use super::call::Call;
use super::ledger::Ledger;
use super::policy::{Kind, Overage, Style};
use super::terms::Terms;
use super::time::Micros;

/// More than any scenario can use.
const PLENTY: u64 = 1 << 40;

/// Ordered so that the judgement of several limits is the greatest of theirs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Judgement {
    MustPass,
    /// It turns on something that the model does not follow exactly, such as a fair share.
    Either,
    MustRefuse,
}

impl Terms {
    /// What can be used at once, without delay or overage.
    pub fn room(&self) -> u64 {
        match (self.size.kind, self.size.count) {
            (Kind::Utilisation, _) => 100,
            (Kind::Deny, _) | (_, Some(0)) => 0,
            (_, None) => PLENTY,
            (Kind::Rate { burst, .. }, Some(count)) => burst.unwrap_or(count),
            (_, Some(count)) => count,
        }
    }

    pub fn overage(&self) -> u64 {
        let Kind::Quota {
            overage: Some(overage),
            ..
        } = self.size.kind
        else {
            return 0;
        };
        match overage {
            Overage::Count(count) => count,
            Overage::Percent(percent) => (self.room() * percent).div_ceil(100),
            Overage::Unlimited => PLENTY,
        }
    }

    pub fn longest_delay(&self, call: &Call) -> Micros {
        match call.books_within {
            Some(wait) => wait.min(self.limit.longest_queue()),
            None => self.limit.max_delay.unwrap_or(0),
        }
    }

    /// How full the call may make the count, before anything is earned.
    fn ceiling(&self, call: &Call) -> u64 {
        let drained_meanwhile = match (self.size.kind, self.size.count) {
            (Kind::Rate { period, .. }, Some(count)) => self.longest_delay(call) * count / period,
            _ => 0,
        };
        ((self.room() + self.overage() + drained_meanwhile) * self.percent).div_ceil(100)
    }

    /// What a finish or a charge of this amount adds to a count that holds `used`. On a shared rate
    /// one amount can at most fill the bucket, and the debt beyond any delayed calls is at most one
    /// period. A shared weighted window takes no debt, since that would weigh on the next period.
    pub fn added_after_the_check(
        &self,
        amount: u64,
        used: RangeInclusive<u64>,
    ) -> RangeInclusive<u64> {
        let Some(count) = self.size.count.filter(|_| self.limit.is_shared()) else {
            return amount..=amount;
        };
        let (amount, deepest) = match self.size.kind {
            Kind::Rate { period, .. } => {
                let waiting = self.limit.max_delay.unwrap_or(0) * count / period;
                (
                    amount.min(self.room().max(count)),
                    self.room() + waiting + count,
                )
            }
            Kind::Window {
                style: Style::Weighted,
                ..
            } => (amount, count),
            _ => return amount..=amount,
        };
        let least = amount.min(deepest.saturating_sub(*used.end()));
        let most = amount.min(deepest.saturating_sub(*used.start()));
        if self.limit.earn.is_some() {
            least..=amount
        } else {
            least..=most
        }
    }
}

/// Whether the amount fits the count, of which weir has just said that it holds `used`.
pub fn judge_room(
    terms: &Terms,
    call: &Call,
    used: u64,
    ledger: &mut Ledger,
    now: Micros,
) -> Judgement {
    let mut used = used;
    if terms.size.kind == Kind::Utilisation {
        let (percent, lapses) = ledger.account(&terms.counter).utilisation;
        let is_sheddable = terms.percent < 100;
        used = if now < lapses && is_sheddable {
            percent
        } else {
            0
        };
    }
    let mut earned = 0..=0;
    if let (Some(earn), Some(source)) = (terms.limit.earn, &terms.earned_from) {
        let source_used = ledger.tally(source).used(now);
        earned = source_used.start() * earn.each..=source_used.end() * earn.each;
    }

    let ceiling = terms.ceiling(call);
    let needed = used + terms.amount.max(1);
    let is_too_large = terms
        .limit
        .max_per_call
        .is_some_and(|most| terms.amount > most);
    let is_full = needed > ceiling.max(*earned.end());
    // On a fair rate, a light caller does not wait for what heavy ones settled above their estimates.
    let may_hold_others_debt =
        terms.counter.is_fair_rate && ledger.account(&terms.counter).may_hold_debt;
    if is_too_large || (is_full && !may_hold_others_debt) {
        Judgement::MustRefuse
    } else if terms.is_shared_fairly || needed > ceiling.max(*earned.start()) {
        Judgement::Either
    } else {
        Judgement::MustPass
    }
}

/// A limit that is unlimited for the caller has no block.
fn block_length(terms: &Terms) -> Option<Micros> {
    terms.limit.block_for.filter(|_| terms.size.count.is_some())
}

pub fn judge_block(terms: &Terms, ledger: &mut Ledger, now: Micros) -> Judgement {
    let account = ledger.account(&terms.counter);
    if block_length(terms).is_none() || now >= account.maybe_blocked_until {
        Judgement::MustPass
    } else if now < account.surely_blocked_until {
        Judgement::MustRefuse
    } else {
        Judgement::Either
    }
}

/// Notes the block that starts when the store finds no room in a limit. With `outcome`, only a
/// finish starts one.
pub fn note_refusal(terms: &Terms, room: Judgement, ledger: &mut Ledger, now: Micros) {
    let Some(length) = block_length(terms) else {
        return;
    };
    let account = ledger.account(&terms.counter);
    let is_blocked = now < account.surely_blocked_until;
    if terms.limit.outcome.is_some() || room == Judgement::MustPass || is_blocked {
        return;
    }
    // A refusal for room that calls in flight hold starts no block.
    let is_spent = account.in_flight == 0;
    if room == Judgement::MustRefuse && is_spent && now >= account.maybe_blocked_until {
        account.surely_blocked_until = now + length;
    }
    account.maybe_blocked_until = account.maybe_blocked_until.max(now + length);
}
