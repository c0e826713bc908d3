//! A stand-in for OpenSearch that fails on request. tests/slow/test-opensearch uses the real one.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex};

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use serde_json::{Value, json};

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Mood {
    #[default]
    Well,
    Down,
    /// Takes documents, and hangs up without saying so.
    Mute,
    /// Takes only every other document.
    Busy,
}

#[derive(Default)]
pub struct StandIn {
    pub mood: Mood,
    /// By index and id.
    pub documents: BTreeMap<(String, String), Value>,
    /// How many documents came that it had already, and how many it refused.
    pub repeats: usize,
    pub refusals: usize,
    has_template: bool,
}

impl StandIn {
    /// Serves on port 9200 in the network namespace that is named like `net:[4026531840]`.
    pub fn serve(shared: Arc<Mutex<Self>>, namespace: &str) {
        let links = fs::read_dir("/proc").unwrap().flatten();
        let mut links = links.map(|process| process.path().join("ns/net"));
        let link = links
            .find(|link| fs::read_link(link).is_ok_and(|target| target.as_os_str() == namespace));
        let namespace = File::open(link.unwrap()).unwrap();
        std::thread::spawn(move || {
            move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network)).unwrap();
            for stream in TcpListener::bind("127.0.0.1:9200")
                .unwrap()
                .incoming()
                .flatten()
            {
                exchange(&shared, stream);
            }
        });
    }

    fn answer(&mut self, call: &str, body: &str) -> Option<(u16, Value)> {
        let (method, path) = call.split_once(" /")?;
        Some(match (method, path.split('/').next()?) {
            _ if self.mood == Mood::Down => (503, json!({"error": "down"})),
            ("GET", "_cluster") => (200, json!({})),
            (_, "_index_template") => {
                self.has_template |= method == "PUT";
                (if self.has_template { 200 } else { 404 }, json!({}))
            }
            ("POST", "_bulk") => (
                200,
                Some(self.bulk(body)).filter(|_| self.mood != Mood::Mute)?,
            ),
            ("GET", _) => {
                let indices = BTreeSet::from_iter(self.documents.keys().map(|(index, _)| index));
                (
                    200,
                    indices
                        .into_iter()
                        .map(|index| (index, json!({})))
                        .collect(),
                )
            }
            ("DELETE", name) => {
                self.documents.retain(|(index, _), _| index != name);
                (200, json!({}))
            }
            _ => (400, json!({"error": call})),
        })
    }

    fn bulk(&mut self, body: &str) -> Value {
        assert!(self.has_template, "documents came before the template");
        let lines = Vec::from_iter(
            body.lines()
                .map(|line| serde_json::from_str::<Value>(line).unwrap()),
        );
        let items = lines.chunks(2).enumerate().map(|(place, pair)| {
            let part = |name| pair[0]["create"][name].as_str().unwrap().to_owned();
            let key = (part("_index"), part("_id"));
            let status = if self.mood == Mood::Busy && place % 2 == 0 {
                self.refusals += 1;
                429
            } else if self.documents.insert(key, pair[1].clone()).is_some() {
                self.repeats += 1;
                409
            } else {
                201
            };
            json!({"create": {"status": status}})
        });
        json!({"items": Vec::from_iter(items)})
    }
}

fn exchange(shared: &Mutex<StandIn>, mut stream: TcpStream) -> Option<()> {
    let mut reader = BufReader::new(&stream);
    let head = (&mut reader).lines().map_while(Result::ok);
    let head = Vec::from_iter(head.take_while(|line| !line.is_empty()));
    let length = head
        .iter()
        .filter_map(|line| line.split_once(": "))
        .find_map(|(name, value)| name.eq_ignore_ascii_case("content-length").then_some(value))?;
    let mut body = String::new();
    reader
        .take(length.parse().ok()?)
        .read_to_string(&mut body)
        .ok()?;
    let (status, reply) = shared
        .lock()
        .unwrap()
        .answer(head[0].rsplit_once(' ')?.0, &body)?;
    let reply = reply.to_string();
    let head = format!(
        "HTTP/1.1 {status} X\r\nContent-Length: {}\r\n\r\n",
        reply.len()
    );
    stream.write_all((head + &reply).as_bytes()).ok()
}
