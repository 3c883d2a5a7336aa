//! All that the model remembers of the store: a tally for each count, with its block or its report.

use std::collections::HashMap;

use super::tally::{Meter, Tally};
use super::time::{CalendarUnit, Micros};

/// One count of one limit, under the meter that a call's terms give it.
#[derive(Clone, Debug)]
pub struct Counter {
    pub limit: &'static str,
    /// The attributes that the limit is per, with the call's values.
    pub values: Vec<(&'static str, &'static str)>,
    pub meter: Meter,
    pub is_fair_rate: bool,
}

/// A count starts from zero when its shape changes, and is kept through any other change of meter.
#[derive(PartialEq, Eq, Hash)]
pub enum Shape {
    Bucket,
    Sliding,
    Slots,
    Aligned(Micros),
    Calendar(CalendarUnit),
    None,
}

impl Shape {
    pub fn of(meter: Meter) -> Self {
        match meter {
            Meter::Bucket { .. } => Self::Bucket,
            Meter::Sliding { .. } => Self::Sliding,
            Meter::Slots { .. } => Self::Slots,
            Meter::Fixed { length } | Meter::Weighted { length } => Self::Aligned(length),
            Meter::Calendar(calendar) => Self::Calendar(calendar.unit),
            Meter::None => Self::None,
        }
    }
}

pub struct Account {
    pub tally: Tally,
    is_fair_rate: bool,
    /// Whether the count may hold more than checks have taken, as after a finish or a charge.
    pub may_hold_debt: bool,
    /// The estimates of the calls that have not been finished in time.
    pub in_flight: u64,
    pub surely_blocked_until: Micros,
    pub maybe_blocked_until: Micros,
    /// The percentage of a `utilisation` limit, and when the report lapses.
    pub utilisation: (u64, Micros),
}

type AccountId = (&'static str, Vec<(&'static str, &'static str)>, Shape);

#[derive(Default)]
pub struct Ledger {
    accounts: HashMap<AccountId, Account>,
}

impl Ledger {
    pub fn account(&mut self, counter: &Counter) -> &mut Account {
        let id = (
            counter.limit,
            counter.values.clone(),
            Shape::of(counter.meter),
        );
        let account = self.accounts.entry(id).or_insert_with(|| Account {
            tally: Tally::new(counter.meter),
            is_fair_rate: counter.is_fair_rate,
            may_hold_debt: false,
            in_flight: 0,
            surely_blocked_until: 0,
            maybe_blocked_until: 0,
            utilisation: (0, 0),
        });
        account.tally.use_meter(counter.meter);
        // A fair rate keeps what heavy callers settle above their estimates in a second bucket,
        // which is not carried over when a reload adds or removes `fair`.
        if account.is_fair_rate != counter.is_fair_rate {
            account.is_fair_rate = counter.is_fair_rate;
            account.may_hold_debt = true;
            account.tally.lose_track(0);
        }
        account
    }

    pub fn tally(&mut self, counter: &Counter) -> &mut Tally {
        &mut self.account(counter).tally
    }
}
