//! The engine and the memory store, on the time of a log. Observed limits count as enforced.

use std::collections::BTreeMap;
use std::io;

use super::entry::Entry;
use super::fields::Fields;
use crate::engine::{self, Context, Decision, PendingDecision, Request, Serial, Ticket, Who};
use crate::policy::{Domain, Overrides, Policy};
use crate::secret::Secret;
use crate::store::Counters;
use crate::time::Micros;

pub struct Simulation<'p> {
    policy: &'p Policy,
    domain: &'p Domain,
    fields: &'p Fields,
    overrides: Overrides,
    secret: Secret,
    counters: Counters,
    /// By the time of their end and their number, each with its status.
    in_flight: BTreeMap<(Micros, u64), (Ticket, Vec<u8>)>,
    tickets: u64,
}

impl<'p> Simulation<'p> {
    pub fn new(policy: &'p Policy, domain: &'p Domain, fields: &'p Fields) -> io::Result<Self> {
        // Forgetting a live count would change decisions.
        let counters = Counters::new(usize::MAX);
        Ok(Self {
            policy,
            domain,
            fields,
            overrides: Overrides::default(),
            secret: Secret::random()?,
            counters,
            in_flight: BTreeMap::new(),
            tickets: 0,
        })
    }

    fn context(&self, now: Micros) -> Context<'p, '_> {
        Context {
            policy: self.policy,
            overrides: &self.overrides,
            secret: self.secret,
            secret_is_provisional: false,
            now,
        }
    }

    pub fn decide(
        &mut self,
        entry: &Entry,
    ) -> Result<(Decision<'p>, Option<Who>), crate::store::StoreError> {
        while let Some(first) = self
            .in_flight
            .first_entry()
            .filter(|first| first.key().0 <= entry.time)
        {
            let ((end, _), (ticket, status)) = first.remove_entry();
            if let Ok(finish) = engine::settlement(
                self.context(end),
                &ticket,
                &Request::with("", [("status", &status)]),
            ) {
                self.counters.apply(&finish.group, 1, || end)?;
            }
        }

        let request = Request::with(&self.domain.name, self.fields.attributes(entry));
        let (
            PendingDecision {
                mut decision,
                group,
                ..
            },
            who,
        ) = engine::prepare_enforcing_all(self.context(entry.time), &request);
        if !group.charges.is_empty() {
            engine::decide(
                &mut decision,
                &group,
                &self.counters.apply(&group, 1, || entry.time)?,
            );
        }
        let serial = |_| Serial {
            issuer: 0,
            shard: 0,
            number: self.tickets,
        };
        if let Some(ticket) = decision
            .is_allowed()
            .then(|| Ticket::issue(&decision, 1, serial))
            .flatten()
        {
            let end = entry.time + decision.delay + entry.duration.unwrap_or(0);
            self.in_flight
                .insert((end, self.tickets), (ticket, entry.status().into()));
            self.tickets += 1;
        }
        Ok((decision, who))
    }
}
