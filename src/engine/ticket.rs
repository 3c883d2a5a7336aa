//! A signed note of what a check took, from which any replica can finish the call.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::{Deserialize, Serialize};

use super::decision::Decision;
use crate::policy::Allowance;
use crate::secret::{Purpose, Secret};
use crate::store::{Claim, Key, Meter, TICKETS_PER_LEDGER};
use crate::time::Micros;

/// Raised whenever the layout changes, that of `Allowance` and `Meter` included.
const VERSION: u64 = 1;

/// Tells one ticket from every other.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Serial {
    /// Random for each process.
    pub issuer: u64,
    /// Of its ledger. Each has its own numbers.
    pub shard: u8,
    pub number: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Ticket {
    pub serial: Serial,
    /// Set if the store had failed and the issuer counted the call in memory, with this weight.
    pub local_weight: Option<u64>,
    pub domain: String,
    issued: Micros,
    life: Micros,
    pub(super) tenant: Option<Vec<u8>>,
    pub(super) plan: Option<String>,
    pub(super) items: Vec<Item>,
}

/// It carries the figures that held at the check, so a finish needs none of the call's attributes.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Item {
    pub limit: String,
    pub allowance: Allowance,
    pub key: Key,
    pub meter: Meter,
    pub amount: u64,
    pub own_slots: Option<Key>,
}

impl Item {
    fn hold(&self) -> Option<Micros> {
        if let Meter::Slots { hold } = self.meter {
            Some(hold)
        } else {
            None
        }
    }
}

impl Ticket {
    /// The ticket for an admitted call, if its finish will have anything to do.
    pub fn issue(
        decision: &Decision<'_>,
        weight: u64,
        serial: impl FnOnce(usize) -> Serial,
    ) -> Option<Self> {
        let open = decision.statuses.iter().filter(|status| status.open);
        // Where only some shards failed, the finish goes to the store, and local estimates stay.
        let local = open.clone().all(|status| status.local);
        let open = open.filter(|status| status.local == local);
        let items: Vec<Item> = open
            .map(|each| Item {
                limit: each.limit.name.clone(),
                allowance: Allowance {
                    count: each.count(),
                    ..each.allowance
                },
                key: each.key,
                meter: each.meter,
                amount: each.amount,
                own_slots: each.own_slots,
            })
            .collect();
        let domain = decision.domain?;
        let life = items
            .iter()
            .map(|item| item.hold().unwrap_or(domain.ticket_life + decision.delay))
            .max()?;
        Some(Self {
            serial: serial(items.last()?.key.shard()),
            local_weight: local.then_some(weight),
            domain: domain.name.clone(),
            issued: decision.now,
            life,
            tenant: decision.tenant.clone(),
            plan: decision.named_plan.map(|plan| plan.name.clone()),
            items,
        })
    }

    pub fn seal(&self, secret: Secret) -> Option<String> {
        let mut bytes = postcard::to_extend(self, Vec::with_capacity(256)).ok()?;
        bytes.extend(signature(secret, &bytes).to_le_bytes());
        Some(URL_SAFE_NO_PAD.encode(bytes))
    }

    /// None unless a replica with this secret sealed the text.
    pub fn open(text: &[u8], secret: Secret) -> Option<Self> {
        let bytes = URL_SAFE_NO_PAD.decode(text.trim_ascii()).ok()?;
        let (body, signed) = bytes.split_last_chunk()?;
        let genuine =
            subtle::ConstantTimeEq::ct_eq(&u128::from_le_bytes(*signed), &signature(secret, body));
        bool::from(genuine).then(|| postcard::from_bytes(body).ok())?
    }

    /// A renewal must come before the first slot lapses, since somebody else may then have it.
    pub(super) fn claim(&self, secret: Secret, renew: bool) -> Claim {
        let Serial {
            issuer,
            shard,
            number,
        } = self.serial;
        let key = |purpose, number| {
            Key::from_digest(
                secret
                    .digest(purpose)
                    .number(issuer)
                    .number(shard.into())
                    .number(number)
                    .finish(),
            )
            .on_shard(shard.into())
        };
        Claim {
            ledger: key(Purpose::Ledger, number / TICKETS_PER_LEDGER),
            bit: (number % TICKETS_PER_LEDGER) as u8,
            lease: key(Purpose::Lease, number),
            issued: self.issued,
            life: self.life,
            renew_within: renew.then(|| {
                self.items
                    .iter()
                    .filter_map(Item::hold)
                    .min()
                    .unwrap_or(self.life)
            }),
        }
    }
}

fn signature(secret: Secret, body: &[u8]) -> u128 {
    secret
        .digest(Purpose::Ticket)
        .number(VERSION)
        .text(body)
        .finish()
}
