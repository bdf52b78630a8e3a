//! Who may talk to the bridge. Any page in the user's browser can send requests to loopback.

use hyper::StatusCode;
use hyper::header::{AUTHORIZATION, HOST, HeaderMap, HeaderName, ORIGIN};
use subtle::ConstantTimeEq;

pub struct Refusal(pub StatusCode, pub String);

pub struct Gate {
    hosts: [String; 2],
    origins: Vec<String>,
    pub token: String,
}

/// A page's address as a browser names its origin.
pub fn parse_origin(text: &str) -> Result<String, &'static str> {
    let address = text.trim().to_lowercase().parse::<hyper::Uri>().ok();
    let origin = address.and_then(|address| {
        let (scheme, host) = (
            address.scheme_str()?,
            address.host().filter(|host| !host.contains('*'))?,
        );
        let usual = [("http", 80), ("https", 443)]
            .into_iter()
            .find(|(known, _)| *known == scheme)?
            .1;
        let port = address.port_u16().filter(|&port| port != usual);
        Some(format!(
            "{scheme}://{host}{}",
            port.map_or(String::new(), |port| format!(":{port}"))
        ))
    });
    origin.ok_or("write one exact origin, like https://example.org")
}

/// Whether a header is there once, and is one of these.
fn is_one_of(headers: &HeaderMap, name: HeaderName, allowed: &[String]) -> bool {
    matches!(Vec::from_iter(headers.get_all(name))[..], [value] if allowed.iter().any(|entry| entry == value))
}

impl Gate {
    pub fn new(port: u16, allowed: &[String]) -> anyhow::Result<Gate> {
        let hosts = ["127.0.0.1", "localhost"].map(|name| {
            if port == 80 {
                name.into()
            } else {
                format!("{name}:{port}")
            }
        });
        let origins = hosts
            .iter()
            .map(|host| format!("http://{host}"))
            .chain(allowed.iter().cloned())
            .collect();
        Ok(Gate {
            hosts,
            origins,
            token: format!("{:016x}{:016x}", getrandom::u64()?, getrandom::u64()?),
        })
    }

    /// Another Host is a name that was pointed at loopback. A browser leaves Origin out only of a plain GET.
    pub fn check_sender(&self, headers: &HeaderMap) -> Result<(), Refusal> {
        let refuse = |message: &str| Err(Refusal(StatusCode::FORBIDDEN, message.into()));
        match () {
            _ if !is_one_of(headers, HOST, &self.hosts) => {
                refuse("The bridge answers only to its own loopback Host.")
            }
            _ if headers.contains_key(ORIGIN) && !is_one_of(headers, ORIGIN, &self.origins) => {
                refuse("This Origin is not allowed. Start the bridge with --allow-origin.")
            }
            _ => Ok(()),
        }
    }

    pub fn check_token(&self, headers: &HeaderMap) -> Result<(), Refusal> {
        let given = headers
            .get(AUTHORIZATION)
            .and_then(|value| value.as_bytes().strip_prefix(b"Bearer "));
        let message = "The token is missing or wrong. It changes at every start, so use the link that the bridge printed last.";
        match given {
            Some(given) if given.ct_eq(self.token.as_bytes()).into() => Ok(()),
            _ => Err(Refusal(StatusCode::UNAUTHORIZED, message.into())),
        }
    }
}
