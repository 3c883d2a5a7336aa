//! The model's record of an open call, and what its finish and its renewals must do.

use super::call::amount;
use super::conditions::Attributes;
use super::ledger::Ledger;
use super::policy::{Kind, Limit, Mode, Policy};
use super::tally::EntryId;
use super::terms::{Caller, Terms};
use super::time::{DAY, HOUR, Micros};

/// How weir answers a finish or a renewal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Redemption {
    Accepted,
    /// The ticket was finished before.
    Repeated,
    Expired,
}

/// What a check took from one count, where its finish has work to do.
pub struct Item {
    pub terms: Terms,
    pub entry: EntryId,
}

impl Item {
    fn hold(&self) -> Option<Micros> {
        match self.terms.size.kind {
            Kind::Concurrent { hold } => Some(hold),
            _ => None,
        }
    }

    /// Whether the policy still counts in this limit as it did at the check. If not, the manual
    /// does not say by which of the two policies the finish goes.
    fn is_unchanged_in(&self, policy: &Policy) -> bool {
        let rules = |limit: &Limit| {
            (
                limit.unit(),
                limit.outcome,
                limit.is_shared(),
                limit.fair,
                limit.max_delay,
            )
        };
        let running = policy.limit(self.terms.limit.name);
        running.is_some_and(|running| rules(running) == rules(&self.terms.limit))
    }

    /// For so long after the ticket has expired, its finish can still add what exceeds the estimate.
    fn late_window(&self) -> Micros {
        match self.terms.limit.unit() {
            "requests" => 0,
            "cost" => HOUR,
            _ => DAY,
        }
    }

    fn real_amount(&self, report: &Attributes) -> u64 {
        let limit = &self.terms.limit;
        let does_not_count = limit.outcome.is_some_and(|outcome| !outcome.holds(report));
        if does_not_count && report.contains_key("status") {
            return 0;
        }
        amount(report, limit.unit()).unwrap_or(self.terms.amount)
    }
}

pub struct Ticket {
    items: Vec<Item>,
    /// The time of the check or of the last renewal.
    taken: Micros,
    life: Micros,
    is_finished: bool,
}

impl Ticket {
    /// None if a finish would have nothing to do. Amounts can be settled for `settling_time`.
    pub fn issue(mut items: Vec<Item>, settling_time: Micros, now: Micros) -> Option<Self> {
        items.retain(|item| match item.hold() {
            Some(_) => item.terms.amount > 0,
            None => item.terms.is_settled,
        });
        let lives = items
            .iter()
            .map(|item| item.hold().unwrap_or(settling_time));
        Some(Self {
            life: lives.max()?,
            items,
            taken: now,
            is_finished: false,
        })
    }

    pub fn is_expired(&self, now: Micros) -> bool {
        now >= self.taken + self.life
    }

    /// weir reads the ticket's counts whatever it then answers, under the meters that hold now or,
    /// for the estimates of a renewal, under those of the check.
    pub fn note_meters(&self, caller: &Caller, ledger: &mut Ledger) {
        for item in &self.items {
            ledger.account(&item.terms.counter);
            ledger.account(&caller.updated(&item.terms).counter);
        }
    }

    /// A renewal must come before the first enforced slot lapses.
    pub fn answers_to_a_renewal(&self, policy: &Policy, now: Micros) -> &'static [Redemption] {
        let is_observed = |item: &Item| {
            let running = policy.limit(item.terms.limit.name);
            running.is_some_and(|limit| policy.mode_of(limit) == Mode::Observe)
        };
        let enforced = self.items.iter().filter(|item| !is_observed(item));
        let first_lapse = enforced.filter_map(Item::hold).min();
        let is_in_time = now < self.taken + first_lapse.unwrap_or(self.life);
        if self.is_finished {
            &[Redemption::Repeated, Redemption::Expired]
        } else if is_in_time {
            &[Redemption::Accepted]
        } else {
            &[Redemption::Expired]
        }
    }

    pub fn renew(&mut self, caller: &Caller, ledger: &mut Ledger, now: Micros) {
        self.taken = now;
        for item in self.items.iter_mut().filter(|item| item.hold().is_some()) {
            let slots = item.terms.amount;
            let tally = ledger.tally(&caller.updated(&item.terms).counter);
            tally.take_back(item.entry, slots, now);
            item.entry = tally.add(slots..=slots, now);
        }
    }

    pub fn answers_to_a_finish(
        &self,
        report: &Attributes,
        policy: &Policy,
        now: Micros,
    ) -> &'static [Redemption] {
        if !self.is_expired(now) && self.is_finished {
            return &[Redemption::Repeated];
        } else if !self.is_expired(now) {
            return &[Redemption::Accepted];
        } else if self.is_finished {
            return &[Redemption::Repeated, Redemption::Expired];
        } else if now >= self.taken + self.life + DAY {
            return &[Redemption::Expired];
        }
        let settled = || self.items.iter().filter(|item| item.hold().is_none());
        if !settled().all(|item| item.is_unchanged_in(policy)) {
            return &[Redemption::Accepted, Redemption::Expired];
        }
        let has_excess = settled().any(|item| item.real_amount(report) > item.terms.amount);
        let late_window = settled().map(Item::late_window).max().unwrap_or(0);
        if has_excess && now < self.taken + self.life + late_window {
            &[Redemption::Accepted]
        } else {
            &[Redemption::Expired]
        }
    }

    /// Applies a finish that weir has accepted.
    pub fn finish(
        &mut self,
        report: &Attributes,
        caller: &Caller,
        ledger: &mut Ledger,
        now: Micros,
    ) {
        self.is_finished = true;
        for item in &self.items {
            if item.hold().is_none() {
                self.settle(item, report, caller, ledger, now);
            } else if !self.is_expired(now) {
                let tally = ledger.tally(&caller.updated(&item.terms).counter);
                tally.take_back(item.entry, item.terms.amount, now);
            }
        }
    }

    fn settle(
        &self,
        item: &Item,
        report: &Attributes,
        caller: &Caller,
        ledger: &mut Ledger,
        now: Micros,
    ) {
        let policy = caller.policy();
        let terms = caller.updated(&item.terms);
        let account = ledger.account(&terms.counter);
        if let Some(running) = policy.limit(terms.limit.name)
            && let (Some(_), Some(length)) = (running.outcome, running.block_for)
        {
            account.maybe_blocked_until = account.maybe_blocked_until.max(now + length);
        }

        let tally = &mut account.tally;
        if !item.is_unchanged_in(policy) {
            let reported = report.keys().filter_map(|name| amount(report, name));
            account.may_hold_debt = true;
            tally.lose_track(reported.max().unwrap_or(0));
            return;
        }
        if !self.is_expired(now) {
            account.in_flight -= terms.amount;
        }
        let real = item.real_amount(report);
        if real > terms.amount {
            account.may_hold_debt = true;
            let excess = terms.added_after_the_check(real - terms.amount, tally.used(now));
            if terms.amount == 0 {
                tally.add(excess, now);
            } else {
                tally.top_up(item.entry, excess, now);
            }
        } else if real < terms.amount && !self.is_expired(now) {
            tally.take_back(item.entry, terms.amount - real, now);
        }
    }
}
