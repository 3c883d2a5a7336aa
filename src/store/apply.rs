//! What an operation does to its records. This is all of the memory store's logic. It also gives
//! the readings for Redis, whose script has done the same to the same records.
//!
//! There are three steps: judge whether each charge fits, reach the verdict, and carry out the
//! charges that are due under that verdict.

use serde::{Deserialize, Serialize};

use super::charge::{Action, Charge, ChargeClass, ChargeId, Effect, Formula};
use super::claim::{Claim, ClaimKind, TICKETS_PER_LEDGER};
use super::format::MAX_AMOUNT;
use super::meter::{Count, Record, with_count};
use super::operation::Operation;
use super::outcome::{Outcome, Reading, Verdict};
use crate::time::{StoreTime, UnixTime};

/// A record on loan from a store, and what the store needs to know when it takes it back.
#[derive(Clone, Debug, Default)]
pub struct Cell {
    pub record: Record,
    pub changed: bool,
    pub keep_until: UnixTime,
    /// None unless a charge with a ceiling has looked at the record.
    pub rank: Option<EvictionRank>,
    /// For a ledger or a lease: when the life of the ticket that changed it is over.
    pub ticket_ends: Option<UnixTime>,
}

/// What it would cost to forget a record, least first. State files hold these names.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Serialize, Deserialize)]
pub enum EvictionRank {
    Expired,
    /// The share of the ceiling that is used.
    Partial(f32),
    /// As `Partial`, but somebody pays for it.
    Quota(f32),
    /// Forgetting it would free a spent caller or reopen a ticket, so that is never done.
    Binding,
}

impl EvictionRank {
    fn of(class: ChargeClass, reading: &Reading) -> Self {
        if reading.used >= reading.ceiling {
            return Self::Binding;
        }
        let share = reading.used as f32 / reading.ceiling as f32;
        match class {
            ChargeClass::Quota => Self::Quota(share),
            ChargeClass::Plain | ChargeClass::Capacity => Self::Partial(share),
        }
    }
}

/// The cells that an operation works on.
pub struct Cells<'c> {
    pub all: &'c mut [Cell],
    /// For each of [`Operation::keys`], the index of its cell. Equal keys share one.
    pub indexes: &'c [usize],
}

impl Cells<'_> {
    fn of_key(&mut self, position: usize) -> &mut Cell {
        &mut self.all[self.indexes[position]]
    }
}

/// The verdict, and what else a claim found out.
#[derive(Clone, Copy)]
struct Ruling {
    verdict: Verdict,
    /// The ticket's life is over, so nothing is given back.
    is_past_life: bool,
    /// The ticket's slots were last taken at this time, if it was ever renewed.
    renewed: UnixTime,
}

impl Ruling {
    fn plain(verdict: Verdict) -> Self {
        Self {
            verdict,
            is_past_life: false,
            renewed: UnixTime::EPOCH,
        }
    }
}

/// Applies an operation at the time `now`.
///
/// `weight` is 1 except in the fallback, where it is the number of replicas. What is counted is
/// multiplied by it, but what must fit is not. So each replica gets its share, rounded up.
pub fn apply(operation: &Operation, now: StoreTime, weight: u64, mut cells: Cells) -> Outcome {
    let charges = operation.charges();
    let mut readings = judge(charges, now, &mut cells);
    let ruling = match operation {
        Operation::Check { .. } => Ruling::plain(verdict_on_check(charges, &readings)),
        Operation::Settlement { claim, .. } => redeem(claim, now.unix(), charges.len(), &mut cells),
        Operation::Correction { .. } => Ruling::plain(Verdict::Admitted),
    };

    for (position, charge) in charges.iter().enumerate() {
        if let Formula::Overage { of, mark } = charge.formula {
            let level = level_after(&charges[of.index()], now, cells.of_key(of.index()));
            readings[position].amount = overage(charge, level, mark);
        }
        readings[position].applied = is_due(charge, position, &readings, ruling);
        let reading = &mut readings[position];
        carry_out(charge, reading, ruling, weight, cells.of_key(position));
    }
    Outcome {
        verdict: ruling.verdict,
        now,
        readings,
        fault: None,
        is_cached: false,
    }
}

/// Reads every count as it is before the operation, and works out whether its charge fits.
fn judge(charges: &[Charge], now: StoreTime, cells: &mut Cells) -> Vec<Reading> {
    let mut readings = Vec::with_capacity(charges.len());
    for (position, charge) in charges.iter().enumerate() {
        let (amount, ceiling) = amount_and_ceiling(charge, &readings);
        let record = &mut cells.of_key(position).record;
        let used = with_count(charge.counter.meter, record, now.unix(), |count| {
            count.used()
        });
        readings.push(Reading {
            fits: used + amount.max(1) <= ceiling,
            amount,
            ceiling,
            used,
            ..Reading::blank(now)
        });
    }
    readings
}

