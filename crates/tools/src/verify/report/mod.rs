//! A run as one page of HTML that needs nothing else, and as JUnit's XML.

mod charts;
mod heat;

use proto::health::{Finding, Outcome, RunSummary};

pub use charts::Curve;
pub use heat::HeatMap;

use super::hpl::peers::Peers;
use super::{counted, rounded};

/// What is drawn, beside the summary.
#[derive(Default)]
pub struct Plots {
    pub curve: Option<Curve>,
    pub heat_map: Option<HeatMap>,
    pub peers: Vec<Peers>,
}

/// Text as it may stand in HTML or XML.
fn escaped(text: &str) -> String {
    let escape = |c: char| match c {
        '&' | '<' | '>' | '"' | '\'' | '\n' => format!("&#{};", u32::from(c)),
        _ if c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}') => " ".into(),
        _ => c.into(),
    };
    text.chars().map(escape).collect()
}

pub fn outcome_word(outcome: Outcome) -> &'static str {
    match outcome {
        Outcome::Passed => "passed",
        Outcome::Failed => "failed",
        Outcome::Skipped => "skipped",
    }
}

pub fn html(run: &RunSummary, plots: &Plots) -> String {
    let (class, verdict) = match run.passed {
        true => ("passed", "passed".into()),
        false => (
            "failed",
            format!("failed, with {}", counted(run.findings.len(), "finding")),
        ),
    };
    let started = jiff::Timestamp::from_second(run.started.cast_signed()).unwrap_or_default();
    let cluster = escaped(&run.cluster);
    let mut page = format!(
        "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n<meta name=\"viewport\" content=\"width=device-width\">\n\
         <title>{cluster}: verify {verdict}</title>\n<style>\n{}</style>\n<h1>{cluster} <span class=\"{class}\">{verdict}</span></h1>\n\
         <p>{} of {} in the partition {}, on {}, in {} s. Its id is {}.</p>\n",
        include_str!("style.css"),
        if run.quick { "A quick run" } else { "A run" },
        escaped(&format!("{:.300}", run.nodes)),
        escaped(&run.partition),
        started.strftime("%F at %R UTC"),
        rounded(run.seconds),
        escaped(&run.id),
    );
    let findings = (run.findings.iter()).map(|finding| {
        vec![
            ("failed", finding.subject.clone()),
            ("number", finding.test.clone()),
            ("", finding.problem.clone()),
        ]
    });
    page += &table("Findings", &["At fault", "Test", "Problem"], findings);
    let tests = run.tests.iter().map(|test| {
        let (word, time) = (outcome_word(test.outcome), format!("{:.0} s", test.seconds));
        vec![
            ("", test.name.clone()),
            (word, word.into()),
            ("", test.detail.clone()),
            ("number", time),
        ]
    });
    page += &table("Tests", &["Test", "Result", "Measured", "Time"], tests);
    let drained = Some(&run.drained).filter(|nodes| !nodes.is_empty());
    let drained = drained.map(|nodes| format!("drained: {}", slurm::hostlist::fold(nodes)));
    let notes = run.notes.iter().chain(&drained);
    let notes: String = notes
        .map(|note| format!("<li>{}</li>\n", escaped(note)))
        .collect();
    page += &section("Notes", "ul", &notes);
    let drawn = [
        (
            "Every pair",
            plots
                .heat_map
                .as_ref()
                .map(|map| map.figures(&run.findings)),
        ),
        (
            "HPL on each node",
            Some(plots.peers.iter().filter_map(charts::speeds).collect()),
        ),
        (
            "Two nodes, by message size",
            plots.curve.as_ref().map(Curve::figures),
        ),
    ];
    for (title, figures) in drawn {
        page += &section(title, "div class=\"plots\"", &figures.unwrap_or_default());
    }
    page + &figures(run) + "</html>\n"
}

