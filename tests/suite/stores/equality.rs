//! The script and the Rust meters are held equal on seeded random work.

use std::sync::Arc;

use fastrand::Rng;
use futures_util::future::join_all;
use weir::store::{Charge, Claim, Formula, Group, MAX_AMOUNT, Meter, Mode, Verdict};
use weir::time::{DAY, MILLISECOND, Micros, SECOND};

use super::key;
use crate::support::process::{Redis, free_port};
use crate::support::rig::{StoreKind, TestStore};

const KEYS: usize = 14;

/// The records of one seed, each with a meter whose figures stay the same within a batch.
struct World {
    random: Rng,
    first_key: usize,
    /// Small worlds fill up and refuse; large ones leave the range in which doubles are exact.
    scale: u64,
    span: Micros,
    shapes: Vec<(u64, Micros)>,
    issued: Vec<Micros>,
}

impl World {
    fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let (scale, span) = [
            (20, 10 * SECOND),
            (5_000, 3 * SECOND),
            (MAX_AMOUNT, 400 * DAY),
        ][seed as usize % 3];
        let shapes = (0..KEYS)
            .map(|_| (random.u64(1..scale), random.u64(MILLISECOND..span)))
            .collect();
        Self {
            random,
            first_key: seed as usize * 1000,
            scale,
            span,
            shapes,
            issued: Vec::new(),
        }
    }

    fn meter(&self, index: usize, now: Micros) -> Meter {
        let (count, length) = self.shapes[index];
        match index % 7 {
            0 => Meter::Bucket {
                count,
                period: length,
            },
            1 => Meter::Fixed { length },
            2 => Meter::Weighted { length },
            // Of uneven lengths, and not always around the store's time.
            3 => Meter::Calendar {
                bounds: [0, 1, 2, 3]
                    .map(|n| (now / length + n - count % 4) * length + n % 2 * length / 30),
            },
            4 => Meter::Sliding { length },
            5 => Meter::Slots {
                hold: self.span * 4,
            },
            _ => Meter::Mark { length },
        }
    }

    /// The script takes a short cut for a batch whose groups are all plain.
    fn group(&mut self, now: Micros, is_plain: bool) -> Group {
        let claim = (!is_plain && self.random.u8(..4) == 0).then(|| self.claim(now));
        let mut indexes: Vec<usize> = (0..KEYS).collect();
        self.random.shuffle(&mut indexes);
        indexes.truncate(self.random.usize(1..5));
        let charges = indexes.into_iter().enumerate().map(|(place, index)| {
            let (meter, random) = (self.meter(index, now), &mut self.random);
            let modes: &[Mode] = match (claim, random.u8(..3)) {
                _ if is_plain => &[Mode::Enforce, Mode::Enforce, Mode::Record],
                (Some(_), _) => &[
                    Mode::TakeBack,
                    Mode::TopUp,
                    Mode::Renew,
                    Mode::Record,
                    Mode::Trip,
                ],
                (None, 0) => &[
                    Mode::Observe,
                    Mode::Record,
                    Mode::Sample,
                    Mode::Follow,
                    Mode::Trip,
                    Mode::Refund,
                ],
                (None, _) if random.u8(..100) == 0 => &[Mode::Replace],
                (None, _) => &[Mode::Enforce],
            };
            let mode = modes[random.usize(..modes.len())];
            let most = if random.bool() { 3 } else { self.scale / 4 };
            let charge = Charge::new(
                key(self.first_key + index),
                meter,
                mode,
                random.u64(u64::from(is_plain)..most),
                random.u64(..self.scale),
            );
            let figure = random.u64(..self.scale);
            match random.u8(..if place == 0 || is_plain { 1 } else { 12 }) {
                1 => charge.linked(Formula::Earned(random.u64(..5))),
                2 => charge.linked(Formula::Split),
                3 => charge.linked(Formula::Times(random.u64(..40))),
                4 => charge.linked(Formula::Otherwise(figure)),
                5 if !matches!(mode, Mode::Enforce | Mode::Trip) => {
                    charge.linked(Formula::Excess(figure))
                }
                _ => charge,
            }
        });
        Group {
            charges: charges.collect(),
            claim,
            ..Group::default()
        }
    }

    fn claim(&mut self, now: Micros) -> Claim {
        self.issued.push(now);
        let number = self.issued.len().saturating_sub(self.random.usize(1..30));
        Claim {
            ledger: key(self.first_key + 100 + number / 96),
            bit: (number % 96) as u8,
            lease: key(self.first_key + 200 + number),
            issued: self.issued[number],
            life: self.span,
            renew_within: (self.random.u8(..3) == 0).then_some(self.span / 2),
        }
    }
}

async fn assert_equal_to_memory(redis: Redis, seeds: std::ops::Range<u64>) {
    let (on_redis, in_memory) = (
        TestStore::on(Some(redis)),
        TestStore::new(StoreKind::Memory),
    );
    let (redis, memory) = (
        on_redis.backend().open().await,
        in_memory.backend().open().await,
    );
    let (start, mut verdicts) = (on_redis.clock.now(), Vec::new());
    for seed in seeds {
        let (mut world, mut latest) = (World::new(seed), start);
        for step in 0..300 {
            let stride = if world.random.u8(..20) == 0 {
                world.span / 2
            } else {
                world.span / 300
            };
            latest += world.random.u64(..stride);
            // Now and then time steps back, by less than the stores keep an expired record.
            let now = latest
                - if world.random.u8(..10) == 0 {
                    world.random.u64(..SECOND)
                } else {
                    0
                };
            on_redis.clock.set(now);
            in_memory.clock.set(now);
            if world.random.u8(..30) == 0 {
                // Only upwards: a slower drain would revive a record that one store has swept.
                let (bucket, faster) = (
                    7 * world.random.usize(..2),
                    world.random.u64(1..world.scale),
                );
                world.shapes[bucket].0 = world.shapes[bucket].0.max(faster);
            }

            // Groups that are sent together leave in one batch, in order.
            let is_plain = world.random.u8(..3) == 0;
            let groups: Vec<_> = (0..world.random.usize(1..8))
                .map(|_| Arc::new(world.group(now, is_plain)))
                .collect();
            let outcomes =
                join_all(groups.iter().map(|group| redis.apply(group.clone(), None))).await;
            for (group, outcome) in groups.into_iter().zip(outcomes) {
                assert_eq!(
                    outcome,
                    memory.apply(group.clone(), None).await,
                    "seed {seed}, step {step}: {group:?}"
                );
                verdicts.push(outcome.unwrap().verdict);
            }
        }
    }
    for verdict in [
        Verdict::Admitted,
        Verdict::Refused,
        Verdict::Repeated,
        Verdict::Expired,
    ] {
        assert!(
            verdicts.iter().filter(|each| **each == verdict).count() > 20,
            "too few were {verdict:?}"
        );
    }
}

#[tokio::test]
async fn redis_equals_memory() {
    let seeds = std::env::var("WEIR_TEST_SEEDS").map_or(45, |seeds| seeds.parse().unwrap());
    assert_equal_to_memory(Redis::start(), 0..seeds).await;
}

#[tokio::test]
async fn valkey_equals_memory() {
    assert_equal_to_memory(
        Redis::start_program("valkey-server", free_port(), &[]),
        100..112,
    )
    .await;
}
