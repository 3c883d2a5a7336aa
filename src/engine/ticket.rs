//! A signed note of what a check took, from which any replica can finish the call.
//!
//! A ticket holds the figures that applied at the check, so a finish needs none of the call's
//! attributes, and still works after a reload. What makes it count once is its claim; see
//! `store/claim.rs` for those cases. This is where a finish goes:
//!
//! | The check was counted by | The finish reaches | It is applied |
//! |---|---|---|
//! | The store | Any replica | In the store |
//! | The store for some limits, and the fallback for others | Any replica | In the store. The fallback's estimates stay, and only their excess is added |
//! | The fallback | The same replica | In its fallback, which owes the difference to the store |
//! | The fallback | Another replica | Nowhere: it fails, and the estimates stay charged |
//!
//! The text is base64url of the postcard encoding of a [`Body`], then that of an [`Extension`], and
//! a signature. Tickets outlive a release, so fields are never changed or reordered. What a release
//! adds goes after all the rest, where an earlier one does not look.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::{Deserialize, Serialize};
use subtle::ConstantTimeEq;

use super::decision::Decision;
use crate::policy::{Allowance, Unit};
use crate::secret::{Purpose, Secret};
use crate::store::{Claim, ClaimKind, Counter, Key, Meter, TICKETS_PER_LEDGER};
use crate::time::{DAY, HOUR, Micros, StoreTime};

/// It is signed with the ticket, so raising it would void every ticket in flight.
const VERSION: u64 = 1;

/// Tells one ticket from every other.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Serial {
    /// Random for each process.
    pub issuer: u64,
    /// The shard of its ledger. Each shard has its own run of numbers.
    pub shard: u8,
    pub number: u64,
}

#[derive(Debug)]
pub struct Ticket {
    body: Body,
    extension: Extension,
}

#[derive(Debug, Serialize, Deserialize)]
struct Body {
    serial: Serial,
    /// Set if the issuer's fallback counted the call, as one of this many replicas.
    fallback_replicas: Option<u64>,
    domain: String,
    /// The earliest time at which an item was counted.
    issued: StoreTime,
    life: Micros,
    tenant: Option<Vec<u8>>,
    named_plan: Option<String>,
    items: Vec<StoredItem>,
}

#[derive(Debug, Serialize, Deserialize)]
struct StoredItem {
    limit: String,
    allowance: Allowance,
    key: Key,
    meter: Meter,
    amount: u64,
    sharer: Option<Key>,
}

/// The first release's tickets lack this, and get the default.
#[derive(Debug, Default, Serialize, Deserialize)]
struct Extension {
    late_window: Micros,
    /// Whether the body's tenant and plan are all that the caller's allowances depend on.
    names_caller: bool,
    /// One for each item.
    items: Vec<ItemExtension>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
struct ItemExtension {
    /// Shards, and the observed limits' operation, each count at a time of their own.
    counted_after_issue: Micros,
    in_flight: Option<Micros>,
    keeps_estimate: bool,
}

/// What the check took of one limit.
pub(super) struct Item<'t> {
    pub limit: &'t str,
    pub allowance: Allowance,
    pub counter: Counter,
    pub amount: u64,
    pub counted_at: StoreTime,
    /// The caller's own counter of a fair limit.
    pub sharer: Option<Counter>,
    /// The length of the limit's record of calls in flight, if the amount was added to that.
    pub in_flight: Option<Micros>,
    /// The store may never have counted the estimate, so none of it can be returned.
    pub keeps_estimate: bool,
}

impl Ticket {
    /// The ticket for an admitted call, if its finish will have anything to do. `next_serial` is
    /// given a shard that the finish goes to anyway.
    pub fn issue(
        decision: &Decision<'_>,
        replicas: u64,
        next_serial: impl FnOnce(usize) -> Serial,
    ) -> Option<Self> {
        let domain = decision.domain?;
        let statuses = decision.statuses.iter();
        let unfinished = statuses.filter_map(|status| Some((status, status.unfinished?)));
        let is_local = unfinished.clone().all(|(status, _)| status.local);
        // The store cannot free a slot that the fallback holds. It lapses there within a second.
        let included = unfinished
            .filter(|(status, _)| is_local || !(status.local && status.counter.meter.is_slots()));
        let issued = included
            .clone()
            .map(|(status, _)| status.counted_at)
            .min()?;

        let mut items = Vec::new();
        let mut extension = Extension {
            names_caller: !decision.has_unnamed_tenant,
            ..Extension::default()
        };
        let mut life = 0;
        for (status, unfinished) in included {
            let Counter { key, meter } = status.counter;
            life = life.max(meter.hold().unwrap_or(domain.ticket_life + decision.delay));
            items.push(StoredItem {
                limit: status.limit.name.clone(),
                allowance: Allowance {
                    count: status.count(),
                    ..status.allowance
                },
                key,
                meter,
                amount: status.amount,
                sharer: unfinished.sharer,
            });
            if !meter.is_slots() {
                let late_window = late_window_for(status.limit.unit);
                extension.late_window = extension.late_window.max(late_window);
            }
            extension.items.push(ItemExtension {
                counted_after_issue: status.counted_at.unix().since(issued.unix()),
                in_flight: unfinished.in_flight,
                keeps_estimate: status.local && !is_local,
            });
        }
        let body = Body {
            serial: next_serial(items.last()?.key.shard()),
            fallback_replicas: is_local.then_some(replicas),
            domain: domain.name.clone(),
            issued,
            life,
            tenant: decision.tenant.clone(),
            named_plan: decision.named_plan.map(|plan| plan.name.clone()),
            items,
        };
        Some(Self { body, extension })
    }

