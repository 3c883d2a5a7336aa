//! Finds the client's address behind proxies.
//!
//! Each proxy appends to a list the address that it was called from. So a trusted proxy vouches for
//! the entry to its left, and anything further left is only the client's own claim.

use crate::policy::{Domain, parse_address};

/// The client, for a call that came from `peer` with the `forwarded` list.
pub fn client_behind<'a>(domain: &Domain, peer: &'a [u8], forwarded: &'a [u8]) -> &'a [u8] {
    let mut client = peer;
    for hop in forwarded.rsplit(|byte| *byte == b',') {
        if !domain.trusted_proxies.contain(client) || parse_address(hop).is_none() {
            break;
        }
        client = hop;
    }
    client
}

/// The client, for an address that may be a whole list with the peer last.
pub fn client_in_list<'a>(domain: &Domain, mut list: &'a [u8]) -> &'a [u8] {
    while let Some(comma) = memchr::memrchr(b',', list) {
        let forwarded = &list[..comma];
        let peer = list[comma + 1..].trim_ascii();
        if !peer.is_empty() {
            return client_behind(domain, peer, forwarded).trim_ascii();
        }
        list = forwarded;
    }
    list.trim_ascii()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::Policy;

    #[test]
    fn a_list_is_read_from_the_right_past_trusted_proxies() {
        let text =
            "{ domain: api, trusted_proxies: [10.0.0.0/8], limits: [{ name: a, rate: 1/s }] }";
        let policy = Policy::parse(text).unwrap();
        let domain = policy.domain(b"api").unwrap();
        for (list, client) in [
            ("192.0.2.1", "192.0.2.1"),
            ("203.0.113.9, 192.0.2.1", "192.0.2.1"),
            ("203.0.113.9, 192.0.2.1, 10.0.0.2,10.0.0.1", "192.0.2.1"),
            ("invented, 10.0.0.1", "10.0.0.1"),
            ("192.0.2.1 , ,", "192.0.2.1"),
        ] {
            let found = client_in_list(domain, list.as_bytes());
            assert_eq!(found, client.as_bytes(), "{list}");
        }
    }
}
