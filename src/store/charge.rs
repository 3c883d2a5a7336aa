//! What a store is asked to do to one counter.
//!
//! A charge has an amount and a ceiling. It *fits* if the count plus the amount is within the
//! ceiling; an amount of 0 fits while at least 1 is left. Whether each charge of an operation
//! fits is judged before any is counted, also where two have the same key. The charge's
//! [`Action`] says what follows from that, and its [`Formula`] how the amount or the ceiling
//! depends on earlier charges.

use std::ops::Deref;

use super::counter::Counter;
use super::format::MAX_AMOUNT;
use super::key::Key;
use crate::time::StoreTime;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Charge {
    pub counter: Counter,
    pub action: Action,
    pub amount: u64,
    /// A correction leaves this at 0, since it refuses nothing.
    pub ceiling: u64,
    /// If set, what is added stops this far above the ceiling, and the rest is forgiven.
    pub max_debt: Option<u64>,
    pub formula: Formula,
    pub class: ChargeClass,
    /// Finishes, reports or earnings can make room at any moment, so a refusal says nothing of the
    /// next call.
    pub is_volatile: bool,
}

impl Charge {
    pub fn new(counter: Counter, action: Action, amount: u64, ceiling: u64) -> Self {
        Self {
            counter,
            action,
            amount: amount.min(MAX_AMOUNT),
            ceiling: ceiling.min(MAX_AMOUNT),
            max_debt: None,
            formula: Formula::Constant,
            class: ChargeClass::Plain,
            is_volatile: counter.meter.is_slots(),
        }
    }

    /// Looks at a count without changing it.
    pub fn read(counter: Counter) -> Self {
        Self::new(counter, Action::Read, 0, 0)
    }

    pub fn with_formula(self, formula: Formula) -> Self {
        Self { formula, ..self }
    }

    pub fn with_max_debt(self, max_debt: Option<u64>) -> Self {
        let max_debt = max_debt.map(|debt| debt.min(MAX_AMOUNT));
        Self { max_debt, ..self }
    }

    /// The same charge for a list in which the charges that it refers to have other places.
    pub(super) fn renumbered(self, new_id: impl Fn(ChargeId) -> ChargeId) -> Self {
        Self {
            action: self.action.renumbered(&new_id),
            formula: self.formula.renumbered(&new_id),
            ..self
        }
    }
}

/// What a charge does to its counter. "Admitted" is the verdict on the whole operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Action {
    /// Refuses a check unless it fits. Adds if admitted.
    Enforce,
    /// Changes nothing.
    Read,
    /// Adds if admitted, past the ceiling if need be.
    Add,
    /// Adds if admitted and it fits.
    AddIfFits,
    /// Adds if it fits, admitted or not.
    Sample,
    /// Adds if the other charge fits, admitted or not.
    Follow(ChargeId),
    /// Refuses a check unless it fits. Adds if it fits and `trigger` does not, admitted or not.
    Block { trigger: ChargeId },
    /// Returns the amount, newest use first.
    Refund,
    /// Returns the amount that was counted at this time, if that still counts.
    TakeBack { at: StoreTime },
    /// Adds to what was counted at this time. If that no longer counts, it adds now.
    TopUp { at: StoreTime },
    /// Adds as if at this time. If such use would no longer count, it adds nothing.
    Backfill { at: StoreTime },
    /// Moves the amount that was counted at this time to now.
    Renew { at: StoreTime },
    /// Forgets the count, and then adds the amount.
    Replace,
}

/// How a charge that has been applied bears on a count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Effect {
    /// It counts a call's use, so it is given back if the call does not pass after all.
    Use,
    /// It puts use right by adding. Nothing gives it back.
    Increase,
    /// It puts use right by taking away.
    Decrease,
    /// It records something about the call, whether or not the call passes.
    Note,
    None,
}