    pub fn seal(&self, secret: Secret) -> Option<String> {
        let content = (&self.body, &self.extension);
        let mut bytes = postcard::to_extend(&content, Vec::with_capacity(256)).ok()?;
        bytes.extend(signature(secret, &bytes).to_le_bytes());
        Some(URL_SAFE_NO_PAD.encode(bytes))
    }

    /// None unless a replica with this secret sealed the text.
    pub fn open(text: &[u8], secret: Secret) -> Option<Self> {
        let bytes = URL_SAFE_NO_PAD.decode(text.trim_ascii()).ok()?;
        let (content, signed) = bytes.split_last_chunk()?;
        let is_genuine = u128::from_le_bytes(*signed).ct_eq(&signature(secret, content));
        if !bool::from(is_genuine) {
            return None;
        }
        let (body, rest): (Body, _) = postcard::take_from_bytes(content).ok()?;
        let extension = if rest.is_empty() {
            let items = vec![ItemExtension::default(); body.items.len()];
            Extension {
                items,
                ..Extension::default()
            }
        } else {
            postcard::from_bytes(rest).ok()?
        };
        Some(Self { body, extension })
    }

    pub fn issuer(&self) -> u64 {
        self.body.serial.issuer
    }

    /// Set if the issuer's fallback counted the call, as one of this many replicas.
    pub fn fallback_replicas(&self) -> Option<u64> {
        self.body.fallback_replicas
    }

    pub(super) fn domain(&self) -> &str {
        &self.body.domain
    }

    pub(super) fn tenant(&self) -> Option<&[u8]> {
        self.body.tenant.as_deref()
    }

    pub(super) fn named_plan(&self) -> Option<&str> {
        self.body.named_plan.as_deref()
    }

    /// Whether [`Self::tenant`] and [`Self::named_plan`] are all that the allowances depend on.
    pub(super) fn names_caller(&self) -> bool {
        self.extension.names_caller
    }

    pub(super) fn life(&self) -> Micros {
        self.body.life
    }

    pub(super) fn items(&self) -> impl Iterator<Item = Item<'_>> {
        let items = self.body.items.iter().zip(&self.extension.items);
        items.map(|(item, extension)| {
            let meter = item.meter;
            Item {
                limit: &item.limit,
                allowance: item.allowance,
                counter: Counter {
                    key: item.key,
                    meter,
                },
                amount: item.amount,
                counted_at: self.body.issued + extension.counted_after_issue,
                sharer: item.sharer.map(|key| Counter { key, meter }),
                in_flight: extension.in_flight.filter(|_| !extension.keeps_estimate),
                keeps_estimate: extension.keeps_estimate,
            }
        })
    }

    pub(super) fn claim(&self, secret: Secret, kind: ClaimKind) -> Claim {
        let Serial {
            issuer,
            shard,
            number,
        } = self.body.serial;
        let key = |purpose, number| {
            let digest = secret.digest(purpose).number(issuer).number(shard.into());
            Key::new(digest.number(number).finish(), shard.into())
        };
        Claim {
            kind,
            ledger: key(Purpose::Ledger, number / TICKETS_PER_LEDGER),
            bit: (number % TICKETS_PER_LEDGER) as u8,
            lease: key(Purpose::Lease, number),
            issued: self.body.issued,
            life: self.body.life,
            late_window: self.extension.late_window,
        }
    }
}

/// How long after its ticket's life a finish can still charge what exceeds the estimate.
///
/// The store remembers for this long that the ticket was finished. Calls that send a `cost` can be
/// very many and are brief, so they get less than calls that count something such as tokens.
fn late_window_for(unit: Unit) -> Micros {
    match unit {
        Unit::Attribute(_) => DAY,
        Unit::Cost => HOUR,
        Unit::Requests => 0,
    }
}

fn signature(secret: Secret, content: &[u8]) -> u128 {
    let digest = secret.digest(Purpose::Ticket).number(VERSION);
    digest.text(content).finish()
}
