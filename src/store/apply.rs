//! Applies a group to its records: all of the memory store's logic, and the source of the
//! readings for Redis, whose script does the same to the same records.

use super::charge::{
    Charge, ChargeClass, Claim, Formula, MAX_AMOUNT, Meter, Mode, TICKETS_PER_LEDGER, Terms,
};
use super::group::{Group, Outcome, Reading, Verdict};
use super::meter::{Count, Record};
use crate::time::Micros;

/// A record on loan from a store.
#[derive(Clone, Debug, Default)]
pub struct Cell {
    pub record: Record,
    pub changed: bool,
    pub keep_until: Micros,
    /// None unless a charge with a ceiling has looked at it.
    pub worth: Option<EvictionRank>,
}

/// What it would cost to forget a record, least first.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, serde::Serialize, serde::Deserialize)]
pub enum EvictionRank {
    Expired,
    /// The share of the ceiling that is used.
    Partial(f32),
    /// As `Partial`, but somebody pays for it.
    Quota(f32),
    /// Forgetting would free a spent caller or reopen a ticket, so it is never done.
    Binding,
}

impl EvictionRank {
    fn of(class: ChargeClass, reading: &Reading) -> Self {
        let share = reading.used as f32 / reading.ceiling as f32;
        match class {
            _ if reading.used >= reading.ceiling => Self::Binding,
            ChargeClass::Quota => Self::Quota(share),
            _ => Self::Partial(share),
        }
    }
}

/// When a ticket charged its meters, and when it last took its slots.
#[derive(Clone, Copy)]
struct Since {
    issued: Micros,
    taken: Micros,
}

impl Since {
    fn at(time: Micros) -> Self {
        Self {
            issued: time,
            taken: time,
        }
    }
}

/// `places` has the cell for each of [`Group::keys`]. What is counted is multiplied by `weight`,
/// but what fits is not: a replica that stands in for `weight` of them gets its share, rounded up.
pub fn apply(
    group: &Group,
    now: Micros,
    weight: u64,
    cells: &mut [Cell],
    places: &[usize],
) -> Outcome {
    let count = group.charges.len();
    let mut readings: Vec<Reading> = Vec::with_capacity(count);
    let mut refused = false;
    for (index, Charge { terms, .. }) in group.charges.iter().enumerate() {
        let (amount, ceiling) = linked(terms, readings.last().unwrap_or(&Reading::default()));
        let used = terms
            .meter
            .with(&mut cells[places[index]].record, now, |count| count.used());
        let fits = used + amount.max(1) <= ceiling;
        refused |= !fits && matches!(terms.mode, Mode::Enforce | Mode::Trip);
        readings.push(Reading {
            fits,
            used,
            ceiling,
            ..Reading::default()
        });
    }

    let (verdict, since) = match (&group.claim, group.since) {
        (Some(ticket), _) => claim(ticket, now, cells, places[count], places[count + 1]),
        (None, Some(at)) => (Verdict::Admitted, Since::at(at)),
        (None, None) => (
            if refused {
                Verdict::Refused
            } else {
                Verdict::Admitted
            },
            Since::at(now),
        ),
    };
    let admitted = verdict == Verdict::Admitted;
    let inert = !admitted && group.claim.is_some();

    let (mut before, mut level_before) = (Reading::default(), 0_u64);
    for (index, (Charge { terms, class, .. }, reading)) in
        group.charges.iter().zip(&mut readings).enumerate()
    {
        let (mut amount, ceiling) = linked(terms, &before);
        if let Formula::Excess(mark) = terms.link {
            let returned = if matches!(terms.mode, Mode::Refund | Mode::TakeBack) {
                amount
            } else {
                0
            };
            amount = amount.min((level_before + returned).saturating_sub(mark));
        }
        let due = match terms.mode {
            Mode::Observe => admitted && reading.fits,
            Mode::Sample => reading.fits,
            Mode::Follow => before.fits,
            Mode::Trip => reading.fits && !before.fits,
            _ => admitted,
        } && !inert
            && (amount > 0 || terms.mode == Mode::Replace);
        before = *reading;

        let cell = &mut cells[places[index]];
        if due && terms.mode == Mode::Replace {
            cell.record = Record::default();
        }
        terms.meter.with(&mut cell.record, now, |count| {
            if due {
                let weight = if terms.mode == Mode::Follow {
                    1
                } else {
                    weight
                };
                change(count, terms, amount.saturating_mul(weight), since);
                cell.changed = true;
            }
            cell.keep_until = count.expiry();
            reading.used = count.used();
            let is_amendment = matches!(terms.mode, Mode::TakeBack | Mode::TopUp);
            level_before = if is_amendment {
                count.used_at(since.issued)
            } else {
                reading.used
            };
            reading.previous = count.previous();
            reading.reset = count.time_until(if reading.fits {
                reading.used.min(ceiling).saturating_sub(1)
            } else {
                ceiling.saturating_sub(amount.max(1))
            });
            if let Meter::Bucket { .. } = terms.meter {
                reading.backlog = cell.keep_until - now;
            }
        });
        // A correction does not know the ceiling.
        if ceiling > 0 {
            cell.worth = Some(EvictionRank::of(*class, reading));
        }
    }
    Outcome {
        verdict,
        now,
        readings,
        fault: None,
        is_repeated: false,
    }
}

