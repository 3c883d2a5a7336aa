//! IP addresses: how they are read, which client one stands for, and sets of ranges.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use ipnet::IpNet;

/// Reads an address with or without a port, brackets or a zone. `::ffff:192.0.2.1` is how a socket
/// reports an IPv4 peer, so it becomes that IPv4 address.
pub fn parse_address(value: &[u8]) -> Option<IpAddr> {
    let text = str::from_utf8(value).ok()?.trim();
    let unbracketed = text.strip_prefix('[').unwrap_or(text);
    let host = unbracketed.split([']', '%']).next()?;
    let address = match host.parse::<IpAddr>() {
        Ok(address) => address,
        Err(_) => host.parse::<SocketAddr>().ok()?.ip(),
    };
    Some(address.to_canonical())
}

/// The IPv4 client behind an IPv6 address that a translator or a tunnel made from it.
///
/// | Form | Prefix | The IPv4 address is | Counting by the /64 would |
/// |---|---|---|---|
/// | NAT64 (RFC 6052) | `64:ff9b::/96` | the last 32 bits | join all clients |
/// | Local NAT64 (RFC 8215) | a /96 in `64:ff9b:1::/48` | the last 32 bits | join all clients |
/// | Translated (RFC 2765) | `::ffff:0:0:0/96` | the last 32 bits | join all clients |
/// | Compatible (RFC 4291) | `::/96` | the last 32 bits | join all clients |
/// | Teredo (RFC 4380) | `2001::/32` | the last 32 bits, inverted | join a server's clients |
/// | 6to4 (RFC 3056) | `2002::/16` | the next 32 bits | give one client 65,536 counts |
///
/// ISATAP is left out on purpose. It puts the IPv4 address in the half that any host may choose
/// freely, so believing it would let a client be anyone.
pub(super) fn embedded_ipv4(address: IpAddr) -> Option<Ipv4Addr> {
    let IpAddr::V6(address) = address else {
        return None;
    };
    let last_bits = address.to_bits() as u32;
    let tunnelled_bits = match address.segments() {
        [0x64, 0xff9b, 0, 0, 0, 0, _, _] | [0, 0, 0, 0, 0xffff, 0, _, _] => {
            return Some(Ipv4Addr::from_bits(last_bits));
        }
        // A local prefix may also be a /48, a /56 or a /64, and then the IPv4 address stands
        // elsewhere. All of those leave the last three bytes zero.
        _ if is_local_nat64(address) && last_bits & 0x00ff_ffff != 0 => {
            return Some(Ipv4Addr::from_bits(last_bits));
        }
        [0, 0, 0, 0, 0, 0, _, _] => last_bits,
        [0x2001, 0, ..] => !last_bits,
        [0x2002, high, low, ..] => u32::from(high) << 16 | u32::from(low),
        _ => return None,
    };
    // A tunnel crosses the internet, so a private address in it names nobody here. It must not
    // pass for one of the operator's own hosts, which may be exempt or trusted.
    Some(Ipv4Addr::from_bits(tunnelled_bits)).filter(|client| is_public(*client))
}

fn is_local_nat64(address: Ipv6Addr) -> bool {
    matches!(address.segments(), [0x64, 0xff9b, 1, ..])
}

fn is_public(address: Ipv4Addr) -> bool {
    // These are "this network", carrier-grade NAT, and multicast with all that lies above it.
    let is_special = matches!(
        address.octets(),
        [0, ..] | [100, 64..=127, ..] | [224..=255, ..]
    );
    !(is_special || address.is_private() || address.is_loopback() || address.is_link_local())
}

/// The range of addresses that share a count with this one, given the prefix lengths that stand
/// for one client.
pub(super) fn client_range(address: IpAddr, ipv4_prefix: u8, ipv6_prefix: u8) -> IpNet {
    let client = embedded_ipv4(address).map_or(address, IpAddr::V4);
    let prefix = match client {
        IpAddr::V4(_) => ipv4_prefix,
        // It holds an IPv4 address at an unknown place, so all of it tells clients apart.
        IpAddr::V6(client) if is_local_nat64(client) => 128,
        IpAddr::V6(_) => ipv6_prefix,
    };
    IpNet::new(client, prefix).map_or(IpNet::from(client), |range| range.trunc())
}

