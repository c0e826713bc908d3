//! Masks secrets in the text of a support bundle.

use std::collections::HashSet;

use anyhow::Result;
use base64::{
    Engine,
    engine::general_purpose::{STANDARD, STANDARD_NO_PAD, URL_SAFE_NO_PAD},
};
use regex_lite::Regex;
use roles::Secrets;

const MASK: &str = "<secret>";
/// A shorter part of a secret, such as a word in a key's first line, may be any other text too.
const SHORTEST_PART: usize = 16;
/// Any run of this many characters from a secret is masked, which covers a secret that was logged in pieces.
const PIECE: usize = 12;
/// Patterns that match a secret by form alone. The first capture group is kept.
const SECRET_PATTERNS: [&str; 6] = [
    r"(?s)()-----BEGIN [A-Z ]*PRIVATE KEY-----.*?(?:-----END [A-Z ]*PRIVATE KEY-----|$)",
    r"()eyJ[\w-]+\.[\w-]+\.[\w-]+",
    r"(MUNGE:)[\w+/=]+",
    r"(?i)(\b(?:bearer|basic) )[\w+/=.~-]{8,}",
    r"(://[^/\s:@]*:)[^/\s]+@",
    r#"(?i)((?:pass(?:word|wd|phrase)?|secret|token|authtok|api_?key)["']?[ \t]*[=:][ \t]*)(?:"[^"\n]*"|'[^'\n]*'|\S+)"#,
];

pub struct Scrubber {
    /// The longest first, so that none is left in pieces.
    known: Vec<String>,
    pieces: HashSet<Vec<u8>>,
    shapes: Vec<Regex>,
}

/// A secret in hexadecimal, and in base64 at each alignment within longer data.
fn encodings(secret: &[u8]) -> Vec<String> {
    let hex = String::from_iter(secret.iter().map(|byte| format!("{byte:02x}")));
    let mut all = vec![hex.to_uppercase(), hex];
    for rest in (0..3).filter_map(|skipped| secret.get(skipped..)) {
        let whole_groups = &rest[..rest.len() / 3 * 3];
        all.extend([STANDARD_NO_PAD, URL_SAFE_NO_PAD].map(|engine| engine.encode(whole_groups)));
    }
    all
}

/// The text as escaped in a URL and in JSON.
fn escapings(text: &str) -> [String; 2] {
    let percent = |byte: u8| match byte.is_ascii_alphanumeric() || b"-._~".contains(&byte) {
        true => char::from(byte).to_string(),
        false => format!("%{byte:02X}"),
    };
    let json = serde_json::Value::from(text).to_string();
    [
        text.bytes().map(percent).collect(),
        json[1..json.len() - 1].into(),
    ]
}

impl Scrubber {
    pub fn new(secrets: Option<&Secrets>) -> Result<Self> {
        let secrets = secrets.into_iter();
        let (mut known, mut pieces) = (Vec::new(), HashSet::new());
        for secret in
            secrets.flat_map(|secrets| secrets.generated.values().chain(secrets.supplied.values()))
        {
            let text = String::from_utf8_lossy(&secret.0);
            let text = text.trim();
            let parts = text.split(|c: char| !c.is_ascii_alphanumeric() && !"+/_-".contains(c));
            // Dashes frame the words of a PEM block's first and last lines.
            let parts = parts.filter(|part| part.len() >= SHORTEST_PART && !part.contains("-----"));
            let mut forms = Vec::from_iter(parts.map(String::from));
            let is_password = !text.contains(['\n', '{']);
            forms.extend(is_password.then(|| text.into()));
            forms.extend([&secret.0, text.as_bytes()].into_iter().flat_map(encodings));
            let short = forms.iter().filter(|form| (8..PIECE).contains(&form.len()));
            known.extend(short.cloned());
            let windows = forms.iter().flat_map(|form| form.as_bytes().windows(PIECE));
            pieces.extend(windows.map(<[u8]>::to_vec));
            known.extend([text.into(), STANDARD.encode(&secret.0)]);
            known.extend(escapings(text));
        }
        known.retain(|text| !text.is_empty());
        known.sort_by_key(|text| std::cmp::Reverse(text.len()));
        let shapes = SECRET_PATTERNS.into_iter().map(Regex::new);
        Ok(Self {
            known,
            pieces,
            shapes: shapes.collect::<Result<_, _>>()?,
        })
    }

    pub fn scrub(&self, text: &str) -> String {
        let known = self.known.iter();
        let text = known.fold(text.to_owned(), |text, secret| text.replace(secret, MASK));
        self.shapes
            .iter()
            .fold(self.mask_pieces(&text), |text, shape| {
                let masked = shape.replace_all(&text, format!("${{1}}{MASK}"));
                masked.into_owned()
            })
    }

    fn mask_pieces(&self, text: &str) -> String {
        let mut is_secret = vec![false; text.len()];
        for (at, window) in text.as_bytes().windows(PIECE).enumerate() {
            if self.pieces.contains(window) {
                is_secret[at..at + PIECE].fill(true);
            }
        }
        let (mut masked, mut was_secret) = (String::new(), false);
        for (at, character) in text.char_indices() {
            match is_secret[at] {
                true if was_secret => {}
                true => masked += MASK,
                false => masked.push(character),
            }
            was_secret = is_secret[at];
        }
        masked
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn takes_out_the_clusters_secrets_and_what_looks_like_anyones() {
        let mut secrets = Secrets::masked();
        let file = r#"{"id": "key", "private": "AAAAbbbbCCCCddddEEEE\nFFFF"}"#;
        secrets.supplied = [("a".into(), "hunter 2\n".into()), ("b".into(), file.into())].into();
        let scrubber = Scrubber::new(Some(&secrets)).unwrap();
        let encoded = STANDARD.encode(file);
        assert_eq!(scrubber.scrub(&encoded[..64]), "<secret>");
        for (text, left) in [
            ("denied for hunter 2.", "denied for <secret>."),
            ("bad key AAAAbbbbCCCCddddEEEE", "bad key <secret>"),
            (
                "got AAbbbbCCCCdd, then CCCCddddEEEE",
                "got <secret>, then <secret>",
            ),
            ("?p=hunter%202&", "?p=<secret>&"),
            ("dump 68756E7465722032", "dump <secret>"),
            // `me:hunter 2`
            ("sent bWU6aHVudGVyIDI=", "sent bWU6<secret>IDI="),
            ("aHVudGVyIDIK", "<secret>"),
            ("StoragePass = x1\nnext", "StoragePass = <secret>\nnext"),
            ("GET /?token=ab12 HTTP", "GET /?token=<secret> HTTP"),
            (
                r#"{"password": "a b", "n": 1}"#,
                r#"{"password": <secret>, "n": 1}"#,
            ),
            ("via http://me:p@ss@proxy/", "via http://me:<secret>proxy/"),
            ("SLURM_JWT=eyJhb.eyJle.c2ln", "SLURM_JWT=<secret>"),
            ("a -----BEGIN PRIVATE KEY-----\nMIG", "a <secret>"),
            ("the probe passed: key ok", "the probe passed: key ok"),
        ] {
            assert_eq!(scrubber.scrub(text), left);
        }
    }
}
