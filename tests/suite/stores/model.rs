//! Both stores are held to a plain model, which keeps every admitted amount and adds them up.

use std::ops::RangeInclusive;
use std::sync::Arc;

use fastrand::Rng;
use weir::store::{Action, Charge, Meter, Operation};
use weir::time::{MILLISECOND, Micros, SECOND, UnixTime};

use super::counter;
use crate::support::rig::{StoreKind, TestStore};

on_both_stores!(the_store_follows_the_model);

const METERS: usize = 6;

/// The least and the most that the meter may show, given when it admitted what. Times are
/// microseconds since the epoch.
fn used(meter: Meter, history: &[(u64, u64)], now: u64) -> RangeInclusive<u64> {
    let since = |start: u64| -> u64 {
        let recent = history.iter().filter(|(at, _)| *at >= start);
        recent.map(|(_, amount)| amount).sum()
    };
    let exactly = |used: u64| used..=used;
    match meter {
        // The level is set by the stretch of history that most outran the drain.
        Meter::Bucket { count, period } => {
            let excess = |at: u64| (since(at) * period).saturating_sub((now - at) * count);
            let highest = history.iter().map(|(at, _)| excess(*at)).max();
            exactly(highest.unwrap_or(0).div_ceil(period))
        }
        Meter::Fixed { length } => exactly(since(now - now % length)),
        Meter::Weighted { length } => {
            let start = now - now % length;
            let last = since(start - length) - since(start);
            exactly(since(start) + (last * (start + length - now)).div_ceil(length))
        }
        Meter::Calendar { bounds } => {
            let bounds = bounds.map(UnixTime::as_micros).into_iter();
            exactly(since(bounds.filter(|bound| *bound <= now).max().unwrap()))
        }
        Meter::Sliding { length } => {
            since(now - length + 1)..=since(now - length - length / 60 + 1)
        }
        Meter::Slots { hold } => exactly(since(now - hold + 1)),
        Meter::Mark { .. } => unreachable!(),
    }
}

fn meters(count: u64, length: Micros, now: u64) -> [Meter; METERS] {
    let bound = |number| UnixTime::from_micros((now / length + number - 1) * length);
    [
        Meter::Bucket {
            count,
            period: length,
        },
        Meter::Fixed { length },
        Meter::Weighted { length },
        Meter::Calendar {
            bounds: [0, 1, 2, 3].map(bound),
        },
        Meter::Sliding { length },
        Meter::Slots { hold: length },
    ]
}

async fn the_store_follows_the_model(kind: StoreKind) {
    let test_store = TestStore::new(kind);
    let store = test_store.backend().open().await;
    let clock = &test_store.clock;
    let mut refusals = 0;
    for seed in 0..20 {
        let mut random = Rng::with_seed(seed);
        let count = random.u64(1..40);
        let length = random.u64(100 * MILLISECOND..20 * SECOND);
        let ceilings = [(); METERS].map(|()| random.u64(5..60));
        let mut histories = [const { Vec::new() }; METERS];
        for step in 0..300 {
            if random.bool() {
                clock.advance(random.u64(..length / 10));
            }
            let now = clock.now().as_micros();
            let meters = meters(count, length, now);
            let chosen: Vec<usize> = (0..METERS).filter(|_| random.bool()).collect();
            if chosen.is_empty() {
                continue;
            }
            let charge = |&index: &usize| {
                let counter = counter(seed as usize * 10 + index, meters[index]);
                Charge::new(counter, Action::Enforce, random.u64(..6), ceilings[index])
            };
            let check = Operation::strict_check(chosen.iter().map(charge).collect());
            let outcome = store.apply(Arc::new(check), None).await.unwrap();

            let admitted = outcome.is_admitted();
            let all_fit = outcome.readings.iter().all(|reading| reading.fits);
            assert_eq!(admitted, all_fit);
            refusals += usize::from(!admitted);
            for (&index, reading) in chosen.iter().zip(&outcome.readings) {
                let amount = reading.amount;
                let before = reading.used - if admitted { amount } else { 0 };
                let meter = meters[index];
                let expected = used(meter, &histories[index], now);
                assert!(
                    expected.contains(&before),
                    "seed {seed}, step {step}: {meter:?} has {before}, not {expected:?}"
                );
                assert_eq!(reading.fits, before + amount.max(1) <= ceilings[index]);
                if admitted {
                    histories[index].push((now, amount));
                }
            }
        }
    }
    let is_enough = (500..5_000).contains(&refusals);
    assert!(is_enough, "{refusals} refusals test too little");
}
