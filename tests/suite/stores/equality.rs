//! The script and the Rust meters are held equal on seeded random work: every kind of operation,
//! action and formula, with keys that repeat within an operation and within a batch.

use std::ops::Range;
use std::sync::Arc;

use fastrand::Rng;
use futures_util::future::join_all;
use weir::store::{
    Action, Charge, ChargeId, Charges, Claim, ClaimKind, FairTiers, Formula, MAX_AMOUNT, Meter,
    Operation, TICKETS_PER_LEDGER, Verdict,
};
use weir::time::{DAY, MILLISECOND, Micros, SECOND, StoreTime, UnixTime};

use super::{counter, key};
use crate::support::process::{Redis, free_port};
use crate::support::rig::{StoreKind, TestStore};

/// Two of each kind of meter.
const KEYS: usize = 14;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    /// The script takes a short cut for a batch that has only these.
    PlainCheck,
    Check,
    Settlement,
    Correction,
}

/// The records of one seed, each with a meter whose figures stay the same within a batch.
struct World {
    random: Rng,
    first_key: usize,
    /// Small worlds fill up and refuse; large ones leave the range in which doubles are exact.
    scale: u64,
    span: Micros,
    /// The count and the length of each key's meter.
    figures: Vec<(u64, Micros)>,
    /// The time of each operation so far. Tickets and corrections refer to these.
    times: Vec<StoreTime>,
}

impl World {
    fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let (scale, span) = match seed % 3 {
            0 => (20, 10 * SECOND),
            1 => (5_000, 3 * SECOND),
            _ => (MAX_AMOUNT, 400 * DAY),
        };
        let figures = (0..KEYS)
            .map(|_| (random.u64(1..scale), random.u64(MILLISECOND..span)))
            .collect();
        Self {
            random,
            first_key: seed as usize * 10_000,
            scale,
            span,
            figures,
            times: Vec::new(),
        }
    }

    fn one_in(&mut self, number: u8) -> bool {
        self.random.u8(..number) == 0
    }

    fn meter(&self, index: usize, now: UnixTime) -> Meter {
        let (count, length) = self.figures[index];
        // The periods are of uneven lengths, and not always around the store's time.
        let bound = |number: u64| {
            let period = now.as_micros() / length + number - count % 4;
            UnixTime::from_micros(period * length + number % 2 * length / 30)
        };
        match index % 7 {
            0 => Meter::Bucket {
                count,
                period: length,
            },
            1 => Meter::Fixed { length },
            2 => Meter::Weighted { length },
            3 => Meter::Calendar {
                bounds: [0, 1, 2, 3].map(bound),
            },
            4 => Meter::Sliding { length },
            5 => Meter::Slots {
                hold: self.span * 4,
            },
            _ => Meter::Mark { length },
        }
    }

    /// Only upwards, since a slower drain would revive a record that only one store has dropped.
    fn speed_up_a_bucket(&mut self) {
        let (count, _) = &mut self.figures[7 * self.random.usize(..2)];
        *count = self.random.u64(1..self.scale).max(*count);
    }

    /// The number of a recent operation.
    fn recent(&mut self) -> usize {
        let reach = if self.one_in(10) { 300 } else { 30 };
        self.times.len().saturating_sub(self.random.usize(1..reach))
    }

    fn operation(&mut self, kind: Kind, now: UnixTime) -> Operation {
        self.times.push(StoreTime::read_by_store(now));
        let ticket = self.recent();
        let mut charges = Charges::default();
        let mut ids = Vec::new();
        let mut index = 0;
        for _ in 0..self.random.usize(1..6) {
            if ids.is_empty() || !self.one_in(4) {
                index = self.random.usize(..KEYS);
            }
            let counter = counter(self.first_key + index, self.meter(index, now));
            let action = self.action(kind, ticket, &ids);
            let least = u64::from(kind == Kind::PlainCheck);
            let most = if self.one_in(2) { 3 } else { self.scale / 4 };
            let amount = self.random.u64(least..most);
            let mut charge = Charge::new(counter, action, amount, self.random.u64(..self.scale));
            if kind != Kind::PlainCheck {
                charge.formula = self.formula(&ids);
                charge.max_debt = self.one_in(5).then(|| self.random.u64(..self.scale / 2));
            }
            ids.push(charges.push(charge));
        }
        match kind {
            Kind::PlainCheck | Kind::Check => Operation::strict_check(charges),
            Kind::Correction => Operation::Correction { charges },
            Kind::Settlement => Operation::Settlement {
                charges,
                claim: self.claim(ticket),
            },
        }
    }

    fn action(&mut self, kind: Kind, ticket: usize, earlier: &[ChargeId]) -> Action {
        // Mostly the ticket's own time, but on a cluster each shard has another.
        let number = if self.one_in(4) {
            self.recent()
        } else {
            ticket
        };
        let at = self.times[number];
        let mut actions = match kind {
            Kind::PlainCheck => vec![Action::Enforce, Action::Enforce, Action::Add],
            Kind::Check if self.one_in(100) => vec![Action::Replace],
            Kind::Check if self.one_in(2) => return Action::Enforce,
            Kind::Check => vec![
                Action::Read,
                Action::Add,
                Action::AddIfFits,
                Action::Sample,
                Action::Refund,
            ],
            Kind::Settlement | Kind::Correction => vec![
                Action::TakeBack { at },
                Action::TopUp { at },
                Action::Backfill { at },
                Action::Renew { at },
                Action::Add,
                Action::Refund,
            ],
        };
        if let Some(other) = self.random.choice(earlier).copied()
            && kind != Kind::PlainCheck
        {
            actions.extend([Action::Follow(other), Action::Block { trigger: other }]);
        }
        self.random.choice(actions).unwrap()
    }

    fn formula(&mut self, earlier: &[ChargeId]) -> Formula {
        if earlier.is_empty() {
            return Formula::Constant;
        }
        let [other, second, third] = [(); 3].map(|()| *self.random.choice(earlier).unwrap());
        let figure = self.random.u64(..self.scale);
        match self.random.u8(..14) {
            0 => Formula::Earned {
                from: other,
                each: self.random.u64(..5),
                except: figure / 10,
            },
            1 => Formula::Split { among: other },
            2 => Formula::Weighted {
                by: other,
                room: figure,
            },
            3 => Formula::Otherwise {
                unless: other,
                lower: figure,
            },
            4 => Formula::Tiered(FairTiers {
                light: other,
                kept: figure / 2,
                largest: second,
                within_share: third,
                gap: figure / 5,
            }),
            5 | 6 => Formula::Overage {
                of: other,
                mark: figure / 2,
            },
            7 => Formula::OnlyIf(other),
            8 => Formula::Raised {
                of: other,
                by: second,
            },
            _ => Formula::Constant,
        }
    }

    fn claim(&mut self, ticket: usize) -> Claim {
        let kind = if self.one_in(3) {
            ClaimKind::Renew {
                within: self.span / 4,
            }
        } else {
            ClaimKind::Finish {
                has_excess: self.one_in(2),
            }
        };
        let per_ledger = TICKETS_PER_LEDGER as usize;
        Claim {
            kind,
            ledger: key(self.first_key + 100 + ticket / per_ledger),
            bit: (ticket % per_ledger) as u8,
            lease: key(self.first_key + 200 + ticket),
            issued: self.times[ticket],
            life: self.span / 2,
            late_window: self.span / 2,
        }
    }

    /// Operations that are sent together leave in one batch, in order.
    fn batch(&mut self, now: UnixTime) -> Vec<Arc<Operation>> {
        let is_plain = self.one_in(3);
        let mut operations = Vec::new();
        for _ in 0..self.random.usize(1..8) {
            let kind = match self.random.u8(..8) {
                _ if is_plain => Kind::PlainCheck,
                0 | 1 => Kind::Settlement,
                2 => Kind::Correction,
                _ => Kind::Check,
            };
            operations.push(Arc::new(self.operation(kind, now)));
        }
        operations
    }
}

