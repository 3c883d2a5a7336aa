//! The engine and the memory store, on the time of a log. Observed limits count as enforced.

use std::collections::BTreeMap;
use std::io;

use super::entry::Entry;
use super::fields::Fields;
use crate::engine::{self, CallerId, Context, Decision, Request, Serial, Ticket};
use crate::policy::{Domain, Overrides, Policy};
use crate::secret::Secret;
use crate::store::{Counters, StoreError};
use crate::time::{EstimatedTime, UnixTime};

pub struct Simulation<'p> {
    policy: &'p Policy,
    domain: &'p Domain,
    fields: &'p Fields,
    overrides: Overrides,
    secret: Secret,
    counters: Counters,
    /// By the time of their end, and then their ticket's number.
    in_flight: BTreeMap<(UnixTime, u64), CallInFlight>,
    tickets_issued: u64,
}

struct CallInFlight {
    ticket: Ticket,
    status: Vec<u8>,
}

impl<'p> Simulation<'p> {
    pub fn new(policy: &'p Policy, domain: &'p Domain, fields: &'p Fields) -> io::Result<Self> {
        Ok(Self {
            policy,
            domain,
            fields,
            overrides: Overrides::default(),
            secret: Secret::random()?,
            // Forgetting a live count would change decisions.
            counters: Counters::new(usize::MAX),
            in_flight: BTreeMap::new(),
            tickets_issued: 0,
        })
    }

    fn context(&self, now: UnixTime) -> Context<'p, '_> {
        Context {
            policy: self.policy,
            overrides: &self.overrides,
            secret: self.secret,
            secret_is_provisional: false,
            now: EstimatedTime::new(now),
        }
    }

    pub fn decide(
        &mut self,
        entry: &Entry,
    ) -> Result<(Decision<'p>, Option<CallerId>), StoreError> {
        self.finish_calls_until(entry.time)?;
        let request = Request::with(&self.domain.name, self.fields.attributes(entry));
        let (mut pending, caller) =
            engine::prepare_enforcing_all(self.context(entry.time), &request);
        if let Some(operation) = pending.operation.take() {
            let outcome = self.counters.apply(&operation, 1, || entry.time)?;
            pending.complete(&outcome);
        }

        let decision = pending.decision;
        let number = self.tickets_issued;
        let serial = |_shard| Serial {
            issuer: 0,
            shard: 0,
            number,
        };
        if let Some(ticket) = Ticket::issue(&decision, 1, serial) {
            let end = entry.time + decision.delay + entry.duration.unwrap_or(0);
            let status = entry.status().into();
            self.in_flight
                .insert((end, number), CallInFlight { ticket, status });
            self.tickets_issued += 1;
        }
        Ok((decision, caller))
    }

    fn finish_calls_until(&mut self, now: UnixTime) -> Result<(), StoreError> {
        while let Some(first) = self.in_flight.first_entry() {
            let (end, _) = *first.key();
            if end > now {
                break;
            }
            let call = first.remove();
            let report = Request::with("", [("status", &call.status)]);
            let finish = engine::prepare_finish(self.context(end), &call.ticket, &report);
            self.counters.apply(&finish.operation, 1, || end)?;
        }
        Ok(())
    }
}
