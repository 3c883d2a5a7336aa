//! Gives each step of a scenario to weir and to the model, and compares what they make of it.

use std::collections::BTreeMap;

use super::admission::{Judgement, judge_block, judge_room, note_refusal};
use super::call::Call;
use super::conditions::Attributes;
use super::finding::{Finding, Property, require};
use super::ledger::Ledger;
use super::policy::{Kind, Mode, Policy};
use super::replica::{Checked, Replica, Site};
use super::scenario::{CallId, Step};
use super::spy::Notes;
use super::tally::Meter;
use super::terms::{Caller, Rules, Setting, Terms};
use super::ticket::{Item, Redemption, Ticket};
use super::time::Micros;

/// What became of a step, as far as a twin must know it.
pub enum Event {
    Checked(Checked),
    Redeemed(Option<Redeemed>),
    Reloaded { has_compiled: bool },
    Other,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Redeemed {
    pub answer: Redemption,
    pub was_expired: bool,
}

/// How often each thing happened, to show that a search that finds nothing has looked.
pub type Coverage = BTreeMap<&'static str, u64>;

struct OpenCall {
    call: Call,
    ticket: Ticket,
    sealed_ticket: String,
}

/// A limit that applies to a check, with its count before the check.
struct Gate {
    terms: Terms,
    used: u64,
    room: Judgement,
    block: Judgement,
}

pub struct Run<'a> {
    site: &'a Site,
    replica: Replica,
    pub rules: Rules,
    ledger: Ledger,
    open_calls: BTreeMap<CallId, OpenCall>,
    now: Micros,
    pub coverage: Coverage,
}

impl<'a> Run<'a> {
    /// None if the policy does not compile.
    pub async fn start(site: &'a Site, policy: Policy, now: Micros) -> Option<Self> {
        site.set_time(now);
        Some(Self {
            site,
            replica: Replica::start(site, &policy).await?,
            rules: Rules {
                policy,
                plans: BTreeMap::new(),
                overrides: BTreeMap::new(),
            },
            ledger: Ledger::default(),
            open_calls: BTreeMap::new(),
            now,
            coverage: Coverage::new(),
        })
    }

    pub fn cover(&mut self, what: &'static str) {
        *self.coverage.entry(what).or_default() += 1;
    }

    pub async fn step(&mut self, step: &Step) -> Result<Event, Finding> {
        match *step {
            Step::Check(id, ref call) => return self.check(id, call).await.map(Event::Checked),
            Step::Finish(id, ref report) => {
                return self.finish(id, report).await.map(Event::Redeemed);
            }
            Step::Renew(id) => return self.renew(id).await.map(Event::Redeemed),
            Step::Reload(ref policy) => {
                let has_compiled = self.replica.reload(policy);
                if has_compiled {
                    self.rules.policy = Policy::clone(policy);
                    self.cover("reloads");
                }
                return Ok(Event::Reloaded { has_compiled });
            }
            Step::Charge(ref call) => self.charge(call).await?,
            Step::Refund(ref call) => self.refund(call).await?,
            Step::ReportUtilisation {
                limit,
                ref call,
                percent,
                life,
            } => self.report_utilisation(limit, call, percent, life).await?,
            Step::Advance(span) => {
                self.now += span;
                self.site.set_time(self.now);
            }
            Step::SetPlan { tenant, plan, life } => {
                let expires = life.map(|life| self.now + life);
                self.replica.set_plan(tenant, plan, expires).await;
                match plan {
                    Some(value) => self.rules.plans.insert(tenant, Setting { value, expires }),
                    None => self.rules.plans.remove(tenant),
                };
            }
            Step::SetOverride {
                tenant,
                limit,
                change,
                life,
            } => {
                let expires = life.map(|life| self.now + life);
                let json = change.map(|change| change.text());
                self.replica
                    .set_override(tenant, limit, json, expires)
                    .await;
                let overrides = &mut self.rules.overrides;
                match change {
                    Some(value) => overrides.insert((tenant, limit), Setting { value, expires }),
                    None => overrides.remove(&(tenant, limit)),
                };
            }
        }
        Ok(Event::Other)
    }