async fn assert_equal_to_memory(redis: Redis, seeds: Range<u64>) {
    let on_redis = TestStore::on(Some(redis));
    let in_memory = TestStore::new(StoreKind::Memory);
    let redis = on_redis.backend().open().await;
    let memory = in_memory.backend().open().await;
    let start = on_redis.clock.now();
    let mut verdicts = Vec::new();
    for seed in seeds {
        let mut world = World::new(seed);
        let mut latest = start;
        for step in 0..300 {
            let strides = if world.one_in(20) { 2 } else { 300 };
            latest = latest + world.random.u64(..world.span / strides);
            // Now and then time steps back, by less than the stores keep an expired record.
            let mut now = latest;
            if world.one_in(10) {
                now = now - world.random.u64(..SECOND);
            }
            on_redis.clock.set(now);
            in_memory.clock.set(now);
            if world.one_in(30) {
                world.speed_up_a_bucket();
            }

            let operations = world.batch(now);
            let send = |operation: &Arc<Operation>| redis.apply(operation.clone(), None);
            let results = join_all(operations.iter().map(send)).await;
            for (operation, result) in operations.into_iter().zip(results) {
                let expected = memory.apply(operation.clone(), None).await;
                assert_eq!(result, expected, "seed {seed}, step {step}: {operation:?}");
                verdicts.push(result.unwrap().verdict);
            }
        }
    }
    let count = |is_wanted: fn(&&Verdict) -> bool| verdicts.iter().filter(is_wanted).count();
    let counts = [
        count(|verdict| **verdict == Verdict::Admitted),
        count(|verdict| matches!(verdict, Verdict::Refused { .. })),
        count(|verdict| **verdict == Verdict::Repeated),
        count(|verdict| **verdict == Verdict::Expired),
    ];
    assert!(counts.iter().all(|count| *count > 20), "{counts:?}");
}

#[tokio::test]
async fn redis_equals_memory() {
    let seeds = std::env::var("WEIR_TEST_SEEDS").map_or(45, |seeds| seeds.parse().unwrap());
    assert_equal_to_memory(Redis::start(), 0..seeds).await;
}

#[tokio::test]
async fn valkey_equals_memory() {
    let valkey = Redis::start_program("valkey-server", free_port(), &[]);
    assert_equal_to_memory(valkey, 100..112).await;
}
