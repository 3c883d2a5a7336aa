//! Tries many seeds on all cores, and reports the first scenario that breaks each property.

use std::collections::BTreeMap;
use std::ops::Range;
use std::thread;

use parking_lot::Mutex;

use super::finding::{Finding, Property};
use super::generate::{Generator, LIMIT_NAMES};
use super::replica::Site;
use super::run::{Coverage, Event, Run};
use super::scenario::{Scenario, Venue};
use super::time::{MINUTE, wall_clock};
use super::twin::Twin;
use crate::support::process::Redis;

const DEFAULT_POLICIES: u64 = 1_000;

/// So many seeds share their stores, which keeps both the cost of a start and their size low.
const SEEDS_PER_BATCH: usize = 128;

/// How a scenario ended.
enum Ending {
    DoesNotCompile,
    Held(Coverage),
    Broke { step: usize, finding: Finding },
}

async fn play(site: &Site, scenario: &Scenario) -> Ending {
    if scenario.venue != Venue::RedisOnItsOwnClock {
        return play_from(site, scenario, scenario.start).await;
    }
    // The model takes real time to stand still, which is wrong if a period ends meanwhile. In every
    // time zone, periods end on a quarter of an hour.
    let quarter = |time| time / (15 * MINUTE);
    loop {
        let start = wall_clock();
        let ending = play_from(site, scenario, start).await;
        if quarter(start) == quarter(wall_clock()) {
            return ending;
        }
    }
}

async fn play_from(site: &Site, scenario: &Scenario, start: u64) -> Ending {
    let Some(mut run) = Run::start(site, scenario.policy.clone(), start).await else {
        return Ending::DoesNotCompile;
    };
    let mut twin = Twin::start(site, &scenario.policy, start).await;
    for (index, step) in scenario.steps.iter().enumerate() {
        let outcome = match (run.step(step).await, twin) {
            (Ok(event), Some(twin)) => {
                if matches!(event, Event::Checked(_)) {
                    run.cover("checks with a twin");
                }
                twin.follow(step, &event).await
            }
            (Ok(_), None) => Ok(None),
            (Err(finding), _) => Err(finding),
        };
        twin = match outcome {
            Ok(twin) => twin,
            Err(finding) => {
                return Ending::Broke {
                    step: index,
                    finding,
                };
            }
        };
    }
    Ending::Held(run.coverage)
}

/// A scenario whose last step breaks a property.
struct Failure {
    scenario: Scenario,
    finding: Finding,
}

impl Failure {
    /// Takes the smaller scenario instead, if that breaks the same property.
    async fn try_smaller(&mut self, site: &Site, mut scenario: Scenario) {
        if let Ending::Broke { step, finding } = play(site, &scenario).await
            && finding.property == self.finding.property
        {
            scenario.steps.truncate(step + 1);
            *self = Self { scenario, finding };
        }
    }

    /// Leaves out each limit and each step that the failure does not need.
    async fn shrink(&mut self, site: &Site) {
        for name in LIMIT_NAMES {
            let mut smaller = self.scenario.clone();
            for policy in smaller.policies_mut() {
                policy.remove_limit(name);
            }
            self.try_smaller(site, smaller).await;
        }
        for index in (0..self.scenario.steps.len()).rev() {
            let mut smaller = self.scenario.clone();
            if index < smaller.steps.len() {
                smaller.steps.remove(index);
                self.try_smaller(site, smaller).await;
            }
        }
    }
}

#[derive(Default)]
struct Results {
    coverage: Coverage,
    /// The seeds that broke each property, and the first failure that was found.
    failures: BTreeMap<(Property, Venue), (Vec<u64>, Failure)>,
}

async fn try_seed(seed: u64, site: &Site, results: &Mutex<Results>) {
    let mut generator = Generator::new(seed);
    loop {
        let mut scenario = generator.scenario();
        match play(site, &scenario).await {
            Ending::DoesNotCompile => continue,
            Ending::Held(coverage) => {
                let mut results = results.lock();
                for (what, times) in coverage {
                    *results.coverage.entry(what).or_default() += times;
                }
            }
            Ending::Broke { step, finding } => {
                let kind = (finding.property, scenario.venue);
                if let Some((seeds, _)) = results.lock().failures.get_mut(&kind) {
                    seeds.push(seed);
                    return;
                }
                scenario.steps.truncate(step + 1);
                let mut failure = Failure { scenario, finding };
                failure.shrink(site).await;
                let failures = &mut results.lock().failures;
                let (seeds, _) = failures.entry(kind).or_insert((Vec::new(), failure));
                seeds.push(seed);
            }
        }
        return;
    }
}

async fn try_batch(seeds: Range<u64>, redis: &Redis, results: &Mutex<Results>) {
    let prefix = format!("seed-{}", seeds.start);
    for venue in [Venue::Memory, Venue::Redis, Venue::RedisOnItsOwnClock] {
        let site = Site::open(venue, redis, &prefix).await;
        for seed in seeds.clone().filter(|seed| Venue::of(*seed) == venue) {
            try_seed(seed, &site, results).await;
        }
    }
}

fn search(seeds: Range<u64>) -> Results {
    let redis = Redis::start();
    let results = Mutex::default();
    let batch_starts = Mutex::new(seeds.clone().step_by(SEEDS_PER_BATCH));
    let next_batch = || {
        let start = batch_starts.lock().next()?;
        Some(start..seeds.end.min(start + SEEDS_PER_BATCH as u64))
    };
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().unwrap().get() {
            scope.spawn(|| {
                while let Some(batch) = next_batch() {
                    // Dropping the runtime closes the batch's connections to Redis.
                    let mut builder = tokio::runtime::Builder::new_current_thread();
                    let runtime = builder.enable_all().build().unwrap();
                    runtime.block_on(try_batch(batch, &redis, &results));
                }
            });
        }
    });
    results.into_inner()
}

fn number_from(variable: &str) -> Option<u64> {
    let text = std::env::var(variable).ok()?;
    Some(text.parse().expect(variable))
}

#[test]
fn generated_policies_keep_every_property() {
    let first_seed = number_from("WEIR_TEST_FIRST_SEED").unwrap_or(0);
    let policies = number_from("WEIR_TEST_POLICIES").unwrap_or(DEFAULT_POLICIES);
    let Results { coverage, failures } = search(first_seed..first_seed + policies);

    for ((property, venue), (seeds, failure)) in &failures {
        let first_seeds = &seeds[..seeds.len().min(20)];
        println!(
            "{property:?} on {venue:?} is broken by {} seeds: {first_seeds:?}",
            seeds.len()
        );
        println!("{}{}\n", failure.scenario.text(), failure.finding.detail);
    }
    println!("{policies} policies: {coverage:#?}");
    assert!(
        failures.is_empty(),
        "to try one seed again, set WEIR_TEST_FIRST_SEED to it and WEIR_TEST_POLICIES to 1"
    );
    if policies >= DEFAULT_POLICIES {
        assert_the_search_has_looked(&coverage, policies);
    }
}

/// A generator that has drifted away from the hard cases would find nothing either.
fn assert_the_search_has_looked(coverage: &Coverage, policies: u64) {
    let times = |what| coverage.get(what).copied().unwrap_or(0);
    for what in [
        "checks allowed",
        "checks refused",
        "checks delayed",
        "checks that observed limits would refuse",
        "checks with a twin",
        "finishes",
        "late finishes",
        "renewals",
        "charges",
        "refunds",
        "reloads",
    ] {
        assert!(times(what) >= policies / 100, "too few {what}");
    }
    assert!(times("counts known exactly") > 4 * times("counts known within a range"));
}