fn amount_and_ceiling(charge: &Charge, earlier: &[Reading]) -> (u64, u64) {
    let used = |other: ChargeId| earlier.get(other.index()).map_or(0, |other| other.used);
    let fits = |other: ChargeId| earlier.get(other.index()).is_some_and(|other| other.fits);
    let times = |a: u64, b: u64| a.saturating_mul(b).min(MAX_AMOUNT);
    let Charge {
        amount, ceiling, ..
    } = *charge;
    match charge.formula {
        Formula::Constant | Formula::Overage { .. } => (amount, ceiling),
        Formula::Earned { from, each, except } => {
            let earned = times(each, used(from).saturating_sub(except));
            (amount, ceiling.max(earned))
        }
        Formula::Split { among } => (amount, ceiling.div_ceil(used(among).max(2))),
        Formula::Weighted { by, room } => {
            let factor = used(by).max(1);
            (times(amount, factor), ceiling.max(times(room, factor)))
        }
        Formula::Otherwise { unless, .. } if fits(unless) => (amount, ceiling),
        Formula::Otherwise { lower, .. } => (amount, lower),
        Formula::Tiered(tiers) if fits(tiers.light) => (amount, MAX_AMOUNT),
        Formula::Tiered(tiers) if fits(tiers.within_share) => (
            amount,
            tiers.ceiling_within_share(ceiling, amount, used(tiers.largest)),
        ),
        Formula::Tiered(tiers) => (
            amount,
            tiers.ceiling_past_share(ceiling, amount, used(tiers.largest)),
        ),
        Formula::Raised { of, by } => {
            let base = earlier.get(of.index()).map_or(0, |other| other.ceiling);
            (amount, (base + used(by)).min(MAX_AMOUNT))
        }
        Formula::OnlyIf(other) if fits(other) => (amount, ceiling),
        Formula::OnlyIf(_) => (0, ceiling),
    }
}

fn verdict_on_check(charges: &[Charge], readings: &[Reading]) -> Verdict {
    let refuses =
        |(charge, reading): (&Charge, &Reading)| charge.action.can_refuse() && !reading.fits;
    match charges.iter().zip(readings).position(refuses) {
        Some(position) => Verdict::Refused {
            by: ChargeId::at(position),
        },
        None => Verdict::Admitted,
    }
}

/// Follows the table in `claim.rs`. The ledger's key comes after the charges', then the lease's.
///
/// A ledger's numbers are its expiry and two words of bits. A lease's are its expiry and the time
/// of the last renewal.
fn redeem(claim: &Claim, now: UnixTime, charge_count: usize, cells: &mut Cells) -> Ruling {
    const BITS_PER_WORD: u64 = TICKETS_PER_LEDGER / 2;
    let ledger = charge_count;
    let lease = charge_count + 1;

    let [lease_expiry, last_renewal, _] = cells.of_key(lease).record.numbers;
    // A store may or may not have dropped a lapsed lease yet, and that must make no difference.
    let is_leased = UnixTime::from_micros(lease_expiry) > now;
    let renewed = UnixTime::from_micros(if is_leased { last_renewal } else { 0 });
    let life_start = renewed.max(claim.issued.unix());
    if now >= life_start + claim.max_age() {
        return Ruling::plain(Verdict::Expired);
    }
    let position = u64::from(claim.bit);
    let word = if position < BITS_PER_WORD { 1 } else { 2 };
    let bit = 1 << (position % BITS_PER_WORD);
    if cells.of_key(ledger).record.numbers[word] & bit != 0 {
        return Ruling::plain(Verdict::Repeated);
    }

    let latest = now.max(life_start);
    let cell = match claim.kind {
        ClaimKind::Renew { .. } => {
            let cell = cells.of_key(lease);
            cell.record.numbers[1] = latest.as_micros();
            cell
        }
        ClaimKind::Finish { .. } => {
            let cell = cells.of_key(ledger);
            cell.record.numbers[word] |= bit;
            cell
        }
    };
    let earlier_expiry = UnixTime::from_micros(cell.record.numbers[0]);
    cell.keep_until = earlier_expiry.max(latest + claim.keep_for());
    cell.record.numbers[0] = cell.keep_until.as_micros();
    cell.ticket_ends = Some(latest + claim.life);
    cell.changed = true;
    Ruling {
        verdict: Verdict::Admitted,
        is_past_life: now >= life_start + claim.life,
        renewed,
    }
}

