//! Spells a limit in the store's terms: keys, meters and charges.

use crc::{CRC_16_ARC, Crc, Table};

use super::Context;
use super::caller::Caller;
use super::decision::{Cause, LimitStatus, Refusal};
use super::request::MaxWait;
use crate::policy::{Allowance, AttributeId, Cycle, Kind, Limit, Priority, Share, WindowStyle};
use crate::secret::Purpose;
use crate::store::{Charge, ChargeClass, Formula, Group, Key, MAX_AMOUNT, Meter, Mode};
use crate::time::{Micros, SECOND};

/// The records that accompany a limit's counter. These numbers are part of the stored format.
#[derive(Clone, Copy)]
pub enum Companion {
    Block = 1,
    /// What has been settled, without the calls whose outcome is unknown.
    Settled = 2,
    Overage = 3,
    /// How many callers are sharing a capacity limit.
    Sharers = 4,
    Seen = 5,
}

impl Companion {
    pub fn of(self, key: Key) -> Key {
        key.companion(self as u8)
    }
}

/// A caller shares a fair limit for this long after a call.
const SHARING: Micros = 10 * SECOND;
/// The part of a limit that is kept for callers under their fair share. A bucket that is never
/// empty passes its whole rate, so it can keep more free at no cost.
const KEPT_OF_SLOTS: Share = Share(800);
const KEPT_OF_BUCKET: Share = Share(2_000);
/// A burst of this many calls is within any fair share.
const FAIR_BURST: u64 = 32;

pub struct Counter {
    pub key: Key,
    pub meter: Meter,
    /// What the key is a digest of.
    pub input: Vec<u8>,
}

impl Counter {
    pub fn of(context: Context, caller: &Caller, limit: &Limit, allowance: Allowance) -> Self {
        // Counts of different shapes get different keys. These numbers are part of the stored format.
        let (shape, meter) = match allowance.kind {
            Kind::Rate { period, .. } => (
                1,
                Meter::Bucket {
                    count: allowance.count,
                    period,
                },
            ),
            Kind::Concurrent { hold } => (2, Meter::Slots { hold }),
            Kind::Utilisation | Kind::Deny => (3, Meter::Mark { length: SECOND }),
            Kind::Window {
                length,
                style: WindowStyle::Sliding,
            }
            | Kind::Quota {
                cycle: Cycle::Rolling(length),
                ..
            } => (4, Meter::Sliding { length }),
            Kind::Window {
                length,
                style: WindowStyle::Fixed,
            } => (length, Meter::Fixed { length }),
            Kind::Window {
                length,
                style: WindowStyle::Weighted,
            } => (length, Meter::Weighted { length }),
            Kind::Quota { cycle, .. } => {
                let length = allowance.period().unwrap_or(SECOND);
                let bounds = caller.calendar.bounds(cycle, context.now);
                (
                    length + 1,
                    bounds.map_or(Meter::Fixed { length }, |bounds| Meter::Calendar { bounds }),
                )
            }
        };
        let (key, input) = key(context, caller, limit, shape, &[]);
        Self { key, meter, input }
    }
}

/// A tenant's counts share a shard, and so do any others that are per the same values.
fn key(
    context: Context,
    caller: &Caller,
    limit: &Limit,
    shape: u64,
    also: &[AttributeId],
) -> (Key, Vec<u8>) {
    let identity = |id: &AttributeId| caller.attributes.identity(*id).unwrap_or_default();
    let mut digest = context
        .secret
        .digest(Purpose::Counter)
        .text(&limit.fingerprint)
        .number(shape);
    limit
        .per
        .iter()
        .chain(also)
        .for_each(|id| _ = digest.add(&identity(id)));
    let shard_by = |ids: &[AttributeId]| {
        shard_of(
            [caller.domain.name.as_bytes().into()]
                .into_iter()
                .chain(ids.iter().map(identity)),
        )
    };
    let shard = match limit.per.contains(&AttributeId::TENANT) {
        true => *caller
            .tenant_shard
            .get_or_init(|| shard_by(&[AttributeId::TENANT])),
        false => shard_by(&limit.per),
    };
    (
        Key::from_digest(digest.finish()).on_shard(shard),
        digest.input,
    )
}

