//! An origin's addresses. Names are looked up again as they age, and a failed lookup keeps the last answer.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;

use crate::clock::Time;
use crate::net::descriptors::is_our_shortage;

const MAX_AGE: Duration = Duration::from_secs(10);
/// After a failed connection the name is looked up again, but not more often than this.
const MIN_AGE: Duration = Duration::from_secs(1);

type Lookup = Box<dyn Fn() -> BoxFuture<'static, io::Result<Vec<SocketAddr>>> + Send + Sync>;

pub struct Resolver {
    /// Absent when the origin is an address.
    lookup: Option<Lookup>,
    known: Mutex<Known>,
    /// One lookup at a time, since each occupies a thread.
    turn: tokio::sync::Mutex<()>,
}

#[derive(Clone, Default)]
struct Known {
    addresses: Arc<[SocketAddr]>,
    asked: Time,
    doubted: bool,
}

impl Resolver {
    pub fn new(host: &str, port: u16) -> Self {
        if let Ok(address) = host.parse::<IpAddr>() {
            let known = Known { addresses: [(address, port).into()].into(), ..Known::default() };
            return Self { lookup: None, known: known.into(), turn: Default::default() };
        }
        let host = host.to_owned();
        Self::with_lookup(Box::new(move || {
            let name = (host.clone(), port);
            Box::pin(async move {
                let found = tokio::net::lookup_host((name.0.as_str(), name.1)).await.map(Iterator::collect);
                found.map_err(|error| {
                    if is_our_shortage(&error) {
                        return error;
                    }
                    let advice = "check its spelling in `origins` or `php_fpm`, and this machine's DNS";
                    io::Error::new(
                        error.kind(),
                        format!("no address is known for {} ({error}); {advice}", name.0),
                    )
                })
            })
        }))
    }

    fn with_lookup(lookup: Lookup) -> Self {
        Self { lookup: Some(lookup), known: Mutex::default(), turn: Default::default() }
    }

    pub fn is_due(&self, now: Time) -> bool {
        self.lookup.is_some() && {
            let known = self.known.lock();
            known.addresses.is_empty()
                || now.since(known.asked) >= if known.doubted { MIN_AGE } else { MAX_AGE }
        }
    }

    /// Looks the name up if that is due. It fails only if there has never been an answer.
    pub async fn refresh(&self, now: Time, timeout: Duration) -> io::Result<()> {
        let lookup = match &self.lookup {
            Some(lookup) if self.is_due(now) => lookup,
            _ => return Ok(()),
        };
        let ask = async {
            let _turn = self.turn.lock().await;
            if !self.is_due(now) {
                return Ok(());
            }
            // Marked first, so that others go on with the old answer meanwhile.
            let addresses = self.addresses();
            *self.known.lock() = Known { addresses, asked: now, doubted: false };
            let found = lookup().await?;
            if !found.is_empty() {
                self.known.lock().addresses = found.into();
            }
            Ok(())
        };
        let asked = tokio::time::timeout(timeout, ask).await.unwrap_or_else(|elapsed| Err(elapsed.into()));
        if self.addresses().is_empty() {
            asked.and(Err(io::Error::other("the name has no address")))
        } else {
            Ok(())
        }
    }

    pub fn addresses(&self) -> Arc<[SocketAddr]> {
        self.known.lock().addresses.clone()
    }

    pub fn is_current(&self, address: SocketAddr) -> bool {
        self.lookup.is_none() || self.known.lock().addresses.contains(&address)
    }

    /// None of the addresses accepted a connection.
    pub fn doubt(&self) {
        self.known.lock().doubted = true;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn follows_a_name_as_it_moves_and_keeps_the_last_answer() {
        let answer = Arc::new(Mutex::new(None::<SocketAddr>));
        let source = answer.clone();
        let resolver = Resolver::with_lookup(Box::new(move || {
            let answer = source.lock().map(|address| vec![address]).ok_or(io::Error::other("no such host"));
            Box::pin(async { answer })
        }));
        let [first, second] = ["127.0.0.1:1", "127.0.0.2:1"].map(|text| text.parse().unwrap());
        let refresh = |seconds: u64| resolver.refresh(Time(seconds * 1000), MAX_AGE);

        assert_eq!(refresh(100).await.unwrap_err().to_string(), "no such host");
        *answer.lock() = Some(first);
        refresh(100).await.unwrap();
        *answer.lock() = Some(second);
        refresh(105).await.unwrap();
        assert_eq!(*resolver.addresses(), [first]);

        resolver.doubt();
        refresh(105).await.unwrap();
        assert_eq!(*resolver.addresses(), [second]);
        assert!(!resolver.is_current(first), "pooled connections to it are retired");

        *answer.lock() = None;
        refresh(200).await.unwrap();
        assert_eq!(*resolver.addresses(), [second]);

        *answer.lock() = Some(first);
        refresh(210).await.unwrap();
        assert_eq!(*resolver.addresses(), [first]);
    }
}