fn figures(run: &RunSummary) -> String {
    let rows = run.figures.iter().map(|figure| {
        let shown = |value: f64| match &*figure.unit {
            "" => value.to_string(),
            unit => format!("{} {unit}", rounded(value)),
        };
        let before = figure.before.filter(|before| *before > 0.0);
        let change = before.map(|before| format!("{:+.0}%", (figure.value / before - 1.0) * 100.0));
        let (before, change) = (
            before.map(shown).unwrap_or_default(),
            change.unwrap_or_default(),
        );
        let cells = [
            figure.test.clone(),
            figure.name.clone(),
            shown(figure.value),
            before,
            change,
        ];
        let shown = if run.compared_with.is_some() { 5 } else { 3 };
        cells
            .into_iter()
            .take(shown)
            .map(|cell| ("", cell))
            .collect()
    });
    let before = run
        .compared_with
        .as_ref()
        .map(|id| format!("Last good run, {id}"));
    let mut heads = vec!["Test", "Figure", "This run"];
    heads.extend(before.iter().flat_map(|head| [head, "Change"]));
    table("Figures", &heads, rows)
}

/// Each cell is a class and a text.
fn table(
    title: &str,
    heads: &[&str],
    rows: impl Iterator<Item = Vec<(&'static str, String)>>,
) -> String {
    let cell =
        |(class, text): (&str, String)| format!("<td class=\"{class}\">{}</td>", escaped(&text));
    let rows: String = rows
        .map(|row| {
            format!(
                "<tr>{}</tr>\n",
                String::from_iter(row.into_iter().map(cell))
            )
        })
        .collect();
    let heads: String = heads
        .iter()
        .map(|head| format!("<th>{}</th>", escaped(head)))
        .collect();
    match rows.is_empty() {
        true => rows,
        false => section(title, "table", &format!("<tr>{heads}</tr>\n{rows}")),
    }
}

fn section(title: &str, tag: &str, inside: &str) -> String {
    let name = tag.split(' ').next().unwrap_or_default();
    match inside.is_empty() {
        true => String::new(),
        false => format!("<h2>{title}</h2>\n<{tag}>\n{inside}</{name}>\n"),
    }
}

/// A case for each test, which fails with that test's findings.
pub fn junit(run: &RunSummary) -> String {
    let count = |outcome| {
        run.tests
            .iter()
            .filter(|test| test.outcome == outcome)
            .count()
    };
    let mut text = format!(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>\n\
         <testsuite name=\"{}\" tests=\"{}\" failures=\"{}\" errors=\"0\" skipped=\"{}\" time=\"{:.3}\">\n",
        escaped(&run.cluster),
        run.tests.len(),
        count(Outcome::Failed),
        count(Outcome::Skipped),
        run.seconds
    );
    for test in &run.tests {
        let own = Vec::from_iter(
            run.findings
                .iter()
                .filter(|finding| finding.test == test.name),
        );
        let joined = |part: fn(&Finding) -> String, by| {
            escaped(&Vec::from_iter(own.iter().map(|finding| part(finding))).join(by))
        };
        let detail = escaped(&test.detail);
        let verdict = match test.outcome {
            Outcome::Passed => String::new(),
            Outcome::Skipped => format!("<skipped message=\"{detail}\"/>"),
            Outcome::Failed => format!(
                "<failure message=\"{}\">{}</failure>",
                joined(|finding| finding.subject.clone(), ", "),
                joined(
                    |finding| format!("{}: {}", finding.subject, finding.problem),
                    "\n"
                )
            ),
        };
        text += &format!(
            "<testcase classname=\"slurmyard.verify\" name=\"{}\" time=\"{:.3}\">{verdict}<system-out>{detail}</system-out></testcase>\n",
            escaped(&test.name),
            test.seconds
        );
    }
    text + "</testsuite>\n</testsuites>\n"
}

#[cfg(test)]
mod tests {
    use proto::health::{Culprit, TestResult};

    use super::*;
    use crate::verify::{Test, suite::finding};

    #[test]
    fn what_a_node_said_stays_text() {
        let words = "<b onclick=\"x\">\u{1b}&";
        let test = TestResult {
            name: "smoke".into(),
            outcome: Outcome::Failed,
            detail: words.into(),
            seconds: 1.0,
        };
        let run = RunSummary {
            cluster: words.into(),
            notes: vec![words.into()],
            tests: vec![test],
            findings: vec![finding(
                Test::Smoke,
                Culprit::Node,
                vec![words.into()],
                words.into(),
            )],
            ..RunSummary::default()
        };
        for text in [html(&run, &Plots::default()), junit(&run)] {
            assert!(
                text.contains("node &#60;b onclick=&#34;x&#34;&#62; &#38;"),
                "{text}"
            );
            assert!(!text.contains("<b ") && !text.contains('\u{1b}'));
        }
    }
}