    fn caller(&self, call: &Call) -> Caller<'_> {
        Caller::identify(&self.rules, call, self.now)
    }

    /// What the store did since it was last asked about.
    fn store_notes(&self) -> Result<Notes, Finding> {
        let notes = self.replica.spy.take_notes();
        require!(notes.clash.is_none(), Property::OneMeterPerKey, "{notes:?}");
        require!(notes.failure.is_none(), Property::StoreAnswers, "{notes:?}");
        Ok(notes)
    }

    /// Reads each count that the call draws on from weir, and holds it against the ledger.
    async fn audit(
        &mut self,
        call: &Call,
        property: Property,
    ) -> Result<Vec<(Terms, u64)>, Finding> {
        let caller = self.caller(call);
        let all_terms = caller.terms();
        let names: Vec<&str> = all_terms.iter().map(|terms| terms.limit.name).collect();
        let usage = self.replica.usage(call, caller.route(), &names).await;
        self.store_notes()?;

        let mut counts = Vec::new();
        for terms in all_terms {
            if terms.counter.meter == Meter::None {
                counts.push((terms, 0));
                continue;
            }
            // Reading an earned allowance reads its source too, under this caller's meter.
            if let Some(source) = &terms.earned_from {
                self.ledger.account(source);
            }
            let expected = self.ledger.tally(&terms.counter).used(self.now);
            let reported = usage.iter().find(|(limit, _)| limit == terms.limit.name);
            let used = reported.map(|(_, used)| *used);
            require!(
                used.is_some_and(|used| expected.contains(&used)),
                property,
                "{:?} holds {used:?}, and should hold {expected:?}",
                terms.counter
            );
            self.cover(if expected.start() == expected.end() {
                "counts known exactly"
            } else {
                "counts known within a range"
            });
            counts.push((terms, used.unwrap_or_default()));
        }
        Ok(counts)
    }

    async fn check(&mut self, id: CallId, call: &Call) -> Result<Checked, Finding> {
        let mut gates = Vec::new();
        for (terms, used) in self.audit(call, Property::Counted).await? {
            gates.push(Gate {
                room: judge_room(&terms, call, used, &mut self.ledger, self.now),
                block: judge_block(&terms, &mut self.ledger, self.now),
                terms,
                used,
            });
        }

        let checked = self.replica.check(call).await;
        let notes = self.store_notes()?;
        verify_verdicts(&gates, &checked, &notes)?;
        self.verify_admission(call, &gates, &checked)?;
        verify_delay(call, &gates, &checked)?;

        let mut items = Vec::new();
        let mut expected_counts = Vec::new();
        for gate in gates {
            let mut expected = gate.used;
            let terms = gate.terms;
            if is_counted(terms.mode, &checked) && terms.counter.meter != Meter::None {
                expected += terms.amount;
                let account = self.ledger.account(&terms.counter);
                if terms.is_settled {
                    account.in_flight += terms.amount;
                }
                let entry = account.tally.add(terms.amount..=terms.amount, self.now);
                items.push(Item { terms, entry });
            } else if notes.refused > 0 && refusing_mode(&checked) == Some(terms.mode) {
                note_refusal(&terms, gate.room, &mut self.ledger, self.now);
            }
            expected_counts.push(expected);
        }
        let counts = self.audit(call, Property::Counted).await?;
        for ((terms, used), expected) in counts.into_iter().zip(expected_counts) {
            require!(
                used == expected,
                Property::Counted,
                "after {checked:?}, {:?} holds {used} and not {expected}",
                terms.counter
            );
        }

        self.keep_ticket(id, call, items, &checked)?;
        self.cover(match refusing_mode(&checked) {
            Some(Mode::Enforce) => "checks refused",
            Some(Mode::Observe) => "checks that observed limits would refuse",
            None if checked.delay > 0 => "checks delayed",
            None => "checks allowed",
        });
        Ok(checked)
    }

    /// The enforced limits decide the call. The observed ones then see it, if it has passed.
    fn verify_admission(
        &self,
        call: &Call,
        gates: &[Gate],
        checked: &Checked,
    ) -> Result<(), Finding> {
        let policy = &self.rules.policy;
        let mut modes = policy.limits.iter().map(|limit| policy.mode_of(limit));
        let only_observes = policy.mode == Mode::Observe && modes.all(|mode| mode == Mode::Observe);
        let is_revoked = self.caller(call).has_revoked_key();

        for mode in [Mode::Enforce, Mode::Observe] {
            let mut judgement = Judgement::MustPass;
            for gate in gates.iter().filter(|gate| gate.terms.mode == mode) {
                judgement = judgement.max(gate.room).max(gate.block);
            }
            if is_revoked && (mode == Mode::Observe || !only_observes) {
                judgement = Judgement::MustRefuse;
            }
            let is_refused = refusing_mode(checked) == Some(mode);
            let forbidden = if is_refused {
                Judgement::MustPass
            } else {
                Judgement::MustRefuse
            };
            require!(
                judgement != forbidden,
                Property::AdmittedIfItFits,
                "{checked:?}, where the limits in mode {mode:?} say {judgement:?}: {}",
                describe(gates)
            );
            if is_refused {
                break;
            }
        }
        Ok(())
    }

    fn keep_ticket(
        &mut self,
        id: CallId,
        call: &Call,
        items: Vec<Item>,
        checked: &Checked,
    ) -> Result<(), Finding> {
        let settling_time = self.rules.policy.ticket_life() + checked.delay;
        let ticket = Ticket::issue(items, settling_time, self.now);
        require!(
            ticket.is_some() == checked.ticket.is_some(),
            Property::Settled,
            "a call has a ticket exactly if its finish has work to do: {checked:?}"
        );
        if let (Some(ticket), Some(sealed_ticket)) = (ticket, checked.ticket.clone()) {
            let open_call = OpenCall {
                call: call.clone(),
                ticket,
                sealed_ticket,
            };
            self.open_calls.insert(id, open_call);
        }
        Ok(())
    }

    async fn finish(
        &mut self,
        id: CallId,
        report: &Attributes,
    ) -> Result<Option<Redeemed>, Finding> {
        let Some(open) = self.open_calls.get_mut(&id) else {
            return Ok(None);
        };
        let policy = &self.rules.policy;
        let expected = open.ticket.answers_to_a_finish(report, policy, self.now);
        let answer = self.replica.finish(&open.sealed_ticket, report).await;
        let was_expired = open.ticket.is_expired(self.now);
        let caller = Caller::identify(&self.rules, &open.call, self.now);
        open.ticket.note_meters(&caller, &mut self.ledger);
        if answer == Ok(Redemption::Accepted) {
            open.ticket
                .finish(report, &caller, &mut self.ledger, self.now);
            self.cover(if was_expired {
                "late finishes"
            } else {
                "finishes"
            });
        }
        let answer = self.verify_redemption(id, answer, expected).await?;
        Ok(Some(Redeemed {
            answer,
            was_expired,
        }))
    }

    async fn renew(&mut self, id: CallId) -> Result<Option<Redeemed>, Finding> {
        let Some(open) = self.open_calls.get_mut(&id) else {
            return Ok(None);
        };
        let expected = open
            .ticket
            .answers_to_a_renewal(&self.rules.policy, self.now);
        let answer = self.replica.renew(&open.sealed_ticket).await;
        let was_expired = open.ticket.is_expired(self.now);
        let caller = Caller::identify(&self.rules, &open.call, self.now);
        open.ticket.note_meters(&caller, &mut self.ledger);
        if answer == Ok(Redemption::Accepted) {
            open.ticket.renew(&caller, &mut self.ledger, self.now);
            self.cover("renewals");
        }
        let answer = self.verify_redemption(id, answer, expected).await?;
        Ok(Some(Redeemed {
            answer,
            was_expired,
        }))
    }

    async fn verify_redemption(
        &mut self,
        id: CallId,
        answer: Result<Redemption, String>,
        expected: &[Redemption],
    ) -> Result<Redemption, Finding> {
        self.store_notes()?;
        require!(
            answer
                .as_ref()
                .is_ok_and(|answer| expected.contains(answer)),
            Property::Settled,
            "the answer is {answer:?}, and should be one of {expected:?}"
        );
        let call = self.open_calls[&id].call.clone();
        self.audit(&call, Property::Settled).await?;
        Ok(answer.unwrap())
    }

    /// The limits that a charge or a refund changes.
    fn amended_by(&self, call: &Call) -> Vec<Terms> {
        let caller = self.caller(call);
        if caller.has_revoked_key() {
            return Vec::new();
        }
        let mut terms = caller.terms();
        terms.retain(|terms| terms.is_amount_given && terms.size.kind.is_counted());
        terms
    }

    async fn charge(&mut self, call: &Call) -> Result<(), Finding> {
        let answer = self.replica.charge(call).await;
        for terms in self.amended_by(call) {
            require!(answer.is_ok(), Property::Counted, "{answer:?}");
            let account = self.ledger.account(&terms.counter);
            account.may_hold_debt = true;
            let tally = &mut account.tally;
            let added = terms.added_after_the_check(terms.amount, tally.used(self.now));
            tally.add(added, self.now);
            self.cover("charges");
        }
        self.audit(call, Property::Counted).await?;
        Ok(())
    }

    async fn refund(&mut self, call: &Call) -> Result<(), Finding> {
        let answer = self.replica.refund(call).await;
        for terms in self.amended_by(call) {
            require!(answer.is_ok(), Property::Counted, "{answer:?}");
            self.ledger
                .tally(&terms.counter)
                .refund(terms.amount, self.now);
            self.cover("refunds");
        }
        self.audit(call, Property::Counted).await?;
        Ok(())
    }

    async fn report_utilisation(
        &mut self,
        name: &str,
        call: &Call,
        percent: u64,
        life: Micros,
    ) -> Result<(), Finding> {
        let answer = self
            .replica
            .report_utilisation(call, name, percent, life)
            .await;
        self.store_notes()?;
        let limit = self.rules.policy.limit(name);
        let limit = limit.filter(|limit| limit.size.kind == Kind::Utilisation);
        let counter = limit.and_then(|limit| self.caller(call).counter(limit));
        require!(
            answer.is_ok() == counter.is_some(),
            Property::Counted,
            "{answer:?}"
        );
        if let Some(counter) = counter {
            self.ledger.account(&counter).utilisation = (percent, self.now + life);
        }
        Ok(())
    }
}

