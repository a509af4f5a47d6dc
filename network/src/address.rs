//! A server's URL, and where to dial it.

use std::net::{IpAddr, Ipv6Addr};

use dunlin_common::{Error, Result, ServerId};
use libp2p::Multiaddr;
use libp2p::multiaddr::Protocol;

/// The longest name that DNS allows.
const HOST_CHARS_MAX: usize = 253;

/// Accepts `http[s]://HOST:PORT` and nothing else, as URLs from other sites are printed and pasted.
pub fn parse(url: &str) -> Result<Multiaddr> {
    let address = url.strip_prefix("http://").or(url.strip_prefix("https://")).and_then(|rest| rest.rsplit_once(':'));
    let address = address.and_then(|(name, number)| Some(Multiaddr::from_iter([host(name)?, port(number)?])));
    address.ok_or_else(|| {
        Error::invalid(format!("{url:?} cannot be the URL of a server"))
            .remedy("write it as http[s]://HOST:PORT, where HOST is a DNS name, an IPv4 address or [an IPv6 address]")
    })
}

/// The URL of a server that is reached through the relay at `url`.
pub fn via(url: &str, server: ServerId) -> String {
    format!("{url}/via/{server}")
}

/// Undoes `via`, and leaves any other URL as it is.
pub fn split_via(url: &str) -> (&str, Option<ServerId>) {
    let split = url.rsplit_once("/via/").and_then(|(relay, key)| Some((relay, hex::FromHex::from_hex(key).ok()?)));
    split.map_or((url, None), |(relay, key)| (relay, Some(ServerId(key))))
}

/// Whether only its own machine could use a URL.
pub fn is_loopback(url: &str) -> bool {
    parse(split_via(url).0).ok().and_then(|address| host_and_port(&address)).is_some_and(|(host, _)| {
        host.eq_ignore_ascii_case("localhost") || host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())
    })
}

fn host(text: &str) -> Option<Protocol<'_>> {
    if let Some(bracketed) = text.strip_prefix('[') {
        return bracketed.strip_suffix(']')?.parse::<Ipv6Addr>().ok().map(Protocol::Ip6);
    }
    let plain = text.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c));
    (plain && (1..=HOST_CHARS_MAX).contains(&text.len()))
        .then(|| text.parse().map_or(Protocol::Dns(text.into()), Protocol::Ip4))
}

fn port(text: &str) -> Option<Protocol<'static>> {
    text.parse().ok().filter(|port: &u16| *port != 0 && port.to_string() == text).map(Protocol::Tcp)
}

/// The host and port of what `parse` gave.
pub fn host_and_port(address: &Multiaddr) -> Option<(String, u16)> {
    match &address.iter().collect::<Vec<_>>()[..] {
        [Protocol::Dns(name), Protocol::Tcp(port), ..] => Some((name.to_string(), *port)),
        [Protocol::Ip4(ip), Protocol::Tcp(port), ..] => Some((ip.to_string(), *port)),
        [Protocol::Ip6(ip), Protocol::Tcp(port), ..] => Some((ip.to_string(), *port)),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_and_both_kinds_of_address_are_understood() {
        for (written, host) in [("data.example.org", "data.example.org"), ("127.0.0.1", "127.0.0.1"), ("[::1]", "::1")]
        {
            let address = parse(&format!("http://{written}:7000")).unwrap();
            assert_eq!(host_and_port(&address), Some((host.into(), 7000)));
        }
    }

    #[test]
    fn other_shapes_are_refused() {
        let rests = ["a", ":1", "a:0", "a:+1", "a:65536", "a:1/", "::1:1", "[a]:1", "u@a:1", "a b:1", "\x1b:1"];
        for rest in rests {
            assert!(parse(&format!("http://{rest}")).is_err(), "{rest}");
        }
        assert!(parse("ftp://a:1").is_err());
        assert!(parse(&format!("http://{}:1", "a".repeat(254))).is_err());
    }
}