/// The count that a charge has just changed, in the period in which it changed it.
fn level_after(charge: &Charge, now: StoreTime, cell: &mut Cell) -> u64 {
    let level = |count: &mut dyn Count| match (charge.action, charge.action.time()) {
        (Action::TopUp { at }, _) if !count.still_counts(at.unix()) => count.used(),
        (_, Some(at)) => count.used_at(at.unix()),
        (_, None) => count.used(),
    };
    with_count(charge.counter.meter, &mut cell.record, now.unix(), level)
}

/// The part of a charge's amount that lies above `mark`, for a count that is now at `level`.
fn overage(charge: &Charge, level: u64, mark: u64) -> u64 {
    let top = if charge.action.effect() == Effect::Decrease {
        level + charge.amount
    } else {
        level
    };
    charge.amount.min(top.saturating_sub(mark))
}

fn is_due(charge: &Charge, position: usize, readings: &[Reading], ruling: Ruling) -> bool {
    let admitted = match ruling.verdict {
        Verdict::Admitted => true,
        Verdict::Refused { .. } => false,
        Verdict::Repeated | Verdict::Expired => return false,
    };
    let reading = &readings[position];
    if reading.amount == 0 && charge.action != Action::Replace {
        return false;
    }
    let fits = |other: ChargeId| readings.get(other.index()).is_some_and(|other| other.fits);
    match charge.action {
        Action::Read => false,
        Action::Enforce
        | Action::Add
        | Action::TopUp { .. }
        | Action::Backfill { .. }
        | Action::Renew { .. }
        | Action::Replace => admitted,
        Action::Refund | Action::TakeBack { .. } => admitted && !ruling.is_past_life,
        Action::AddIfFits => admitted && reading.fits,
        Action::Sample => reading.fits,
        Action::Follow(other) => fits(other),
        Action::Block { trigger } => reading.fits && !fits(trigger),
    }
}

/// Changes the record if the charge is due, and completes the reading.
fn carry_out(charge: &Charge, reading: &mut Reading, ruling: Ruling, weight: u64, cell: &mut Cell) {
    let now = reading.at.unix();
    if reading.applied && charge.action == Action::Replace {
        cell.record = Record::default();
    }
    cell.changed |= reading.applied;
    with_count(charge.counter.meter, &mut cell.record, now, |count| {
        if reading.applied {
            change(count, charge, reading, ruling, weight);
        }
        reading.used = count.used();
        reading.previous = count.previous();
        let level_with_room = if reading.fits {
            reading.used.min(reading.ceiling).saturating_sub(1)
        } else {
            reading.ceiling.saturating_sub(reading.amount.max(1))
        };
        reading.reset = count.time_until(level_with_room);
        cell.keep_until = count.expiry();
        reading.until_empty = cell.keep_until.since(now);
    });
    // A charge without a ceiling says nothing of how full the counter is.
    if reading.ceiling > 0 {
        cell.rank = Some(EvictionRank::of(charge.class, reading));
    }
}

