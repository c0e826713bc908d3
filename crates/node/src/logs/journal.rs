//! Reads the system journal a page at a time, and turns each entry into a document for the log server.

use anyhow::{Context, Result};
use host::command::Run;
use proto::logs::{Line, Shipping};
use serde_json::Value;

use super::shipper::Bookmark;
use net::log_server::client::Document;
use net::log_server::indices::{Kind, moment};

const PAGE: usize = 1000;
/// A longer message is sent as several documents. journald itself breaks a service's lines at 48 KiB.
const MAX_MESSAGE_BYTES: usize = 64 << 10;

pub struct Page {
    pub documents: Vec<Document>,
    pub last_cursor: Option<String>,
    pub is_last: bool,
    /// The bookmark's own entry is gone, and perhaps some after it.
    pub follows_gap: bool,
}

pub fn read(shipping: &Shipping, bookmark: &Bookmark) -> Result<Page> {
    // Not `--after-cursor`, which in some releases skips an entry if the cursor's own is gone.
    let start = match &bookmark.cursor {
        Some(cursor) => format!("--cursor={cursor}"),
        None => format!("--since=@{}", bookmark.since),
    };
    let fields = "--output-fields=MESSAGE,PRIORITY,UNIT,_SYSTEMD_UNIT,_TRANSPORT,_PID,_UID";
    let options = [
        "--system",
        "--quiet",
        "--all",
        "--output=json",
        fields,
        &start,
    ];
    let text = Run::new([
        "bash",
        "-c",
        include_str!("read-journal.sh"),
        "bash",
        &PAGE.to_string(),
    ])
    .args(options)
    .stdout()?;
    page(shipping, bookmark.cursor.as_deref(), &text)
}

fn page(shipping: &Shipping, after: Option<&str>, text: &str) -> Result<Page> {
    let mut page = Page {
        documents: Vec::new(),
        last_cursor: None,
        is_last: text.lines().count() < PAGE,
        follows_gap: after.is_some() && !text.is_empty(),
    };
    for line in text.lines() {
        let entry: Value = serde_json::from_str(line).context("can't parse journalctl's output")?;
        let cursor = entry["__CURSOR"]
            .as_str()
            .context("an entry of the journal has no cursor")?;
        if Some(cursor) == after {
            page.follows_gap = false;
            continue;
        }
        page.documents.extend(documents(shipping, cursor, &entry)?);
        page.last_cursor = Some(cursor.into());
    }
    Ok(page)
}

fn documents(shipping: &Shipping, cursor: &str, entry: &Value) -> Result<Vec<Document>> {
    let field = |name: &str| entry[name].as_str();
    let microseconds = field("__REALTIME_TIMESTAMP").and_then(|text| text.parse().ok());
    let microseconds = microseconds.context("an entry of the journal has no time")?;
    // Anyone can write a UNIT, but systemd's own names the service that it speaks of.
    let subject = field("UNIT").filter(|_| field("_PID") == Some("1"));
    let unit = subject.or(field("_SYSTEMD_UNIT")).or(field("_TRANSPORT"));
    let mut line = Line {
        time: format!("{:.6}", moment(microseconds)),
        cluster: shipping.cluster.clone(),
        host: shipping.machine.clone(),
        service: unit.unwrap_or_default().trim_end_matches(".service").into(),
        priority: field("PRIORITY")
            .and_then(|text| text.parse().ok())
            .unwrap_or(6),
        uid: field("_UID").and_then(|text| text.parse().ok()),
        message: String::new(),
    };
    let digest = host::disk::digest(format!("{} {cursor}", shipping.machine).as_bytes());
    let (message, mut documents) = (text_of(&entry["MESSAGE"]), Vec::new());
    let mut rest = message.as_str();
    while documents.is_empty() || !rest.is_empty() {
        let (part, later) = rest.split_at(rest.floor_char_boundary(MAX_MESSAGE_BYTES));
        (line.message, rest) = (part.into(), later);
        documents.push(Document {
            index: Kind::Logs.index(&shipping.server.prefix, microseconds / 1_000_000),
            id: match documents.len() {
                0 => format!("{digest:.32}"),
                number => format!("{digest:.32}-{number}"),
            },
            source: serde_json::to_value(&line)?,
        });
    }
    Ok(documents)
}

/// A field is text, or bytes if it is not printable, or a list of those if it was given twice.
fn text_of(field: &Value) -> String {
    match field {
        Value::String(text) => text.clone(),
        Value::Array(bytes) if bytes.iter().all(Value::is_u64) => {
            let bytes = bytes
                .iter()
                .filter_map(|byte| u8::try_from(byte.as_u64()?).ok());
            String::from_utf8_lossy(&Vec::from_iter(bytes)).into()
        }
        Value::Array(values) => Vec::from_iter(values.iter().map(text_of)).join("\n"),
        _ => String::new(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEXT: &str = r#"{"__CURSOR":"a","__REALTIME_TIMESTAMP":"86400000001","MESSAGE":"sent"}
{"__CURSOR":"b","__REALTIME_TIMESTAMP":"86400000001","MESSAGE":[104,255],"UNIT":"slurmd.service","_PID":"7","_SYSTEMD_UNIT":"ssh.service"}
"#;

    #[test]
    fn an_entry_is_text_under_its_real_service() {
        let page = page(&Shipping::default(), Some("a"), TEXT).unwrap();
        let [Document { index, source, .. }] = &page.documents[..] else {
            panic!("not one document");
        };
        assert_eq!(index, ".logs-1970.01.02");
        assert_eq!(source["@timestamp"], "1970-01-02T00:00:00.000001Z");
        assert_eq!(
            [&source["message"], &source["service"]],
            ["h\u{fffd}", "ssh"]
        );
        assert!(!page.follows_gap);
    }

    #[test]
    fn a_long_message_is_sent_whole_in_parts() {
        let message = "€".repeat(MAX_MESSAGE_BYTES / 2);
        let entry = serde_json::json!({"__REALTIME_TIMESTAMP": "1", "MESSAGE": message});
        let parts = documents(&Shipping::default(), "a", &entry).unwrap();
        let text = parts
            .iter()
            .filter_map(|part| part.source["message"].as_str());
        assert_eq!(String::from_iter(text), message);
        assert_eq!(parts[1].id, format!("{}-1", parts[0].id));
    }

    #[test]
    fn nothing_is_skipped_when_the_bookmarks_entry_is_gone() {
        let page = page(&Shipping::default(), Some("gone"), TEXT).unwrap();
        assert_eq!((page.documents.len(), page.follows_gap), (2, true));
    }
}
