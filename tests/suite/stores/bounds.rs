//! The memory store's size.

use std::sync::Arc;

use weir::secret::Secret;
use weir::store::{Action, Charge, Charges, MemoryStore, Meter, Operation, Store, StoreError};
use weir::time::{Clock, HOUR, MINUTE, UnixTime};

use super::counter;

fn store(max_keys: usize) -> (MemoryStore, Clock) {
    let clock = Clock::manual(UnixTime::EPOCH + HOUR);
    let store = MemoryStore::new(Secret::random().unwrap(), clock.clone(), max_keys);
    (store, clock)
}

/// Whether the amount fits the caller's 10 a minute.
async fn spend(store: &MemoryStore, caller: usize, amount: u64) -> Result<bool, StoreError> {
    let counter = counter(caller, Meter::Sliding { length: MINUTE });
    let charge = Charge::new(counter, Action::Enforce, amount, 10);
    let check = Operation::strict_check(Charges::from_iter([charge]));
    let outcome = store.apply(Arc::new(check), None).await?;
    Ok(outcome.is_admitted())
}

#[tokio::test]
async fn expired_counters_are_swept() {
    let (store, clock) = store(1_000_000);
    for caller in 0..50_000 {
        spend(&store, caller, 1).await.unwrap();
        clock.advance(MINUTE / 1_000);
    }
    let keys = store.keys();
    assert!(keys < 2_500, "{keys} are kept for about 1,000 live ones");
}

#[tokio::test]
async fn a_spray_of_keys_frees_no_spent_caller() {
    let (store, _) = store(1_000);
    assert_eq!(spend(&store, 0, 10).await, Ok(true));
    assert_eq!(spend(&store, 1, 9).await, Ok(true));
    for caller in 2..50_000 {
        assert_eq!(spend(&store, caller, 1).await, Ok(true));
    }
    assert_eq!(store.keys(), 1_000);
    assert_eq!(spend(&store, 0, 1).await, Ok(false));
    assert_eq!(spend(&store, 1, 2).await, Ok(false));
}

#[tokio::test]
async fn a_store_full_of_spent_callers_says_so() {
    let (store, clock) = store(100);
    for caller in 0..100 {
        spend(&store, caller, 10).await.unwrap();
    }
    assert_eq!(spend(&store, 100, 1).await, Err(StoreError::Full));
    clock.advance(2 * MINUTE);
    assert_eq!(spend(&store, 100, 1).await, Ok(true));
}
