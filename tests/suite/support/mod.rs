//! What the tests and the benchmarks share. `process` starts real programs, `fleet` and `envoy`
//! combine them, `rig` runs replicas inside the test's process on a clock that it moves, and
//! `client` calls any of them.

pub mod certificates;
pub mod client;
pub mod envoy;
pub mod fleet;
pub mod process;
pub mod rig;

use std::time::{Duration, Instant};

/// Runs `async fn name(store: StoreKind)` as one test for each store.
macro_rules! on_both_stores {
    ($($name:ident),+ $(,)?) => {$(
        mod $name {
            use crate::support::rig::StoreKind;

            #[tokio::test]
            async fn memory() {
                super::$name(StoreKind::Memory).await;
            }

            #[tokio::test]
            async fn redis() {
                super::$name(StoreKind::Redis).await;
            }
        }
    )+};
}

/// Waits for something that happens in real time, such as a reconnection.
pub async fn within(seconds: u64, what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let started = Instant::now();
    while !holds().await {
        assert!(
            started.elapsed().as_secs() < seconds,
            "not within {seconds} s: {what}"
        );
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

pub fn project_file(path: &str) -> String {
    std::fs::read_to_string(format!("{}/{path}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}
