//! Separates the status messages of `step.sh` from the command's own standard error, since both share one stream.

use std::io::{BufRead, BufReader, Read, Write};

#[derive(Debug, PartialEq, Eq)]
pub enum StepMessage {
    /// The node admitted the command as this step, which now waits for a line of input.
    Ready(u32),
    Full,
    /// Why the command can't start in this allocation.
    Broken(String),
    /// Why the command can't start in any allocation.
    Refused(String),
    Ended {
        code: u8,
        was_terminated: bool,
    },
}

/// The most that is kept of what srun says around the command.
const MAX_TAIL_BYTES: usize = 16 << 10;

impl StepMessage {
    fn parse(line: &str) -> Option<Self> {
        let (word, rest) = line.split_once(' ').unwrap_or((line, ""));
        Some(match word {
            "ready" => Self::Ready(rest.parse().ok()?),
            "full" => Self::Full,
            "broken" => Self::Broken(rest.into()),
            "refused" => Self::Refused(rest.into()),
            _ => Self::Ended {
                code: rest.parse().ok()?,
                was_terminated: word == "after-term",
            },
        })
    }
}

/// Passes on the command's bytes as they come, and gives each message to `hear`. Messages are lines that start with
/// `mark`. Returns the end of all the rest, which says why if srun failed.
pub fn relay(
    from: impl Read,
    to: &mut impl Write,
    mark: &str,
    mut hear: impl FnMut(StepMessage),
) -> String {
    let (mut from, mut pending, mut tail) = (BufReader::new(from), Vec::new(), Vec::new());
    let mut is_running = false;
    loop {
        let count = from.fill_buf().map_or(0, |bytes| {
            pending.extend_from_slice(bytes);
            bytes.len()
        });
        from.consume(count);
        loop {
            let own = if count == 0 {
                pending.len()
            } else {
                before_mark(&pending, mark.as_bytes())
            };
            if is_running {
                // Nobody may be reading, and the command still runs.
                let _ = to.write_all(&pending[..own]);
            }
            tail.extend(pending.drain(..own));
            tail.drain(..tail.len().saturating_sub(MAX_TAIL_BYTES));
            let Some(end) = pending.iter().position(|byte| *byte == b'\n') else {
                break;
            };
            let line = Vec::from_iter(pending.drain(..=end));
            let Some(message) =
                StepMessage::parse(&String::from_utf8_lossy(&line[mark.len()..end]))
            else {
                continue;
            };
            is_running = matches!(message, StepMessage::Ready(_));
            match is_running {
                // What a task prolog said.
                true => drop(to.write_all(&std::mem::take(&mut tail))),
                false => tail.clear(),
            }
            hear(message);
        }
        if count == 0 {
            return String::from_utf8_lossy(&tail).into();
        }
    }
}

/// How many bytes come before the mark, or before what may turn out to be it.
fn before_mark(bytes: &[u8], mark: &[u8]) -> usize {
    let may_start = |at: &usize| bytes[*at..].iter().zip(mark).all(|(a, b)| a == b);
    (0..bytes.len()).find(may_start).unwrap_or(bytes.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_commands_bytes_pass_wherever_the_stream_is_cut() {
        let stream =
            b"prolog\n<m>ready 4\n\xff<m no line end<m>after-term 3\nsrun: task 0 exited\n";
        for cut in 1..stream.len() {
            let (mut passed, mut heard) = (Vec::new(), Vec::new());
            let from = stream[..cut].chain(&stream[cut..]);
            let tail = relay(from, &mut passed, "<m>", |message| heard.push(message));
            assert_eq!(passed, b"prolog\n\xff<m no line end");
            let ended = StepMessage::Ended {
                code: 3,
                was_terminated: true,
            };
            assert_eq!(heard, [StepMessage::Ready(4), ended]);
            assert_eq!(tail, "srun: task 0 exited\n");
        }
    }
}
