//! Sends calls from one thread, as fast as they are answered or at a set pace.

use std::time::{Duration, Instant};

use bytes::Bytes;
use prost::Message;
use prost_types::value::Kind;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::calls;
use crate::wire::Connection;

const STALL: Duration = Duration::from_secs(10);

#[derive(Clone, Copy)]
pub struct Shape {
    pub connections: usize,
    /// The most calls in flight on each.
    pub in_flight: usize,
    pub time: Duration,
    pub calls: u64,
    /// The time between calls, whether or not earlier ones have been answered.
    pub gap: Option<Duration>,
    /// Whether a call that gets a ticket is finished.
    pub finishes: bool,
}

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

pub fn run<'c>(port: u16, calls: &mut impl Iterator<Item = &'c Vec<u8>>, shape: Shape) -> Tally {
    let mut connections: Vec<Connection<Instant>> = (0..shape.connections)
        .map(|_| Connection::open(port))
        .collect();
    let (mut tally, mut sent, started) = (Tally::default(), 0, Instant::now());
    loop {
        let now = Instant::now();
        let is_sending = now - started < shape.time && sent < shape.calls;
        let due = |sent: u64| shape.gap.map(|gap| started + gap * sent as u32);
        let mut waiting_for_room = false;
        while is_sending
            && sent < shape.calls
            && due(sent).is_none_or(|due| due <= now)
            && !waiting_for_room
        {
            let turns =
                (0..shape.connections).map(|step| (sent as usize + step) % shape.connections);
            let has_room =
                |each: &Connection<_>| each.in_flight() < shape.in_flight && each.has_window();
            match turns.into_iter().find(|turn| has_room(&connections[*turn])) {
                Some(turn) => {
                    // A paced call that is more than a turn late is timed from when it was due.
                    let late = due(sent + 1).is_some_and(|next| next <= now);
                    connections[turn].send(
                        calls.next().unwrap(),
                        due(sent).filter(|_| late).unwrap_or(now),
                    );
                    sent += 1;
                }
                None => waiting_for_room = true,
            }
        }
        connections.iter_mut().for_each(Connection::flush);
        if !is_sending
            && connections
                .iter()
                .all(|connection| connection.in_flight() == 0)
        {
            return Tally {
                elapsed: started.elapsed(),
                ..tally
            };
        }

        let next = due(sent).filter(|_| is_sending && !waiting_for_room);
        let patience = next.map_or(STALL, |next| next.saturating_duration_since(Instant::now()));
        let mut sockets: Vec<_> = connections
            .iter()
            .map(|each| PollFd::new(&each.socket, PollFlags::IN))
            .collect();
        let ready = poll(&mut sockets, Some(&Timespec::try_from(patience).unwrap())).unwrap();
        assert!(ready > 0 || next.is_some(), "no answer for {STALL:?}");
        let readable: Vec<bool> = sockets
            .iter()
            .map(|socket| !socket.revents().is_empty())
            .collect();
        for (connection, _) in connections
            .iter_mut()
            .zip(readable)
            .filter(|(_, readable)| *readable)
        {
            let mut finishes = Vec::new();
            connection.receive(|began, message| {
                finishes.extend(
                    tally
                        .take(began, message, shape.finishes)
                        .map(|finish| (finish, began)),
                )
            });
            finishes
                .into_iter()
                .for_each(|(finish, began)| connection.send(&finish, began));
        }
    }
}

impl Tally {
    /// Returns the finish to send, if the call got a ticket.
    fn take(&mut self, began: Instant, message: Bytes, finishes: bool) -> Option<Vec<u8>> {
        let reply = Reply::decode(message).unwrap_or_default();
        if finishes
            && reply.code == 1
            && let Some(ticket) = prost_types::Struct::decode(reply.metadata)
                .unwrap()
                .fields
                .remove("ticket")
            && let Some(Kind::StringValue(ticket)) = ticket.kind
        {
            return Some(calls::encoded(&[vec![
                ("weir.ticket", &ticket),
                ("tokens", "42"),
                ("status", "200"),
            ]]));
        }
        self.passed += u64::from(reply.code == 1);
        self.failed += u64::from(reply.code == 0);
        self.latencies.push(began.elapsed());
        None
    }
}
