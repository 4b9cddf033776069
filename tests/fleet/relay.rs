//! A TCP relay whose link can be cut. A cut link drops nothing and says nothing, as a failed network does.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex};

pub struct Relay {
    pub port: u16,
    link: Arc<Link>,
}

#[derive(Default)]
struct Link {
    is_cut: Mutex<bool>,
    healed: Condvar,
}

impl Relay {
    pub fn to(target: u16) -> Self {
        let (listener, link) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::<Link>::default());
        let relay = Self { port: listener.local_addr().unwrap().port(), link: link.clone() };
        std::thread::spawn(move || {
            for near in listener.incoming().flatten() {
                let Ok(far) = TcpStream::connect(("127.0.0.1", target)) else { continue };
                for (from, to) in [(near.try_clone().unwrap(), far.try_clone().unwrap()), (far, near)] {
                    let link = link.clone();
                    std::thread::spawn(move || link.carry(from, to));
                }
            }
        });
        relay
    }

    pub fn set_cut(&self, is_cut: bool) {
        *self.link.is_cut.lock().unwrap() = is_cut;
        self.link.healed.notify_all();
    }
}

impl Link {
    fn carry(&self, mut from: TcpStream, mut to: TcpStream) {
        let mut buffer = [0; 16 << 10];
        to.set_nodelay(true).ok();
        loop {
            let count = from.read(&mut buffer).unwrap_or(0);
            drop(self.healed.wait_while(self.is_cut.lock().unwrap(), |is_cut| *is_cut));
            if count == 0 || to.write_all(&buffer[..count]).is_err() {
                to.shutdown(Shutdown::Both).ok();
                return;
            }
        }
    }
}
