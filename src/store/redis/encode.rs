//! Meters, charges and claims as `charge.lua` reads them. The script has the same codes.
//!
//! All is little-endian. Amounts and times are doubles, Lua's only kind of number, and a reference
//! to an item of a list is 16 bits that count from 1, as Lua does.

use bytes::BufMut;

use crate::store::charge::{Action, Charge, ChargeId, Formula};
use crate::store::claim::{Claim, ClaimKind};
use crate::store::counter::Meter;
use crate::time::{StoreTime, UnixTime};

pub fn put_index(out: &mut Vec<u8>, index: usize) {
    out.put_u16_le(index as u16 + 1);
}

pub fn put_doubles<const N: usize>(out: &mut Vec<u8>, numbers: [u64; N]) {
    for number in numbers {
        out.put_f64_le(number as f64);
    }
}

pub fn put_meter(out: &mut Vec<u8>, meter: Meter) {
    let (code, figures) = match meter {
        Meter::Bucket { count, period } => (1, [count.max(1), period.max(1), 0, 0]),
        Meter::Fixed { length } => (2, [length, 0, 0, 0]),
        Meter::Weighted { length } => (3, [length, 0, 0, 0]),
        Meter::Calendar { bounds } => (4, bounds.map(UnixTime::as_micros)),
        Meter::Sliding { length } => (5, [length, 0, 0, 0]),
        Meter::Slots { hold } => (6, [hold, 0, 0, 0]),
        Meter::Mark { length } => (7, [length, 0, 0, 0]),
    };
    out.put_u8(code);
    put_doubles(out, figures);
}

/// A charge without its key. The calls of a batch have few different ones, and each is sent once.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Terms {
    pub meter: Meter,
    action: u8,
    /// The charge that the action refers to, or its time less the operation's base time. Times are
    /// sent as such offsets because those are mostly 0, so that finishes share their terms too.
    argument: i64,
    amount: u64,
    ceiling: u64,
    max_debt: Option<u64>,
    formula: Formula,
}

impl Terms {
    pub fn of(charge: &Charge, base_time: UnixTime) -> Self {
        let reference = |other: ChargeId| other.index() as i64 + 1;
        let offset = |at: StoreTime| {
            let difference = at.unix().as_micros().wrapping_sub(base_time.as_micros());
            difference as i64
        };
        let (action, argument) = match charge.action {
            Action::Enforce => (1, 0),
            Action::Add => (2, 0),
            Action::AddIfFits => (3, 0),
            Action::Sample => (4, 0),
            Action::Follow(other) => (5, reference(other)),
            Action::Block { trigger } => (6, reference(trigger)),
            Action::Read => (7, 0),
            Action::Refund => (8, 0),
            Action::TakeBack { at } => (9, offset(at)),
            Action::TopUp { at } => (10, offset(at)),
            Action::Backfill { at } => (11, offset(at)),
            Action::Renew { at } => (12, offset(at)),
            Action::Replace => (13, 0),
        };
        Self {
            meter: charge.counter.meter,
            action,
            argument,
            amount: charge.amount,
            ceiling: charge.ceiling,
            max_debt: charge.max_debt,
            formula: charge.formula,
        }
    }

    pub fn put(&self, out: &mut Vec<u8>, meter_index: usize) {
        put_index(out, meter_index);
        out.put_u8(self.action);
        out.put_f64_le(self.argument as f64);
        put_doubles(out, [self.amount, self.ceiling]);
        out.put_f64_le(self.max_debt.map_or(-1.0, |debt| debt as f64));
        put_formula(out, self.formula);
    }
}

/// A code, and unless that is 0, three references and two figures.
fn put_formula(out: &mut Vec<u8>, formula: Formula) {
    let (code, references, figures) = match formula {
        Formula::Constant => return out.put_u8(0),
        Formula::Earned { from, each, except } => (1, [from; 3], [each, except]),
        Formula::Split { among } => (2, [among; 3], [0, 0]),
        Formula::Weighted { by, room } => (3, [by; 3], [room, 0]),
        Formula::Otherwise { unless, lower } => (4, [unless; 3], [lower, 0]),
        Formula::Tiered(tiers) => (
            5,
            [tiers.light, tiers.largest, tiers.within_share],
            [tiers.kept, tiers.gap],
        ),
        Formula::Overage { of, mark } => (6, [of; 3], [mark, 0]),
        Formula::OnlyIf(other) => (7, [other; 3], [0, 0]),
        Formula::Raised { of, by } => (8, [of, by, by], [0, 0]),
    };
    out.put_u8(code);
    for reference in references {
        put_index(out, reference.index());
    }
    put_doubles(out, figures);
}

pub fn put_claim(out: &mut Vec<u8>, claim: &Claim, ledger_index: usize, lease_index: usize) {
    put_index(out, ledger_index);
    put_index(out, lease_index);
    out.put_u8(claim.bit);
    out.put_u8(matches!(claim.kind, ClaimKind::Renew { .. }).into());
    let issued = claim.issued.unix().as_micros();
    put_doubles(out, [issued, claim.life, claim.max_age(), claim.keep_for()]);
}

/// A correction is sent as a claim without a ledger, which only carries its base time.
pub fn put_correction(out: &mut Vec<u8>, base_time: UnixTime) {
    out.put_bytes(0, 6);
    put_doubles(out, [base_time.as_micros(), 0, 0, 0]);
}