/// The amount and the ceiling, given how the charge before stood ahead of the group.
fn linked(terms: &Terms, before: &Reading) -> (u64, u64) {
    let Terms {
        amount, ceiling, ..
    } = *terms;
    let times = |a: u64, b: u64| a.saturating_mul(b).min(MAX_AMOUNT);
    match terms.link {
        Formula::None | Formula::Excess(_) => (amount, ceiling),
        Formula::Earned(each) => (amount, ceiling.max(times(each, before.used))),
        Formula::Split => (amount, ceiling.div_ceil(before.used.max(2))),
        Formula::Times(room) => {
            let amount = times(amount, before.used.max(1));
            (amount, ceiling.max(times(amount, room)))
        }
        Formula::Otherwise(lower) => (amount, if before.fits { ceiling } else { lower }),
    }
}

fn change(count: &mut dyn Count, terms: &Terms, amount: u64, since: Since) {
    let at = if let Meter::Slots { .. } = terms.meter {
        since.taken
    } else {
        since.issued
    };
    match terms.mode {
        Mode::Refund => count.refund(amount),
        Mode::TakeBack => count.take_back(amount, at),
        Mode::TopUp => count.top_up(amount, at),
        Mode::Renew => {
            count.take_back(amount, at);
            count.add(amount);
        }
        _ => count.add(amount),
    }
}

/// A ledger holds its expiry and two words of bits; a lease, its expiry and the last renewal.
fn claim(
    ticket: &Claim,
    now: Micros,
    cells: &mut [Cell],
    ledger: usize,
    lease: usize,
) -> (Verdict, Since) {
    let taken = cells[lease].record.numbers[1].max(ticket.issued);
    let since = Since {
        issued: ticket.issued,
        taken,
    };
    if now >= taken + ticket.renew_within.unwrap_or(ticket.life) {
        return (Verdict::Expired, since);
    }
    let (position, word_bits) = (u64::from(ticket.bit), TICKETS_PER_LEDGER / 2);
    let (word, bit) = (
        if position < word_bits { 1 } else { 2 },
        1 << (position % word_bits),
    );
    if cells[ledger].record.numbers[word] & bit != 0 {
        return (Verdict::Repeated, since);
    }

    let latest = now.max(taken);
    let cell = &mut cells[if ticket.renew_within.is_some() {
        lease
    } else {
        ledger
    }];
    let numbers = &mut cell.record.numbers;
    if ticket.renew_within.is_some() {
        numbers[1] = latest;
    } else {
        numbers[word] |= bit;
    }
    numbers[0] = numbers[0].max(latest + ticket.life);
    (cell.changed, cell.keep_until) = (true, numbers[0]);
    (Verdict::Admitted, since)
}