/// The mode of the limits that refused a call, or would have.
fn refusing_mode(checked: &Checked) -> Option<Mode> {
    if checked.refusal.is_some() {
        Some(Mode::Enforce)
    } else if checked.would_refuse.is_some() {
        Some(Mode::Observe)
    } else {
        None
    }
}

/// Whether the limits in this mode have counted the call.
fn is_counted(mode: Mode, checked: &Checked) -> bool {
    match refusing_mode(checked) {
        None => true,
        Some(Mode::Observe) => mode == Mode::Enforce,
        Some(Mode::Enforce) => false,
    }
}

/// The store is asked once for the enforced limits and once for the observed ones. It must have
/// admitted the call for each mode that counts it, and for no other.
fn verify_verdicts(gates: &[Gate], checked: &Checked, notes: &Notes) -> Result<(), Finding> {
    let mut admissions = 0;
    for mode in [Mode::Enforce, Mode::Observe] {
        let applies = gates.iter().any(|gate| gate.terms.mode == mode);
        admissions += usize::from(applies && is_counted(mode, checked));
    }
    let refusals = usize::from(refusing_mode(checked).is_some());
    require!(
        notes.refused <= refusals && notes.admitted <= admissions,
        Property::AllowedIfAdmitted,
        "{checked:?}, where the store's verdicts are {notes:?}"
    );
    require!(
        notes.admitted == admissions,
        Property::Counted,
        "{checked:?}, where the store's verdicts are {notes:?}: {}",
        describe(gates)
    );
    Ok(())
}

/// A call waits exactly if it is past the burst of an enforced rate.
fn verify_delay(call: &Call, gates: &[Gate], checked: &Checked) -> Result<(), Finding> {
    let mut longest = 0;
    for Gate { terms, used, .. } in gates {
        let is_past_the_burst = used + terms.amount > terms.room();
        if terms.mode == Mode::Enforce && is_past_the_burst && checked.refusal.is_none() {
            longest = longest.max(terms.longest_delay(call));
        }
    }
    require!(
        checked.delay <= longest && (checked.delay > 0) == (longest > 0),
        Property::DelayedOnlyByShaping,
        "{checked:?}, where the limits delay it by up to {longest} µs"
    );
    Ok(())
}

fn describe(gates: &[Gate]) -> String {
    let mut text = String::new();
    for gate in gates {
        let terms = &gate.terms;
        text += &format!(
            "\n  {} is {:?} with {} used and an amount of {}: room {:?}, block {:?}",
            terms.limit.name, terms.size, gate.used, terms.amount, gate.room, gate.block
        );
    }
    text
}