impl Action {
    /// Whether a check is refused if this charge does not fit.
    pub fn can_refuse(self) -> bool {
        match self {
            Self::Enforce | Self::Block { .. } => true,
            Self::Read
            | Self::Add
            | Self::AddIfFits
            | Self::Sample
            | Self::Follow(_)
            | Self::Refund
            | Self::TakeBack { .. }
            | Self::TopUp { .. }
            | Self::Backfill { .. }
            | Self::Renew { .. }
            | Self::Replace => false,
        }
    }

    pub(super) fn effect(self) -> Effect {
        match self {
            Self::Enforce | Self::Add | Self::AddIfFits => Effect::Use,
            Self::TopUp { .. } | Self::Backfill { .. } => Effect::Increase,
            Self::Refund | Self::TakeBack { .. } => Effect::Decrease,
            Self::Sample
            | Self::Follow(_)
            | Self::Block { .. }
            | Self::Renew { .. }
            | Self::Replace => Effect::Note,
            Self::Read => Effect::None,
        }
    }

    /// The earlier time that the action is about, if it is about one.
    pub(super) fn time(self) -> Option<StoreTime> {
        match self {
            Self::TakeBack { at }
            | Self::TopUp { at }
            | Self::Backfill { at }
            | Self::Renew { at } => Some(at),
            Self::Enforce
            | Self::Read
            | Self::Add
            | Self::AddIfFits
            | Self::Sample
            | Self::Follow(_)
            | Self::Block { .. }
            | Self::Refund
            | Self::Replace => None,
        }
    }

    fn renumbered(self, new_id: impl Fn(ChargeId) -> ChargeId) -> Self {
        match self {
            Self::Follow(other) => Self::Follow(new_id(other)),
            Self::Block { trigger } => Self::Block {
                trigger: new_id(trigger),
            },
            Self::Enforce
            | Self::Read
            | Self::Add
            | Self::AddIfFits
            | Self::Sample
            | Self::Refund
            | Self::TakeBack { .. }
            | Self::TopUp { .. }
            | Self::Backfill { .. }
            | Self::Renew { .. }
            | Self::Replace => self,
        }
    }
}

/// How a charge's amount or ceiling depends on earlier charges of its operation, which must be on
/// the same shard. It sees their counts from before the operation, except in `Overage`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Formula {
    Constant,
    /// The ceiling is `each` for every unit of the other count above `except`, if that is more.
    Earned {
        from: ChargeId,
        each: u64,
        except: u64,
    },
    /// The ceiling is divided by the other count, and at least halved to leave room for a newcomer.
    Split {
        among: ChargeId,
    },
    /// The amount is multiplied by the other count. The ceiling is `room` times that count, if
    /// that is more.
    Weighted {
        by: ChargeId,
        room: u64,
    },
    /// The ceiling is `lower` unless the other charge fits.
    Otherwise {
        unless: ChargeId,
        lower: u64,
    },
    /// The ceiling depends on how much of its share the caller has used.
    Tiered(FairTiers),
    /// The amount is cut to the part of the other charge's change that lies above `mark`.
    Overage {
        of: ChargeId,
        mark: u64,
    },
    /// The ceiling is that of the charge `of`, raised by the count of `by`.
    Raised {
        of: ChargeId,
        by: ChargeId,
    },
    /// The amount is 0 unless the other charge fits.
    OnlyIf(ChargeId),
}

/// Three ceilings for one charge. See `engine/fair.rs` for what they achieve.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FairTiers {
    /// If this charge fits, there is no ceiling.
    pub light: ChargeId,
    /// Otherwise the ceiling is lowered by `kept`, or by the count of `largest` if that is more.
    pub kept: u64,
    pub largest: ChargeId,
    /// Unless this charge fits, the ceiling is lowered by `gap` as well.
    pub within_share: ChargeId,
    pub gap: u64,
}

impl FairTiers {
    /// The middle tier's ceiling, for a charge with this `ceiling` and `amount`. One call always
    /// fits an empty count.
    pub fn ceiling_within_share(&self, ceiling: u64, amount: u64, largest: u64) -> u64 {
        let lowered = ceiling.saturating_sub(self.kept.max(largest));
        lowered.max(amount).max(1)
    }