fn change(count: &mut dyn Count, charge: &Charge, reading: &Reading, ruling: Ruling, weight: u64) {
    // A `Follow` counts callers or notes a size, which other replicas do not add to.
    let weight = if matches!(charge.action, Action::Follow(_)) {
        1
    } else {
        weight
    };
    let amount = reading.amount.saturating_mul(weight);
    let added = match charge.max_debt {
        Some(max_debt) => amount.min((reading.ceiling + max_debt).saturating_sub(count.used())),
        None => amount,
    };
    // A renewal has moved a ticket's slots from the time of its check.
    let taken = |at: StoreTime| {
        if charge.counter.meter.is_slots() {
            at.unix().max(ruling.renewed)
        } else {
            at.unix()
        }
    };
    match charge.action {
        Action::Read => {}
        Action::Enforce
        | Action::Add
        | Action::AddIfFits
        | Action::Sample
        | Action::Follow(_)
        | Action::Block { .. }
        | Action::Replace => count.add(added),
        Action::Refund => count.refund(amount),
        Action::TakeBack { at } => count.take_back(amount, taken(at)),
        Action::TopUp { at } if !count.still_counts(taken(at)) => count.add(added),
        Action::TopUp { at } | Action::Backfill { at } => count.add_at(added, taken(at)),
        Action::Renew { at } => {
            count.take_back(amount, taken(at));
            count.add(amount);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::charge::Charges;
    use crate::store::counter::{Counter, Meter, Role};
    use crate::store::key::Key;
    use crate::time::{DAY, HOUR, MINUTE, Micros, SECOND};

    /// Records by the order in which their keys first came.
    #[derive(Default)]
    struct Table {
        keys: Vec<Key>,
        cells: Vec<Cell>,
    }

    impl Table {
        fn apply(&mut self, operation: &Operation, after: Micros) -> Outcome {
            let mut indexes = Vec::new();
            for (key, _) in operation.keys() {
                if !self.keys.contains(&key) {
                    self.keys.push(key);
                    self.cells.push(Cell::default());
                }
                indexes.extend(self.keys.iter().position(|other| *other == key));
            }
            let cells = Cells {
                all: &mut self.cells,
                indexes: &indexes,
            };
            apply(operation, START + after, 1, cells)
        }
    }

    const START: StoreTime = StoreTime::read_by_store(UnixTime::from_micros(1_000 * DAY));

    fn counter(number: u128, meter: Meter) -> Counter {
        let key = Key::new(number << 8, 0);
        Counter { key, meter }
    }

    fn check(charges: impl IntoIterator<Item = Charge>) -> Operation {
        Operation::strict_check(charges.into_iter().collect())
    }

    fn finish(has_excess: bool, charges: impl IntoIterator<Item = Charge>) -> Operation {
        let claim = Claim {
            kind: ClaimKind::Finish { has_excess },
            late_window: DAY,
            ledger: Key::new(100 << 8, 0),
            bit: 50,
            lease: Key::new(101 << 8, 0),
            issued: START,
            life: MINUTE,
        };
        let charges = charges.into_iter().collect();
        Operation::Settlement { charges, claim }
    }

    #[test]
    fn a_refusal_names_its_charge_and_counts_nothing() {
        let meter = Meter::Fixed { length: HOUR };
        let mut charges = Charges::default();
        charges.push(Charge::new(counter(1, meter), Action::Enforce, 3, 10));
        let tight = charges.push(Charge::new(counter(2, meter), Action::Enforce, 3, 2));
        let outcome = Table::default().apply(&Operation::strict_check(charges), 0);
        assert_eq!(outcome.verdict, Verdict::Refused { by: tight });
        assert!(outcome.readings.iter().all(|reading| reading.used == 0));
    }

    #[test]
    fn only_the_part_above_the_mark_is_overage() {
        let quota = counter(1, Meter::Fixed { length: HOUR });
        let mut charges = Charges::default();
        let of = charges.push(Charge::new(quota, Action::Enforce, 7, 100));
        let overage = Charge::new(quota.companion(Role::Overage), Action::Add, 7, 0);
        let overage = charges.push(overage.with_formula(Formula::Overage { of, mark: 10 }));
        let operation = Operation::strict_check(charges);
        let mut table = Table::default();
        let overages = [0; 3].map(|now| table.apply(&operation, now).reading(overage).used);
        assert_eq!(overages, [0, 4, 11]);
    }

    #[test]
    fn debt_stops_at_its_bound() {
        let meter = Meter::Bucket {
            count: 10,
            period: SECOND,
        };
        let charge = Charge::new(counter(1, meter), Action::Add, 500, 20).with_max_debt(Some(10));
        let outcome = Table::default().apply(&check([charge]), 0);
        assert_eq!(outcome.readings[0].used, 30);
    }

    #[test]
    fn a_top_up_outlasts_its_window_and_a_backfill_does_not() {
        let length = SECOND;
        for meter in [
            Meter::Fixed { length },
            Meter::Weighted { length },
            Meter::Sliding { length },
        ] {
            let top_up = Charge::new(counter(1, meter), Action::TopUp { at: START }, 5, 0);
            let backfill = Charge::new(counter(2, meter), Action::Backfill { at: START }, 5, 0);
            let operation = finish(false, [top_up, backfill]);
            let outcome = Table::default().apply(&operation, 2 * length);
            let used: Vec<_> = outcome.readings.iter().map(|after| after.used).collect();
            assert_eq!(used, [5, 0], "{meter:?}");
        }
    }

    #[test]
    fn a_late_finish_adds_once_and_returns_nothing() {
        let meter = Meter::Sliding { length: 30 * DAY };
        let over = counter(1, meter);
        let under = counter(2, meter);
        let corrections = [
            Charge::new(over, Action::TopUp { at: START }, 5, 0),
            Charge::new(under, Action::TakeBack { at: START }, 5, 0),
        ];
        let mut table = Table::default();
        table.apply(&check([Charge::new(under, Action::Add, 8, 0)]), 0);

        let plain = finish(false, corrections);
        assert_eq!(table.apply(&plain, MINUTE).verdict, Verdict::Expired);
        let with_excess = finish(true, corrections);
        let outcome = table.apply(&with_excess, MINUTE);
        assert_eq!((outcome.readings[0].used, outcome.readings[1].used), (5, 8));
        assert_eq!(table.apply(&with_excess, HOUR).verdict, Verdict::Repeated);
        let too_late = MINUTE + DAY;
        assert_eq!(
            table.apply(&with_excess, too_late).verdict,
            Verdict::Expired
        );
    }
}
