//! The memory store's size.

use std::sync::Arc;

use weir::secret::Secret;
use weir::store::{Charge, Group, MemoryStore, Meter, Mode, Store, StoreError, Verdict};
use weir::time::{Clock, HOUR, MINUTE};

use super::key;

fn store(max_keys: usize) -> (MemoryStore, Clock) {
    let clock = Clock::manual(HOUR);
    (
        MemoryStore::new(Secret::random().unwrap(), clock.clone(), max_keys),
        clock,
    )
}

async fn spend(store: &MemoryStore, caller: usize, amount: u64) -> Result<Verdict, StoreError> {
    let charge = Charge::new(
        key(caller),
        Meter::Sliding { length: MINUTE },
        Mode::Enforce,
        amount,
        10,
    );
    store
        .apply(Arc::new(Group::of(vec![charge])), None)
        .await
        .map(|outcome| outcome.verdict)
}

#[tokio::test]
async fn expired_counters_are_swept() {
    let (store, clock) = store(1_000_000);
    for caller in 0..50_000 {
        spend(&store, caller, 1).await.unwrap();
        clock.advance(MINUTE / 1_000);
    }
    assert!(
        store.keys() < 2_500,
        "{} keys are kept for about 1,000 live ones",
        store.keys()
    );
}

#[tokio::test]
async fn a_spray_of_keys_frees_no_spent_caller() {
    let (store, _) = store(1_000);
    assert_eq!(
        (spend(&store, 0, 10).await, spend(&store, 1, 9).await),
        (Ok(Verdict::Admitted), Ok(Verdict::Admitted))
    );
    for caller in 2..50_000 {
        assert_eq!(spend(&store, caller, 1).await, Ok(Verdict::Admitted));
    }
    assert_eq!(store.keys(), 1_000);
    assert_eq!(
        (spend(&store, 0, 1).await, spend(&store, 1, 2).await),
        (Ok(Verdict::Refused), Ok(Verdict::Refused))
    );
}

#[tokio::test]
async fn a_store_full_of_spent_callers_says_so() {
    let (store, clock) = store(100);
    for caller in 0..100 {
        spend(&store, caller, 10).await.unwrap();
    }
    assert_eq!(spend(&store, 100, 1).await, Err(StoreError::Full));
    clock.advance(2 * MINUTE);
    assert_eq!(spend(&store, 100, 1).await, Ok(Verdict::Admitted));
}
