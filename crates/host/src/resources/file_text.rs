//! The text of files: marked blocks, and diffs that keep secrets.

use similar::TextDiff;

use crate::Secrecy;

const BEGIN: &str = "# BEGIN slurmyard: `slurmyard up` rewrites the lines from here to END\n";
const END: &str = "# END slurmyard\n";
const DIFF_TIME: std::time::Duration = std::time::Duration::from_secs(2);

/// The bytes before the block, the block's own lines if there is one, and the bytes after it.
pub fn split_block(file: &[u8]) -> (&[u8], Option<&[u8]>, &[u8]) {
    let Some((before, rest)) = split_at_marker(file, BEGIN) else {
        return (file, None, &[]);
    };
    // If somebody deleted the end marker, what follows may be theirs, so it is kept.
    match split_at_marker(rest, END) {
        Some((block, after)) => (before, Some(block), after),
        None => (before, Some(&[]), rest),
    }
}

/// The file with its block replaced, or removed if `block` is `None`.
pub fn with_block(file: &[u8], block: Option<&[u8]>) -> Vec<u8> {
    let (before, _, after) = split_block(file);
    let Some(block) = block else {
        return [before, after].concat();
    };
    let newline: &[u8] = match before.last() {
        None | Some(b'\n') => b"",
        Some(_) => b"\n",
    };
    [
        before,
        newline,
        BEGIN.as_bytes(),
        block,
        END.as_bytes(),
        after,
    ]
    .concat()
}

fn split_at_marker<'a>(bytes: &'a [u8], marker: &str) -> Option<(&'a [u8], &'a [u8])> {
    let at = bytes
        .windows(marker.len())
        .position(|window| window == marker.as_bytes())?;
    Some((&bytes[..at], &bytes[at + marker.len()..]))
}

/// A unified diff, or `None` where there is nothing that may be shown.
pub fn diff(old: &[u8], new: &[u8], secrecy: &Secrecy) -> Option<String> {
    let (old, new) = (visible(old, secrecy)?, visible(new, secrecy)?);
    let diff = TextDiff::configure()
        .timeout(DIFF_TIME)
        .diff_lines(&old, &new);
    let text = diff.unified_diff().context_radius(2).to_string();
    (!text.is_empty()).then_some(text)
}

fn visible(bytes: &[u8], secrecy: &Secrecy) -> Option<String> {
    let text = str::from_utf8(bytes)
        .ok()
        .filter(|text| !text.contains('\0'))?;
    match secrecy {
        Secrecy::None => Some(text.to_owned()),
        Secrecy::Whole => None,
        Secrecy::LinesWith(word) => {
            let lines = text.split_inclusive('\n').map(|line| {
                match line.to_lowercase().contains(&word.to_lowercase()) {
                    true => format!("{word}=<secret>\n"),
                    false => line.to_owned(),
                }
            });
            Some(lines.collect())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_block_is_added_replaced_in_place_and_removed() {
        let added = with_block(b"theirs", Some(b"one\n"));
        let edited = [&added[..], b"later\n"].concat();
        let replaced = with_block(&edited, Some(b"two\n"));
        assert_eq!(
            replaced,
            format!("theirs\n{BEGIN}two\n{END}later\n").as_bytes()
        );
        assert_eq!(with_block(&replaced, None), b"theirs\nlater\n");
    }

    #[test]
    fn lines_after_a_lost_end_marker_are_kept() {
        let file = format!("{BEGIN}theirs\n");
        let mended = with_block(file.as_bytes(), Some(b"ours\n"));
        assert_eq!(mended, format!("{BEGIN}ours\n{END}theirs\n").as_bytes());
    }

    #[test]
    fn a_diff_shows_no_secret() {
        let secrecy = Secrecy::LinesWith("Pass".into());
        let shown = diff(b"a=1\n#pass=old\n", b"a=2\nPass=new\n", &secrecy).unwrap();
        assert_eq!(shown, "@@ -1,2 +1,2 @@\n-a=1\n+a=2\n Pass=<secret>\n");
        assert_eq!(diff(b"old", b"new", &Secrecy::Whole), None);
    }
}
