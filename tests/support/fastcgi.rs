//! A scripted FastCGI server, written here so that the tests do not share the product's records.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

pub type Variables = BTreeMap<String, String>;
type Handler = dyn Fn(&mut Call) -> io::Result<()> + Send + Sync;

pub struct PhpFpm {
    folder: tempfile::TempDir,
    shared: Arc<Shared>,
    is_stopped: Mutex<Arc<AtomicBool>>,
}

struct Shared {
    handler: Box<Handler>,
    seen: Mutex<Vec<Variables>>,
    running: AtomicUsize,
    busiest: AtomicUsize,
}

/// One request, whose variables have been read. Its connection closes when the handler returns.
pub struct Call {
    pub variables: Variables,
    pub socket: UnixStream,
}

impl PhpFpm {
    pub fn new(handler: impl Fn(&mut Call) -> io::Result<()> + Send + Sync + 'static) -> Self {
        let shared = Shared {
            handler: Box::new(handler),
            seen: Mutex::default(),
            running: 0.into(),
            busiest: 0.into(),
        };
        let server = Self {
            folder: tempfile::tempdir().unwrap(),
            shared: Arc::new(shared),
            is_stopped: Mutex::default(),
        };
        server.resume();
        server
    }

    /// It answers with the script's name and any path after that.
    pub fn naming_scripts(head: &'static str) -> Self {
        Self::new(move |call| {
            let text = format!("ran {}{}", call.variable("SCRIPT_NAME"), call.variable("PATH_INFO"));
            call.body()?;
            call.answer(head, text)
        })
    }

    pub fn socket(&self) -> PathBuf {
        self.folder.path().join("php.sock")
    }

    /// The line of edge.toml that names it.
    pub fn setting(&self) -> String {
        format!("php_fpm = 'unix:{}'\n", self.socket().display())
    }

    pub fn seen(&self) -> Vec<Variables> {
        self.shared.seen.lock().unwrap().clone()
    }

    pub fn last(&self) -> Variables {
        self.seen().pop().unwrap()
    }

    /// The most requests that it has had at once.
    pub fn busiest(&self) -> usize {
        self.shared.busiest.load(SeqCst)
    }

    /// It takes its socket away, as php-fpm does.
    pub fn stop(&self) {
        self.is_stopped.lock().unwrap().store(true, SeqCst);
        UnixStream::connect(self.socket()).ok();
        std::fs::remove_file(self.socket()).ok();
    }

    pub fn resume(&self) {
        let listener = UnixListener::bind(self.socket()).unwrap();
        let is_stopped = Arc::<AtomicBool>::default();
        *self.is_stopped.lock().unwrap() = is_stopped.clone();
        let shared = self.shared.clone();
        std::thread::spawn(move || {
            for socket in listener.incoming().flatten().take_while(|_| !is_stopped.load(SeqCst)) {
                let shared = shared.clone();
                std::thread::spawn(move || shared.serve(socket).ok());
            }
        });
    }
}

impl Drop for PhpFpm {
    fn drop(&mut self) {
        self.stop();
    }
}

impl Shared {
    fn serve(&self, socket: UnixStream) -> io::Result<()> {
        let mut call = Call { variables: Variables::new(), socket };
        assert_eq!(
            call.record(1)?,
            [0, 1, 0, 0, 0, 0, 0, 0],
            "a responder, on a connection that is not kept"
        );
        // As php-fpm does, it reads each record by itself.
        while let content @ [_, ..] = &call.record(4)?[..] {
            call.variables.extend(pairs(content));
        }
        self.seen.lock().unwrap().push(call.variables.clone());
        self.busiest.fetch_max(self.running.fetch_add(1, SeqCst) + 1, SeqCst);
        let handled = (self.handler)(&mut call);
        self.running.fetch_sub(1, SeqCst);
        // Only now may the edge send the next request.
        handled.and_then(|()| call.send(3, &[0; 8]))
    }
}

fn pairs(mut content: &[u8]) -> Variables {
    let mut variables = Variables::new();
    while !content.is_empty() {
        let lengths = [(); 2].map(|()| {
            let bytes = content.split_off(..if content[0] < 0x80 { 1 } else { 4 }).unwrap();
            bytes.iter().fold(0, |length, &byte| length << 8 | usize::from(byte)) & 0x7fff_ffff
        });
        let [name, value] =
            lengths.map(|length| String::from_utf8_lossy(content.split_off(..length).unwrap()).into_owned());
        variables.insert(name, value);
    }
    variables
}

impl Call {
    /// Empty if it is absent.
    pub fn variable(&self, name: &str) -> String {
        self.variables.get(name).cloned().unwrap_or_default()
    }

    /// The next piece of the request's body. It is empty at the end.
    pub fn read(&mut self) -> io::Result<Vec<u8>> {
        self.record(5)
    }

    /// The rest of the request's body.
    pub fn body(&mut self) -> io::Result<Vec<u8>> {
        let mut body = vec![];
        while let piece @ [_, ..] = &self.read()?[..] {
            body.extend(piece);
        }
        Ok(body)
    }

    pub fn stdout(&mut self, output: impl AsRef<[u8]>) -> io::Result<()> {
        output.as_ref().chunks(0xfff0).try_for_each(|content| self.send(6, content))
    }

    pub fn stderr(&mut self, text: &str) -> io::Result<()> {
        self.send(7, text.as_bytes())
    }

    /// `head` has a header on each line.
    pub fn answer(&mut self, head: &str, body: impl AsRef<[u8]>) -> io::Result<()> {
        let head: String = head.lines().map(|line| format!("{line}\r\n")).collect();
        self.stdout([head.as_bytes(), b"\r\n", body.as_ref()].concat())
    }

    /// Returning this closes the connection with no end of the request, as when a worker is killed.
    pub fn crash() -> io::Result<()> {
        Err(io::ErrorKind::ConnectionAborted.into())
    }

    fn record(&mut self, kind: u8) -> io::Result<Vec<u8>> {
        let mut header = [0; 8];
        self.socket.read_exact(&mut header)?;
        assert_eq!(header[..4], [1, kind, 0, 1]);
        let length = usize::from(u16::from_be_bytes([header[4], header[5]]));
        let mut content = vec![0; length + usize::from(header[6])];
        self.socket.read_exact(&mut content)?;
        content.truncate(length);
        Ok(content)
    }

    fn send(&mut self, kind: u8, content: &[u8]) -> io::Result<()> {
        let [high, low] = (content.len() as u16).to_be_bytes();
        let padding = vec![0; content.len().next_multiple_of(8) - content.len()];
        self.socket
            .write_all(&[&[1, kind, 0, 1, high, low, padding.len() as u8, 0], content, &padding].concat())
    }
}