pub fn shard_of(parts: impl IntoIterator<Item = impl AsRef<[u8]>>) -> usize {
    static CRC: Crc<u16, Table<16>> = Crc::<u16, Table<16>>::new(&CRC_16_ARC);
    let mut checksum = CRC.digest();
    parts
        .into_iter()
        .for_each(|part| checksum.update(part.as_ref()));
    // Names that differ in one digit differ in few of the low bits, so the high ones are mixed in.
    (u32::from(checksum.finalize()).wrapping_mul(0x9e37_79b1) >> 16) as usize
}

fn class(group: &mut Group, first: usize, status: &LimitStatus) {
    let class = match status.allowance.kind {
        _ if status.limit.capacity => ChargeClass::Capacity,
        Kind::Quota { .. } => ChargeClass::Quota,
        _ => ChargeClass::Plain,
    };
    for charge in group.charges.iter_mut().skip(first) {
        charge.class = class;
        charge.is_volatile |= status.is_settled
            || status.limit.earn.is_some()
            || status.allowance.kind == Kind::Utilisation;
    }
}

/// Adds the charges with which a limit decides a call, unless no store is needed to refuse it.
pub fn check<'p>(
    group: &mut Group,
    status: &mut LimitStatus<'p>,
    context: Context,
    caller: &Caller,
    max_wait: MaxWait,
) -> Result<(), Refusal<'p>> {
    let LimitStatus {
        limit,
        allowance,
        key,
        meter,
        ..
    } = *status;
    let share = limit.share_for(caller.priority);
    let (wait, longest_wait) = match max_wait {
        MaxWait::Waits(wait) => (wait, limit.max_delay),
        MaxWait::Queues(wait) => (wait, limit.max_queue),
    };
    let ceiling = share.of(allowance.ceiling_with_delay(wait.min(longest_wait)));
    if allowance.kind == Kind::Utilisation {
        status.amount = 0;
    }
    let amount = status.amount;
    refuse_outright(status, ceiling, allowance.ceiling_with_delay(longest_wait))?;

    let first = group.charges.len();
    let mut charge = Charge::new(key, meter, Mode::Enforce, amount, ceiling);
    if allowance.is_unlimited() || (allowance.kind == Kind::Utilisation && share == Share::ALL) {
        charge.terms.mode = Mode::Record;
    } else if let Some((source, link)) = earned_from(context, caller, limit) {
        group.charges.push(source);
        charge = charge.linked(link);
    } else if !limit.fair.is_empty() && caller.priority != Priority::Critical {
        let (own, _) = self::key(context, caller, limit, 0, &limit.fair);
        charge = charge.linked(Formula::Otherwise(share_fairly(
            group, status, own, ceiling,
        )));
    }
    status.open |= matches!(meter, Meter::Slots { .. }) && amount > 0;
    status.charge = group.charges.len();
    group.charges.push(charge);

    // Calls whose outcome is unknown may fill a limit, but only a known outcome sets off its block.
    if let Some(length) = limit.block_for {
        status.block = Some(group.charges.len());
        group
            .charges
            .push(block(key, length, limit.outcome.is_none()));
    }
    if allowance.overage() > 0 {
        // The overage has to follow the count directly.
        if status.block.is_some() {
            group
                .charges
                .push(Charge::new(key, meter, Mode::Observe, 0, 0));
        }
        group.charges.push(overage(status, Mode::Record, amount));
    }
    class(group, first, status);
    Ok(())
}

/// A look at the count from which an allowance is earned, and the link for the charge after it.
pub fn earned_from(context: Context, caller: &Caller, limit: &Limit) -> Option<(Charge, Formula)> {
    let earn = limit.earn?;
    let source = caller.domain.limit(earn.from)?;
    let Counter { key, meter, .. } = Counter::of(context, caller, source, caller.allowance(source));
    Some((
        Charge::new(key, meter, Mode::Observe, 0, 0),
        Formula::Earned(earn.each),
    ))
}

