//! Sends HTTP/1.1 requests from one thread, one at a time on each connection.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Instant;

use rustix::event::{PollFd, PollFlags, poll};

use crate::load::{Shape, Tally};

/// Each response comes in one piece, as loopback delivers a small write.
pub fn run(port: u16, requests: &[String], shape: Shape) -> Tally {
    let (mut requests, mut tally, mut response, started) = (
        requests
            .iter()
            .cycle()
            .skip(fastrand::usize(..requests.len())),
        Tally::default(),
        [0; 4096],
        Instant::now(),
    );
    let mut send = |mut socket: &TcpStream| {
        let sent = Instant::now();
        socket
            .write_all(requests.next().unwrap().as_bytes())
            .unwrap();
        sent
    };
    let sockets: Vec<_> = (0..shape.connections)
        .map(|_| TcpStream::connect(("127.0.0.1", port)).unwrap())
        .collect();
    let mut sent: Vec<_> = sockets.iter().map(&mut send).collect();
    let mut watched: Vec<_> = sockets
        .iter()
        .map(|socket| PollFd::new(socket, PollFlags::IN))
        .collect();
    while started.elapsed() < shape.time {
        poll(&mut watched, None).unwrap();
        for ((mut socket, sent), watched) in sockets.iter().zip(&mut sent).zip(&watched) {
            if !watched.revents().is_empty() {
                let length = socket.read(&mut response).unwrap();
                let passed = response[..length].starts_with(b"HTTP/1.1 200");
                *(if passed {
                    &mut tally.passed
                } else {
                    &mut tally.failed
                }) += 1;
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
