//! Makes the key and picks the meter for every count of a limit.
//!
//! A key is a keyed digest of the limit, a *shape* number and the caller's values. Each way of
//! laying out a record has its own shape, so a limit whose meter is changed by a reload gets
//! new keys and starts from zero. Other records of the limit are companions of these; see
//! [`Counter::companion`]. All of this is part of the stored format.

use crc::{CRC_16_ARC, Crc, Table};

use super::caller::Caller;
use super::context::Context;
use crate::policy::{Allowance, AttributeId, Cycle, Kind, Limit, WindowStyle};
use crate::secret::{Digest, Purpose};
use crate::store::{Counter, Key, Meter};
use crate::time::SECOND;

/// Whose use a counter holds.
#[derive(Clone, Copy)]
pub enum Scope {
    /// That of all calls with the same values of the limit's `per`.
    Limit,
    /// That of one of the callers who share a `fair` limit.
    Sharer,
}

/// The shapes that are not a window's length. A length is at least 1,000, so none can be equal.
enum Shape {
    SharersSlots = 0,
    Rate = 1,
    Slots = 2,
    Mark = 3,
    Sliding = 4,
    SharersRate = 5,
}

pub fn counter(
    context: Context,
    caller: &Caller,
    limit: &Limit,
    allowance: Allowance,
    scope: Scope,
) -> Counter {
    let (shape, meter) = shape_and_meter(context, caller, allowance, scope);
    let digest = digest(context, caller, limit, shape, scope);
    let key = Key::new(digest.finish(), shard(caller, limit));
    Counter { key, meter }
}

/// What the key of a limit's counter is a digest of.
pub fn digest_input(
    context: Context,
    caller: &Caller,
    limit: &Limit,
    allowance: Allowance,
) -> Vec<u8> {
    let (shape, _) = shape_and_meter(context, caller, allowance, Scope::Limit);
    digest(context, caller, limit, shape, Scope::Limit).input
}

/// The meter that reads a counter under the `new` allowance, if that still uses the `old` one's key.
pub fn meter_after_change(
    context: Context,
    caller: &Caller,
    old: Allowance,
    new: Allowance,
) -> Option<Meter> {
    let (old_shape, _) = shape_and_meter(context, caller, old, Scope::Limit);
    let (new_shape, meter) = shape_and_meter(context, caller, new, Scope::Limit);
    (new_shape == old_shape).then_some(meter)
}

fn shape_and_meter(
    context: Context,
    caller: &Caller,
    allowance: Allowance,
    scope: Scope,
) -> (u64, Meter) {
    let count = allowance.count;
    match allowance.kind {
        Kind::Rate { period, .. } => match scope {
            Scope::Limit => (Shape::Rate as u64, Meter::Bucket { count, period }),
            Scope::Sharer => (Shape::SharersRate as u64, Meter::Bucket { count, period }),
        },
        Kind::Concurrent { hold } => match scope {
            Scope::Limit => (Shape::Slots as u64, Meter::Slots { hold }),
            Scope::Sharer => (Shape::SharersSlots as u64, Meter::Slots { hold }),
        },
        // A report says how long it holds. This meter only ever reads it.
        Kind::Utilisation | Kind::Deny => (Shape::Mark as u64, Meter::Mark { length: SECOND }),
        // A count for periods of one length means nothing for another, so the length is the shape.
        Kind::Window { length, style } => match style {
            WindowStyle::Sliding => (Shape::Sliding as u64, Meter::Sliding { length }),
            WindowStyle::Fixed => (length, Meter::Fixed { length }),
            WindowStyle::Weighted => (length, Meter::Weighted { length }),
        },
        Kind::Quota {
            cycle: Cycle::Rolling(length),
            ..
        } => (Shape::Sliding as u64, Meter::Sliding { length }),
        Kind::Quota { cycle, .. } => {
            let length = allowance.period().unwrap_or(SECOND);
            let meter = match caller.calendar.bounds(cycle, context.now.unix()) {
                Some(bounds) => Meter::Calendar { bounds },
                // The calendar ends with the year 9999.
                None => Meter::Fixed { length },
            };
            // One more than a fixed window of that length, whose periods start at other times.
            (length + 1, meter)
        }
    }
}

fn digest(context: Context, caller: &Caller, limit: &Limit, shape: u64, scope: Scope) -> Digest {
    let sharer: &[AttributeId] = match scope {
        Scope::Limit => &[],
        Scope::Sharer => &limit.fair,
    };
    let digest = context.secret.digest(Purpose::Counter);
    let mut digest = digest.text(&limit.fingerprint).number(shape);
    for id in limit.per.iter().chain(sharer) {
        digest.add(&caller.attributes.identity(*id).unwrap_or_default());
    }
    digest
}

/// All counts of a tenant share a shard, so that one script call charges them. So do any other
/// counts that are per the same values.
fn shard(caller: &Caller, limit: &Limit) -> usize {
    let shard_by = |ids: &[AttributeId]| {
        let domain = caller.domain.name.as_bytes().into();
        let value = |id: &AttributeId| caller.attributes.identity(*id).unwrap_or_default();
        shard_of(std::iter::once(domain).chain(ids.iter().map(value)))
    };
    if limit.per.contains(&AttributeId::TENANT) {
        let by_tenant = || shard_by(&[AttributeId::TENANT]);
        *caller.tenant_shard.get_or_init(by_tenant)
    } else {
        shard_by(&limit.per)
    }
}

/// The shard for a list of values. It does not depend on the secret, so a key that was made under
/// a provisional secret stays on its shard when it is made again.
pub fn shard_of(parts: impl IntoIterator<Item = impl AsRef<[u8]>>) -> usize {
    static CRC: Crc<u16, Table<16>> = Crc::<u16, Table<16>>::new(&CRC_16_ARC);
    const GOLDEN_RATIO: u32 = 0x9e37_79b1;
    let mut checksum = CRC.digest();
    for part in parts {
        checksum.update(part.as_ref());
    }
    // Names that differ in one digit differ in few of the low bits, so the high ones are mixed in.
    let mixed = u32::from(checksum.finalize()).wrapping_mul(GOLDEN_RATIO);
    (mixed >> 16) as usize
}