/// Adds the charges that change a count without deciding anything.
pub fn amend(group: &mut Group, status: &mut LimitStatus, mode: Mode, amount: u64) {
    status.amount = if matches!(mode, Mode::Record | Mode::TopUp) {
        amount
    } else {
        0
    };
    status.charge = group.charges.len();
    group.charges.push(Charge::new(
        status.key,
        status.meter,
        mode,
        amount,
        status.allowance.ceiling(),
    ));
    if status.allowance.overage() > 0 {
        group.charges.push(overage(status, mode, amount));
    }
    class(group, status.charge, status);
}

/// Refuses while the block lasts. If `trips`, it starts when the charge before it does not fit.
pub fn block(counter: Key, length: Micros, trips: bool) -> Charge {
    let mode = if trips { Mode::Trip } else { Mode::Enforce };
    Charge::new(
        Companion::Block.of(counter),
        Meter::Mark { length },
        mode,
        u64::from(trips),
        1,
    )
}

fn overage(status: &LimitStatus, mode: Mode, amount: u64) -> Charge {
    let key = Companion::Overage.of(status.key);
    Charge::new(key, status.meter, mode, amount, 0).linked(Formula::Excess(status.allowance.count))
}

/// `ceiling` is this call's, and `widest` that of the most patient call of the highest priority.
fn refuse_outright<'p>(
    status: &LimitStatus<'p>,
    ceiling: u64,
    widest: u64,
) -> Result<(), Refusal<'p>> {
    let LimitStatus {
        limit,
        allowance,
        amount,
        ..
    } = *status;
    let is_open_ended = limit.earn.is_some() || allowance.is_unlimited();
    let most =
        if is_open_ended { u64::MAX } else { widest }.min(limit.max_per_call.unwrap_or(u64::MAX));
    let (cause, detail) = if widest == 0 && !is_open_ended {
        (Cause::Blocked, None)
    } else if amount > most {
        (
            Cause::TooLarge,
            (!limit.capacity)
                .then(|| format!("It counts {amount}, and one call may count at most {most}.")),
        )
    } else if amount.max(1) <= ceiling || is_open_ended {
        return Ok(());
    } else if limit.capacity || limit.max_queue == 0 {
        (Cause::Shed, None)
    } else {
        (
            Cause::Rate,
            Some("A call of this size must be able to wait longer.".into()),
        )
    };
    Err(Refusal::for_good(cause, Some(limit), detail))
}

/// Adds charges of which the last fits if the caller is within an equal share of the limit, and
/// returns the ceiling for callers who are not.
fn share_fairly(group: &mut Group, status: &mut LimitStatus, own: Key, ceiling: u64) -> u64 {
    let LimitStatus {
        key, meter, amount, ..
    } = *status;
    let is_slots = matches!(meter, Meter::Slots { .. });
    let slack = (ceiling
        - if is_slots {
            KEPT_OF_SLOTS
        } else {
            KEPT_OF_BUCKET
        }
        .of(ceiling))
    .max(amount);
    status.own_slots = is_slots.then_some(own);
    group.charges.extend([
        Charge::new(
            Companion::Seen.of(own),
            Meter::Mark { length: SHARING },
            Mode::Sample,
            1,
            1,
        ),
        Charge::new(
            Companion::Sharers.of(key),
            Meter::Sliding { length: SHARING },
            Mode::Follow,
            1,
            MAX_AMOUNT,
        ),
        if is_slots {
            Charge::new(own, meter, Mode::Record, amount, ceiling).linked(Formula::Split)
        } else {
            // Weighing each call by the number of sharers drains the bucket at one share of its
            // rate. Refused calls count here, so that a looping caller stands out at once.
            Charge::new(own, meter, Mode::Sample, amount, ceiling - slack)
                .linked(Formula::Times(FAIR_BURST))
        },
    ]);
    slack
}
