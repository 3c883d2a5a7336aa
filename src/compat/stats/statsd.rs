//! Sends envoyproxy/ratelimit's statistics to StatsD.

use std::io;
use std::time::Duration;

use foldhash::HashMap;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpStream, UdpSocket};

use super::stats::{ServiceCounter, Stats};

const RESPONSE_TIME: &str = "ratelimit_server.ShouldRateLimit.response_time";
const PATIENCE: Duration = Duration::from_secs(2);

pub struct Statsd {
    address: String,
    over_udp: bool,
    /// What follows each name.
    tags: String,
    pub period: Duration,
    sent: HashMap<String, u64>,
}

impl Statsd {
    /// Takes `HOST:PORT` for TCP, or that after `tcp://` or `udp://`.
    pub fn new(target: &str, mut tags: Vec<(String, String)>, period: Duration) -> Self {
        tags.sort();
        Self {
            address: target.rsplit("://").next().unwrap_or(target).to_owned(),
            over_udp: target.starts_with("udp://"),
            tags: tags
                .iter()
                .map(|(name, value)| format!(".__{name}={}", value.replace(['.', ':', '|'], "_")))
                .collect(),
            period,
            sent: HashMap::default(),
        }
    }

    /// What could not be sent goes with the next.
    pub async fn flush(&mut self, stats: &Stats) {
        let (totals, timings, tags) = (stats.totals(), stats.take_samples(), &self.tags);
        let added = |name: &str| totals.get(name).unwrap_or(&0) - self.sent.get(name).unwrap_or(&0);
        let sampled =
            (timings.len() as f64 / added(ServiceCounter::Requests.name()) as f64).min(1.0);
        let counters = totals
            .keys()
            .filter(|name| added(name) > 0)
            .map(|name| format!("{name}{tags}:{}|c\n", added(name)));
        let timers = timings.iter().map(|took| {
            format!(
                "{RESPONSE_TIME}{tags}:{:.3}|ms|@{sampled}\n",
                took.as_secs_f64() * 1e3
            )
        });
        let lines: Vec<String> = counters.chain(timers).collect();
        if lines.is_empty() {
            return;
        }
        match tokio::time::timeout(PATIENCE, self.send(&lines))
            .await
            .unwrap_or_else(|late| Err(late.into()))
        {
            Ok(()) => self.sent = totals,
            Err(error) => tracing::debug!(%error, address = self.address, "StatsD is unreachable"),
        }
    }

    async fn send(&self, lines: &[String]) -> io::Result<()> {
        if !self.over_udp {
            return TcpStream::connect(&self.address)
                .await?
                .write_all(lines.concat().as_bytes())
                .await;
        }
        let mut addresses: Vec<_> = tokio::net::lookup_host(&self.address).await?.collect();
        addresses.sort_unstable();
        let address = addresses.first().ok_or(io::ErrorKind::AddrNotAvailable)?;
        let socket = UdpSocket::bind(if address.is_ipv4() {
            "0.0.0.0:0"
        } else {
            "[::]:0"
        })
        .await?;
        for line in lines {
            socket.send_to(line.as_bytes(), address).await?;
        }
        Ok(())
    }
}
