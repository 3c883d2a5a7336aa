//! Stands between the limiter and its store, and notes what the store is asked and what it answers.
//! This is the only file of the property test that knows the store's types.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use weir::store::{
    ActivityStore, ConsumerStore, Counter, Health, Key, Meter, Operation, Outcome, SettingsStore,
    Store, StoreError, Verdict, View,
};
use weir::time::EstimatedTime;

use super::time::Micros;

/// What the store did since the notes were last taken.
#[derive(Debug, Default)]
pub struct Notes {
    pub admitted: usize,
    pub refused: usize,
    pub failure: Option<String>,
    /// Describes a key that was read as two kinds of meter.
    pub clash: Option<String>,
}

/// Meters of one kind give the numbers of a stored record the same meaning.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum MeterKind {
    Bucket,
    Aligned(Micros),
    Calendar,
    Sliding,
    Slots,
    Mark,
}

impl MeterKind {
    fn of(meter: Meter) -> Self {
        match meter {
            Meter::Bucket { .. } => Self::Bucket,
            Meter::Fixed { length } | Meter::Weighted { length } => Self::Aligned(length),
            Meter::Calendar { .. } => Self::Calendar,
            Meter::Sliding { .. } => Self::Sliding,
            Meter::Slots { .. } => Self::Slots,
            Meter::Mark { .. } => Self::Mark,
        }
    }
}

pub struct Spy {
    store: Arc<dyn Store>,
    /// How far the replica's estimate of the store's time is made to run ahead.
    estimate_error: Micros,
    kinds: Mutex<HashMap<Key, MeterKind>>,
    notes: Mutex<Notes>,
}

impl Spy {
    pub fn on(store: Arc<dyn Store>, estimate_error: Micros) -> Self {
        Self {
            store,
            estimate_error,
            kinds: Mutex::default(),
            notes: Mutex::default(),
        }
    }

    pub fn take_notes(&self) -> Notes {
        std::mem::take(&mut self.notes.lock())
    }

    fn note_meter(&self, counter: Counter) {
        let kind = MeterKind::of(counter.meter);
        let first = *self.kinds.lock().entry(counter.key).or_insert(kind);
        if first != kind {
            self.notes.lock().clash = Some(format!("a key of a {first:?} is read as a {kind:?}"));
        }
    }

    fn note_answer(&self, answer: &Result<Outcome, StoreError>) {
        let mut notes = self.notes.lock();
        match answer {
            Ok(Outcome {
                fault: Some(error), ..
            })
            | Err(error) => notes.failure = Some(format!("{error}: {:?}", self.store.health())),
            Ok(outcome) if outcome.verdict == Verdict::Admitted => notes.admitted += 1,
            Ok(_) => notes.refused += 1,
        }
    }
}

impl Store for Spy {
    fn view(&self) -> View {
        let mut view = self.store.view();
        view.now = EstimatedTime::new(view.now.unix() + self.estimate_error);
        view
    }

    fn health(&self) -> Health {
        self.store.health()
    }

    fn may_evict(&self) -> bool {
        self.store.may_evict()
    }

    fn apply(
        &self,
        operation: Arc<Operation>,
        deadline: Option<Instant>,
    ) -> BoxFuture<'_, Result<Outcome, StoreError>> {
        for charge in operation.charges().iter() {
            self.note_meter(charge.counter);
        }
        Box::pin(async move {
            let answer = self.store.apply(operation, deadline).await;
            self.note_answer(&answer);
            answer
        })
    }

    fn correct_later(&self, correction: Operation) {
        self.store.correct_later(correction);
    }

    fn settle_in_fallback(
        &self,
        settlement: &Operation,
        replicas: u64,
    ) -> Result<Outcome, StoreError> {
        self.store.settle_in_fallback(settlement, replicas)
    }

    fn flush(&self) -> BoxFuture<'_, Result<(), StoreError>> {
        self.store.flush()
    }

    fn settings(&self) -> &dyn SettingsStore {
        self.store.settings()
    }

    fn consumers(&self) -> &dyn ConsumerStore {
        self.store.consumers()
    }

    fn activity(&self) -> Option<&dyn ActivityStore> {
        self.store.activity()
    }
}
