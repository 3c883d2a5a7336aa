//! Sends envoyproxy/ratelimit's statistics to StatsD.

use std::io;
use std::time::Duration;

use foldhash::HashMap;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpStream, UdpSocket};
use tokio::time::timeout;

use super::totals::{ServiceCounter, Stats};

const RESPONSE_TIME: &str = "ratelimit_server.ShouldRateLimit.response_time";
/// The longest that sending one period's lines may take.
const TIMEOUT: Duration = Duration::from_secs(2);

pub struct Statsd {
    address: String,
    over_udp: bool,
    /// The tags, spelt as the suffix that follows each name.
    tags: String,
    pub period: Duration,
    /// The totals that StatsD has been told. It takes only what was added since.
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

    /// Counts that could not be sent go with the next flush.
    pub async fn flush(&mut self, stats: &Stats) {
        let totals = stats.totals();
        let lines = self.lines(&totals, &stats.take_samples());
        if lines.is_empty() {
            return;
        }
        match self.send(&lines).await {
            Ok(()) => self.sent = totals,
            Err(error) => tracing::debug!(%error, address = self.address, "StatsD is unreachable"),
        }
    }

    fn lines(&self, totals: &HashMap<String, u64>, samples: &[Duration]) -> Vec<String> {
        let tags = &self.tags;
        let mut lines = Vec::new();
        let mut requests = 0;
        for (name, total) in totals {
            let added = total - self.sent.get(name).unwrap_or(&0);
            if added > 0 {
                lines.push(format!("{name}{tags}:{added}|c\n"));
            }
            if name == ServiceCounter::Requests.name() {
                requests = added;
            }
        }
        let sample_rate = (samples.len() as f64 / requests as f64).min(1.0);
        for took in samples {
            let millis = took.as_secs_f64() * 1e3;
            lines.push(format!(
                "{RESPONSE_TIME}{tags}:{millis:.3}|ms|@{sample_rate}\n"
            ));
        }
        lines
    }

    async fn send(&self, lines: &[String]) -> io::Result<()> {
        if self.over_udp {
            timeout(TIMEOUT, self.send_over_udp(lines)).await?
        } else {
            timeout(TIMEOUT, self.send_over_tcp(lines)).await?
        }
    }

    async fn send_over_tcp(&self, lines: &[String]) -> io::Result<()> {
        let mut socket = TcpStream::connect(&self.address).await?;
        socket.write_all(lines.concat().as_bytes()).await
    }

    async fn send_over_udp(&self, lines: &[String]) -> io::Result<()> {
        // UDP never says that nobody listens, so there is no trying one address after another. The
        // least is an IPv4 address if there is any, which is where StatsD usually listens.
        let addresses = tokio::net::lookup_host(&self.address).await?;
        let address = addresses.min().ok_or(io::ErrorKind::AddrNotAvailable)?;
        let local = if address.is_ipv4() {
            "0.0.0.0:0"
        } else {
            "[::]:0"
        };
        let socket = UdpSocket::bind(local).await?;
        for line in lines {
            socket.send_to(line.as_bytes(), address).await?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_was_added_is_sent_and_samples_say_their_share() {
        let requests = ServiceCounter::Requests.name();
        let tags = vec![("zone".to_owned(), "a.b".to_owned())];
        let mut statsd = Statsd::new("localhost:8125", tags, Duration::from_secs(1));
        statsd.sent = HashMap::from_iter([(requests.to_owned(), 6), ("idle".to_owned(), 1)]);
        let totals = HashMap::from_iter([(requests.to_owned(), 10), ("idle".to_owned(), 1)]);
        let expected = [
            format!("{requests}.__zone=a_b:4|c\n"),
            format!("{RESPONSE_TIME}.__zone=a_b:1.500|ms|@0.25\n"),
        ];
        assert_eq!(
            statsd.lines(&totals, &[Duration::from_micros(1_500)]),
            expected
        );
    }
}
