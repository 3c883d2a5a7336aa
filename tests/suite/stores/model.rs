//! Both stores are held to a plain model, which keeps every admitted amount and adds them up.

use std::ops::RangeInclusive;
use std::sync::Arc;

use fastrand::Rng;
use weir::store::{Charge, Group, Meter, Mode, Verdict};
use weir::time::{MILLISECOND, Micros, SECOND};

use super::key;
use crate::support::rig::{StoreKind, TestStore};

on_both_stores!(the_store_follows_the_model);

/// The least and the most that the meter may show, given what it admitted and when.
fn used(meter: Meter, history: &[(Micros, u64)], now: Micros) -> RangeInclusive<u64> {
    let since = |start: Micros| {
        history
            .iter()
            .filter(|(at, _)| *at >= start)
            .map(|(_, amount)| amount)
            .sum::<u64>()
    };
    let exactly = |used: u64| used..=used;
    match meter {
        // The level is set by the stretch of history that most outran the drain.
        Meter::Bucket { count, period } => {
            let excess = history
                .iter()
                .map(|(at, _)| (since(*at) * period).saturating_sub((now - at) * count));
            exactly(excess.max().unwrap_or(0).div_ceil(period))
        }
        Meter::Fixed { length } => exactly(since(now - now % length)),
        Meter::Weighted { length } => {
            let start = now - now % length;
            let last = since(start - length) - since(start);
            exactly(since(start) + (last * (start + length - now)).div_ceil(length))
        }
        Meter::Calendar { bounds } => exactly(since(
            bounds
                .into_iter()
                .filter(|bound| *bound <= now)
                .max()
                .unwrap(),
        )),
        Meter::Sliding { length } => {
            since(now - length + 1)..=since(now - length - length / 60 + 1)
        }
        Meter::Slots { hold } => exactly(since(now - hold + 1)),
        Meter::Mark { .. } => unreachable!(),
    }
}

async fn the_store_follows_the_model(kind: StoreKind) {
    let test_store = TestStore::new(kind);
    let (store, clock) = (test_store.backend().open().await, &test_store.clock);
    let mut refusals = 0;
    for seed in 0..20 {
        let mut random = Rng::with_seed(seed);
        let (count, length) = (
            random.u64(1..40),
            random.u64(100 * MILLISECOND..20 * SECOND),
        );
        let ceilings = [(); 6].map(|()| random.u64(5..60));
        let mut histories = [const { Vec::new() }; 6];
        for step in 0..300 {
            clock.advance(if random.bool() {
                0
            } else {
                random.u64(..length / 10)
            });
            let now = clock.now();
            let meters = [
                Meter::Bucket {
                    count,
                    period: length,
                },
                Meter::Fixed { length },
                Meter::Weighted { length },
                Meter::Calendar {
                    bounds: [0, 1, 2, 3].map(|n| (now / length + n - 1) * length),
                },
                Meter::Sliding { length },
                Meter::Slots { hold: length },
            ];
            let chosen: Vec<(usize, u64)> = (0..6)
                .map(|index| (index, random.u64(..12)))
                .filter(|(_, amount)| *amount < 6)
                .collect();
            let charge = |&(index, amount): &(usize, u64)| {
                Charge::new(
                    key(seed as usize * 10 + index),
                    meters[index],
                    Mode::Enforce,
                    amount,
                    ceilings[index],
                )
            };
            let group = Group::of(chosen.iter().map(charge).collect());
            if group.charges.is_empty() {
                continue;
            }
            let outcome = store.apply(Arc::new(group), None).await.unwrap();

            let admitted = outcome.verdict == Verdict::Admitted;
            assert_eq!(
                admitted,
                outcome.readings.iter().all(|reading| reading.fits)
            );
            refusals += usize::from(!admitted);
            for (&(index, amount), reading) in chosen.iter().zip(&outcome.readings) {
                let before = reading.used - if admitted { amount } else { 0 };
                let expected = used(meters[index], &histories[index], now);
                assert!(
                    expected.contains(&before),
                    "seed {seed}, step {step}: {:?} has {before}, not {expected:?}",
                    meters[index]
                );
                assert_eq!(reading.fits, before + amount.max(1) <= ceilings[index]);
                histories[index].extend(admitted.then_some((now, amount)));
            }
        }
    }
    assert!(
        (500..5_000).contains(&refusals),
        "{refusals} refusals test too little"
    );
}
