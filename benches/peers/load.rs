//! Sends calls from one thread, as fast as they are answered or at a set pace.

use std::time::{Duration, Instant};

use bytes::Bytes;
use prost::Message;
use prost_types::value::Kind;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::requests;
use crate::setup::Load;
use crate::wire::Connection;

/// A server that is silent for this long has failed the run.
const STALL: Duration = Duration::from_secs(10);
/// Envoy's response codes. A call that failed has no response, which reads as `UNKNOWN`.
const UNKNOWN: i32 = 0;
const OK: i32 = 1;

#[derive(Default)]
pub struct Tally {
    pub passed: u64,
    pub failed: u64,
    /// A call that gets a ticket ends with the answer to its finish.
    pub latencies: Vec<Duration>,
    pub elapsed: Duration,
}

/// Fields of Envoy's response. The others are skipped undecoded, which leaves the cores to the server.
#[derive(Message)]
struct Reply {
    #[prost(int32, tag = "1")]
    code: i32,
    #[prost(bytes = "bytes", tag = "6")]
    metadata: Bytes,
}

pub fn run<'r>(port: u16, requests: &mut impl Iterator<Item = &'r Vec<u8>>, load: Load) -> Tally {
    let connections = (0..load.connections).map(|_| Connection::open(port));
    let mut sender = Sender {
        load,
        connections: connections.collect(),
        started: Instant::now(),
        sent: 0,
        tally: Tally::default(),
    };
    loop {
        let now = Instant::now();
        let is_sending = now - sender.started < load.time && sender.sent < load.calls;
        let next_due = if is_sending {
            sender.send_due(requests, now)
        } else {
            None
        };
        for connection in &mut sender.connections {
            connection.flush();
        }
        if !is_sending && sender.is_idle() {
            return Tally {
                elapsed: sender.started.elapsed(),
                ..sender.tally
            };
        }
        for index in sender.wait_for_replies(next_due) {
            sender.receive(index);
        }
    }
}

struct Sender {
    load: Load,
    /// Each keeps the time at which each of its open calls began.
    connections: Vec<Connection<Instant>>,
    started: Instant,
    sent: u64,
    tally: Tally,
}

impl Sender {
    /// When the call with this number is to be sent, if calls are paced.
    fn due(&self, number: u64) -> Option<Instant> {
        Some(self.started + self.load.gap? * number as u32)
    }

    /// Sends the calls that are due and have room. If the pace is what stops it, it returns the time
    /// at which to go on.
    fn send_due<'r>(
        &mut self,
        requests: &mut impl Iterator<Item = &'r Vec<u8>>,
        now: Instant,
    ) -> Option<Instant> {
        while self.sent < self.load.calls {
            let due = self.due(self.sent).unwrap_or(now);
            if due > now {
                return Some(due);
            }
            let index = self.connection_with_room()?;
            // A paced call that is more than a turn late is timed from when it was due, or a server
            // that holds up the sender would seem quicker for it.
            let is_late = self.due(self.sent + 1).is_some_and(|next| next <= now);
            let began = if is_late { due } else { now };
            self.connections[index].send(requests.next().unwrap(), began);
            self.sent += 1;
        }
        self.due(self.sent)
    }

    /// Connections take calls in turn, and a full one is passed over.
    fn connection_with_room(&self) -> Option<usize> {
        let count = self.connections.len();
        let mut in_turn = (0..count).map(|step| (self.sent as usize + step) % count);
        in_turn.find(|&index| {
            let connection = &self.connections[index];
            connection.in_flight() < self.load.in_flight && connection.has_window()
        })
    }

    fn is_idle(&self) -> bool {
        self.connections
            .iter()
            .all(|connection| connection.in_flight() == 0)
    }

    /// Waits for replies or for the next call to be due, and returns the connections that can be read.
    fn wait_for_replies(&self, next_due: Option<Instant>) -> Vec<usize> {
        let timeout = next_due.map_or(STALL, |due| due.saturating_duration_since(Instant::now()));
        let mut sockets: Vec<_> = self
            .connections
            .iter()
            .map(|connection| PollFd::new(&connection.socket, PollFlags::IN))
            .collect();
        let ready = poll(&mut sockets, Some(&Timespec::try_from(timeout).unwrap())).unwrap();
        assert!(ready > 0 || next_due.is_some(), "no answer for {STALL:?}");
        (0..sockets.len())
            .filter(|&index| !sockets[index].revents().is_empty())
            .collect()
    }

    /// Counts the calls that have ended, and sends a finish for each that got a ticket.
    fn receive(&mut self, index: usize) {
        let connection = &mut self.connections[index];
        let mut tickets = Vec::new();
        connection.receive(|began, message| {
            let reply = Reply::decode(message).unwrap_or_default();
            if self.load.finishes
                && let Some(ticket) = reply.ticket()
            {
                tickets.push((ticket, began));
            } else {
                self.tally.passed += u64::from(reply.code == OK);
                self.tally.failed += u64::from(reply.code == UNKNOWN);
                self.tally.latencies.push(began.elapsed());
            }
        });
        for (ticket, began) in tickets {
            let finish = vec![
                ("weir.ticket", ticket.as_str()),
                ("tokens", "42"),
                ("status", "200"),
            ];
            connection.send(&requests::encoded(&[finish]), began);
        }
    }
}

impl Reply {
    fn ticket(&self) -> Option<String> {
        if self.code != OK {
            return None;
        }
        let mut metadata = prost_types::Struct::decode(&self.metadata[..]).unwrap();
        match metadata.fields.remove("ticket")?.kind? {
            Kind::StringValue(ticket) => Some(ticket),
            _ => None,
        }
    }
}
