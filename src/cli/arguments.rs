//! Parses the values that several subcommands take.

use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};

use serde_json::{Map, Value};

/// Reads `HOST:PORT`, or a bare port, which is then on loopback.
pub fn address(text: &str) -> Result<SocketAddr, &'static str> {
    const EXPECTED: &str = "expected a port, or an address such as 0.0.0.0:8081";
    if let Ok(port) = text.parse() {
        return Ok((Ipv4Addr::LOCALHOST, port).into());
    }
    let mut addresses = text.to_socket_addrs().map_err(|_| EXPECTED)?;
    addresses.next().ok_or(EXPECTED)
}

pub fn attribute(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("expected KEY=VALUE")?;
    Ok((key.to_owned(), value.to_owned()))
}

/// A JSON object has one value for a key, so a second one is refused rather than lost.
pub fn json_object(attributes: Vec<(String, String)>) -> Result<Map<String, Value>, String> {
    let mut object = Map::new();
    for (key, value) in attributes {
        if object.get(&key).is_some_and(|earlier| *earlier != value) {
            return Err(format!("`{key}` has two different values"));
        }
        object.insert(key, value.into());
    }
    Ok(object)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bare_port_stays_on_loopback() {
        assert_eq!(address("8081").unwrap().to_string(), "127.0.0.1:8081");
        assert_eq!(address("[::]:8081").unwrap().to_string(), "[::]:8081");
        assert!(address("65536").is_err());
    }

    #[test]
    fn an_attribute_may_be_repeated_only_with_the_same_value() {
        let object =
            |texts: [&str; 2]| json_object(texts.map(|text| attribute(text).unwrap()).into());
        assert_eq!(object(["q=a=b", "q=a=b"]).unwrap()["q"], "a=b");
        assert_eq!(
            object(["q=a", "q=b"]).unwrap_err(),
            "`q` has two different values"
        );
        assert!(attribute("q").is_err());
    }
}