/// The addresses by which a range can hold a caller: its own, and the IPv4 address behind it.
pub(super) fn tested_addresses(value: &[u8]) -> impl Iterator<Item = IpAddr> {
    let address = parse_address(value);
    let embedded = address.and_then(embedded_ipv4).map(IpAddr::V4);
    address.into_iter().chain(embedded)
}

/// Reads a range such as `10.8.0.0/16`, or a single address.
pub(super) fn parse_range(text: &str) -> Result<IpNet, String> {
    let Ok(range) = text.trim().parse::<IpNet>() else {
        let single = parse_address(text.as_bytes()).map(IpNet::from);
        return single
            .ok_or_else(|| format!("`{text}` is not an address range such as `10.8.0.0/16`"));
    };
    if let IpNet::V6(range) = range
        && let Some(ipv4) = range.network().to_ipv4_mapped()
        && let Some(prefix) = range.prefix_len().checked_sub(96)
    {
        return Err(format!(
            "`{text}` never matches, since such addresses are read as IPv4; write `{ipv4}/{prefix}`"
        ));
    }
    Ok(range)
}

/// Address ranges, merged and sorted so that even a long block list takes a binary search.
#[derive(Debug, Default)]
pub struct Networks(Vec<IpNet>);

impl Networks {
    pub(super) fn new(ranges: Vec<IpNet>) -> Self {
        let mut merged = IpNet::aggregate(&ranges);
        merged.sort();
        Self(merged)
    }

    pub(super) fn ranges(&self) -> &[IpNet] {
        &self.0
    }

    /// Whether a value is an address in one of the ranges.
    pub fn contain(&self, value: &[u8]) -> bool {
        !self.0.is_empty() && tested_addresses(value).any(|address| self.contain_address(address))
    }

    fn contain_address(&self, address: IpAddr) -> bool {
        let end = self.0.partition_point(|range| range.network() <= address);
        let nearest = self.0[..end].last();
        nearest.is_some_and(|range| range.contains(&address))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn counted_as(text: &str) -> String {
        let address = parse_address(text.as_bytes()).unwrap();
        client_range(address, 32, 64).to_string()
    }

    fn networks(range: &str) -> Networks {
        Networks::new(vec![parse_range(range).unwrap()])
    }

    const ONE_CLIENT: [&str; 11] = [
        "192.0.2.33",
        "::ffff:192.0.2.33",
        "64:ff9b::192.0.2.33",
        "[64:FF9B::c000:221]:443",
        "64:ff9b:1::192.0.2.33",
        "64:ff9b:1:fffe::192.0.2.33",
        "::ffff:0:192.0.2.33",
        "::192.0.2.33",
        "2002:c000:221::1",
        "2002:c000:221:ffff::2",
        "2001:0:4136:e378:8000:63bf:3fff:fdde",
    ];

    #[test]
    fn every_form_of_an_ipv4_client_counts_as_that_client() {
        for form in ONE_CLIENT {
            assert_eq!(counted_as(form), "192.0.2.33/32", "{form}");
            assert!(networks("192.0.2.0/24").contain(form.as_bytes()), "{form}");
            assert!(!networks("192.0.3.0/24").contain(form.as_bytes()), "{form}");
        }
    }

    #[test]
    fn an_ipv6_range_still_holds_such_a_client() {
        assert!(networks("2002::/16").contain(b"2002:c000:221::1"));
        assert!(!networks("2002::/16").contain(b"192.0.2.33"));
    }

    #[test]
    fn a_local_nat64_address_of_unknown_layout_counts_alone() {
        // These are 192.0.2.33 under a /48, a /56 and a /64.
        for form in [
            "64:ff9b:1:c000:2:2100::",
            "64:ff9b:1:c0:0:221::",
            "64:ff9b:1:0:c0:2:2100:0",
        ] {
            assert_eq!(counted_as(form), format!("{form}/128"));
        }
    }

    #[test]
    fn nobody_picks_an_ipv4_address_to_be() {
        assert_eq!(counted_as("2001:db8::5efe:192.0.2.33"), "2001:db8::/64");
        assert_eq!(counted_as("::1"), "::/64");
        for tunnelled in ["2002:a08:1::", "2001:0:4136:e378::f5f7:fffe", "::10.8.0.1"] {
            assert!(!networks("10.8.0.0/16").contain(tunnelled.as_bytes()));
        }
    }
}
