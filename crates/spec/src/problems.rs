//! Mistakes as the user sees them: file, line, text, cause and suggestion.

use std::fmt;
use std::ops::Range;
use std::path::Path;

use annotate_snippets::{AnnotationKind, Level, Origin, Renderer, Snippet};
use serde::Serialize;

use crate::report::{Finding, Mistake};

/// The most mistakes that one run shows.
pub const MAX_SHOWN: usize = 100;

/// How many characters of a long line are kept on each side of where a mistake starts.
const CONTEXT: usize = 80;

/// What is wrong with a cluster file, in file order. Never empty.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Problems(Vec<Problem>);

/// One mistake. No field holds a control character.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Problem {
    pub file: String,
    /// Counted from 1. This field and the next two are `None` for a mistake in the whole file.
    pub line: Option<usize>,
    /// From 1, in characters.
    pub column: Option<usize>,
    /// The line, cut short if it is long.
    pub text: Option<String>,
    pub message: String,
    pub help: String,
    /// The bytes of `text` to underline.
    #[serde(skip)]
    mark: Range<usize>,
}

impl Problems {
    pub(crate) fn new(path: &Path, text: &str, mut findings: Vec<Finding>) -> Self {
        findings.sort_by_key(|finding| finding.span.as_ref().map(|span| span.start));
        if findings.len() > MAX_SHOWN {
            findings.truncate(MAX_SHOWN);
            findings.push(Finding::anywhere(Mistake::new(
                format!("the file has more mistakes than the {MAX_SHOWN} shown"),
                "fix these, and run `slurmyard check` again",
            )));
        }
        let file = printable(&path.to_string_lossy());
        let problems = findings.into_iter().map(|finding| {
            let mut problem = Problem {
                file: file.clone(),
                line: None,
                column: None,
                text: None,
                message: printable(&finding.mistake.message),
                help: printable(&finding.mistake.help),
                mark: 0..0,
            };
            if let Some(span) = finding.span {
                problem.locate(text, span);
            }
            problem
        });
        Self(problems.collect())
    }

    pub(crate) fn of_whole_file(path: &Path, mistake: Mistake) -> Self {
        Self::new(path, "", vec![Finding::anywhere(mistake)])
    }

    pub fn as_slice(&self) -> &[Problem] {
        &self.0
    }

    /// Each mistake with its line underlined. Does not end in a newline.
    pub fn render(&self, colour: bool) -> String {
        let renderer = match colour {
            true => Renderer::styled(),
            false => Renderer::plain(),
        };
        let rendered: Vec<String> = self
            .0
            .iter()
            .map(|problem| problem.render(&renderer))
            .collect();
        rendered.join("\n\n")
    }
}

impl fmt::Display for Problems {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.render(false))
    }
}

impl std::error::Error for Problems {}

impl Problem {
    fn locate(&mut self, text: &str, span: Range<usize>) {
        let start = text.floor_char_boundary(span.start);
        let (earlier, later) = text.split_at(start);
        let before = earlier.rsplit('\n').next().unwrap_or_default();
        let after = later.split('\n').next().unwrap_or_default();
        self.line = Some(earlier.matches('\n').count() + 1);
        self.column = Some(before.chars().count() + 1);

        let from = before.char_indices().nth_back(CONTEXT).map(|(at, _)| at);
        let to = after.char_indices().nth(CONTEXT).map(|(at, _)| at);
        let after = &after[..to.unwrap_or(after.len())];
        let (marked, rest) = after.split_at(after.floor_char_boundary(span.len()));

        let mut shown = String::from(if from.is_some() { "..." } else { "" });
        shown += &printable(&before[from.unwrap_or(0)..]);
        self.mark.start = shown.len();
        shown += &printable(marked);
        self.mark.end = shown.len();
        shown += &printable(rest);
        shown += if to.is_some() { "..." } else { "" };
        self.text = Some(shown);
    }

    fn render(&self, renderer: &Renderer) -> String {
        let title = Level::ERROR.primary_title(&self.message);
        let group = match (&self.text, self.line) {
            (Some(text), Some(line)) => title.element(
                Snippet::source(text)
                    .path(&self.file)
                    .line_start(line)
                    .annotation(AnnotationKind::Primary.span(self.mark.clone())),
            ),
            _ => title.element(Origin::path(&self.file)),
        };
        let help = (!self.help.is_empty()).then(|| Level::HELP.message(&self.help));
        renderer.render(&[group.elements(help)])
    }
}

/// Replaces control and invisible characters one for one, so that columns stay correct.
fn printable(text: &str) -> String {
    let visible = |c: char| match c {
        '\t' => ' ',
        '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => '\u{fffd}',
        _ if c.is_control() => '\u{fffd}',
        _ => c,
    };
    text.chars().map(visible).collect()
}
