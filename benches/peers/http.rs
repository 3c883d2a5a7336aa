//! Sends HTTP/1.1 requests from one thread, one at a time on each connection.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Instant;

use rustix::event::{PollFd, PollFlags, poll};

use crate::load::Tally;
use crate::setup::Load;

/// Each response comes in one piece, as loopback delivers a small write.
pub fn run(port: u16, requests: &[String], load: Load) -> Tally {
    let first = fastrand::usize(..requests.len());
    let mut requests = requests.iter().cycle().skip(first);
    let mut tally = Tally::default();
    let mut response = [0; 4096];
    let started = Instant::now();
    let mut send = |mut socket: &TcpStream| {
        let sent = Instant::now();
        socket
            .write_all(requests.next().unwrap().as_bytes())
            .unwrap();
        sent
    };
    let sockets: Vec<_> = (0..load.connections)
        .map(|_| TcpStream::connect(("127.0.0.1", port)).unwrap())
        .collect();
    let mut sent: Vec<_> = sockets.iter().map(&mut send).collect();
    let mut watched: Vec<_> = sockets
        .iter()
        .map(|socket| PollFd::new(socket, PollFlags::IN))
        .collect();
    while started.elapsed() < load.time {
        poll(&mut watched, None).unwrap();
        for ((mut socket, sent), watched) in sockets.iter().zip(&mut sent).zip(&watched) {
            if !watched.revents().is_empty() {
                let length = socket.read(&mut response).unwrap();
                if response[..length].starts_with(b"HTTP/1.1 200") {
                    tally.passed += 1;
                } else {
                    tally.failed += 1;
                }
                tally.latencies.push(sent.elapsed());
                *sent = send(socket);
            }
        }
    }
    Tally {
        elapsed: started.elapsed(),
        ..tally
    }
}