    /// The lowest tier's.
    pub fn ceiling_past_share(&self, ceiling: u64, amount: u64, largest: u64) -> u64 {
        let within_share = self.ceiling_within_share(ceiling, amount, largest);
        within_share.saturating_sub(self.gap).max(amount).max(1)
    }
}

impl Formula {
    fn renumbered(self, new_id: impl Fn(ChargeId) -> ChargeId) -> Self {
        match self {
            Self::Constant => self,
            Self::Earned { from, each, except } => Self::Earned {
                from: new_id(from),
                each,
                except,
            },
            Self::Split { among } => Self::Split {
                among: new_id(among),
            },
            Self::Weighted { by, room } => Self::Weighted {
                by: new_id(by),
                room,
            },
            Self::Otherwise { unless, lower } => Self::Otherwise {
                unless: new_id(unless),
                lower,
            },
            Self::Tiered(tiers) => Self::Tiered(FairTiers {
                light: new_id(tiers.light),
                largest: new_id(tiers.largest),
                within_share: new_id(tiers.within_share),
                ..tiers
            }),
            Self::Overage { of, mark } => Self::Overage {
                of: new_id(of),
                mark,
            },
            Self::Raised { of, by } => Self::Raised {
                of: new_id(of),
                by: new_id(by),
            },
            Self::OnlyIf(other) => Self::OnlyIf(new_id(other)),
        }
    }
}

/// What a charge protects. A cluster applies them in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum ChargeClass {
    Plain,
    /// The service itself.
    Capacity,
    /// Something paid for. It is the last to be forgotten, and is made up for after an outage.
    Quota,
}

/// A charge's place in its list. Only [`Charges::push`] hands one out, so a charge can refer only
/// to charges before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ChargeId(u16);

impl ChargeId {
    pub(super) fn at(index: usize) -> Self {
        Self(index as u16)
    }

    pub fn index(self) -> usize {
        self.0.into()
    }
}

/// The charges of one operation, in order.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Charges {
    list: Vec<Charge>,
    provisional_keys: Vec<(Key, Vec<u8>)>,
}

impl Charges {
    pub fn with_capacity(capacity: usize) -> Self {
        Self {
            list: Vec::with_capacity(capacity),
            provisional_keys: Vec::new(),
        }
    }

    pub fn push(&mut self, charge: Charge) -> ChargeId {
        let id = ChargeId::at(self.list.len());
        self.list.push(charge);
        id
    }

    /// The charges that were pushed since the list had `length` of them.
    pub fn since_mut(&mut self, length: usize) -> &mut [Charge] {
        self.list.get_mut(length..).unwrap_or_default()
    }

    /// Notes what a key is a digest of. A replica that has never reached Redis makes keys under a
    /// secret of its own, and needs this to make them again once it learns the shared one.
    pub fn note_provisional_key(&mut self, key: Key, digest_input: Vec<u8>) {
        self.provisional_keys.push((key, digest_input));
    }

    pub(super) fn provisional_input(&self, key: Key) -> Option<&[u8]> {
        let (_, input) = self
            .provisional_keys
            .iter()
            .find(|(provisional, _)| *provisional == key)?;
        Some(input)
    }

    /// An empty list for some of these charges.
    pub(super) fn empty_part(&self) -> Self {
        Self {
            list: Vec::new(),
            provisional_keys: self.provisional_keys.clone(),
        }
    }
}

impl Deref for Charges {
    type Target = [Charge];

    fn deref(&self) -> &[Charge] {
        &self.list
    }
}

impl FromIterator<Charge> for Charges {
    fn from_iter<I: IntoIterator<Item = Charge>>(charges: I) -> Self {
        Self {
            list: charges.into_iter().collect(),
            provisional_keys: Vec::new(),
        }
    }
}
