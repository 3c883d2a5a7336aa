//! A tenant within its fair share of a rate is served, whatever the size of its calls and however
//! far another tenant's calls exceed their estimates. The other tenant still gets most of the rest.

use std::collections::VecDeque;

use weir::time::SECOND;

use crate::support::client::Answer;
use crate::support::rig::{Rig, StoreKind};

on_both_stores!(
    a_tenant_that_settles_high_takes_nothing_from_a_modest_one,
    a_large_call_within_its_share_passes,
    two_greedy_tenants_get_equal_amounts_whatever_they_settle_at,
);

const POLICY: &str =
    "limits: [{ name: model, rate: 600000/min, counts: n, reserve: 4000, fair: [tenant] }]";
const UNITS_PER_SECOND: u64 = 10_000;

/// By then the heavy tenant has used up the burst, and the limit passes only its rate.
const WARM_UP_SECONDS: u64 = 40;
const MEASURED_SECONDS: u64 = 240;

/// A tenant that asks for far more than its share. Its checks take the estimate of 4,000.
#[derive(Clone, Copy, Debug)]
struct Heavy {
    checks_per_second: u64,
    real_amount: u64,
    call_seconds: u64,
}

const SETTLES_HIGH: Heavy = Heavy {
    checks_per_second: 4,
    real_amount: 20_000,
    call_seconds: 0,
};

/// A tenant that wants one call at each interval, and after a refusal waits as it is told.
#[derive(Clone, Copy, Debug)]
struct Modest {
    amount: u64,
    interval_seconds: u64,
}

/// The units that each tenant got in the measured time.
#[derive(Debug, Default)]
struct Served {
    heavy: u64,
    modest: u64,
}

async fn simulate(store: StoreKind, heavy: Heavy, modest: Modest) -> Served {
    let rig = Rig::start(store, POLICY).await;
    let heavy_report = format!("n={}", heavy.real_amount);
    let modest_call = format!("tenant=modest n={}", modest.amount);
    let mut served = Served::default();
    let mut in_flight = VecDeque::<(u64, Answer)>::new();
    let mut modest_tries_at = None;

    for second in 0..WARM_UP_SECONDS + MEASURED_SECONDS {
        let weight = u64::from(second >= WARM_UP_SECONDS);
        for _ in 0..heavy.checks_per_second {
            let checked = rig.check("tenant=heavy").await;
            if checked.passed() {
                served.heavy += weight * heavy.real_amount;
                in_flight.push_back((second + heavy.call_seconds, checked));
            }
            while let Some((_, checked)) = in_flight.front().filter(|(end, _)| *end <= second) {
                assert_eq!(rig.finish(checked, &heavy_report).await.status, 200);
                in_flight.pop_front();
            }
        }

        // A call that has not passed by the time that the next is due is lost.
        if second % modest.interval_seconds == 0 {
            modest_tries_at = Some(second);
        }
        if modest_tries_at == Some(second) {
            let checked = rig.check(&modest_call).await;
            modest_tries_at = checked.retry_after().map(|wait| second + wait);
            if checked.passed() {
                served.modest += weight * modest.amount;
                assert_eq!(rig.finish(&checked, "").await.status, 200);
            }
        }
        rig.advance(SECOND);
    }
    served
}

async fn assert_fair(store: StoreKind, heavy: Heavy, modest: Modest) {
    let served = simulate(store, heavy, modest).await;
    let case = format!("{heavy:?} and {modest:?}: {served:?}");
    let wanted = modest.amount * (MEASURED_SECONDS / modest.interval_seconds);
    assert_eq!(served.modest, wanted, "{case}");

    let rest = UNITS_PER_SECOND * MEASURED_SECONDS - wanted;
    assert!(served.heavy >= rest * 2 / 3, "{case}");
    // The limit's burst, and a debt of as much again, are all that can come on top of its rate.
    assert!(served.heavy <= rest + 2 * 600_000, "{case}");
}

async fn a_tenant_that_settles_high_takes_nothing_from_a_modest_one(store: StoreKind) {
    let modest = Modest {
        amount: 2_000,
        interval_seconds: 1,
    };
    let settles_higher = Heavy {
        real_amount: 100_000,
        ..SETTLES_HIGH
    };
    let settles_later = Heavy {
        call_seconds: 3,
        ..SETTLES_HIGH
    };
    for heavy in [SETTLES_HIGH, settles_higher, settles_later] {
        assert_fair(store, heavy, modest).await;
    }
}

async fn a_large_call_within_its_share_passes(store: StoreKind) {
    let settles_as_estimated = Heavy {
        checks_per_second: 8,
        real_amount: 4_000,
        call_seconds: 0,
    };
    for (heavy, amount, interval_seconds) in [
        (SETTLES_HIGH, 128_000, 40),
        (settles_as_estimated, 128_000, 40),
        (SETTLES_HIGH, 190_000, 40),
        (SETTLES_HIGH, 40_000, 10),
    ] {
        let modest = Modest {
            amount,
            interval_seconds,
        };
        assert_fair(store, heavy, modest).await;
    }
}

async fn two_greedy_tenants_get_equal_amounts_whatever_they_settle_at(store: StoreKind) {
    let size = "rate: 10000/s, burst: 100000, counts: n, reserve: 4000, fair: [tenant]";
    let rig = Rig::start(store, &format!("limits: [{{ name: model, {size} }}]")).await;
    let mut random = fastrand::Rng::with_seed(4);
    let tenants = [("big", 20_000), ("small", 4_000)];
    let mut served = [0; 2];
    for _ in 0..1_200 {
        rig.advance(SECOND / 10);
        let index = random.usize(..2);
        let (tenant, amount) = tenants[index];
        let checked = rig.check(&format!("tenant={tenant}")).await;
        if checked.passed() {
            rig.finish(&checked, &format!("n={amount}")).await;
            served[index] += amount;
        }
    }
    // An equal share of the two minutes is 600,000.
    let is_near_its_share = |amount| (500_000..750_000).contains(&amount);
    assert!(served.into_iter().all(is_near_its_share), "{served:?}");
}
