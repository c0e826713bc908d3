//! An exporter's page, in Prometheus's text format.

use std::fmt::Write;

use super::charts::matcher;

#[derive(Default)]
pub struct Page(pub String);

/// A sample's labels, as a page has them.
pub fn labels(pairs: &[(&str, &str)]) -> String {
    let pairs = pairs.iter().map(|(name, value)| matcher(name, value));
    Vec::from_iter(pairs).join(",")
}

impl Page {
    /// A counter if its name ends in `_total`, else a gauge. What is unknown has no sample.
    pub fn add<L: AsRef<str>>(
        &mut self,
        name: &str,
        help: &str,
        samples: impl IntoIterator<Item = (L, f64)>,
    ) {
        let kind = match name.ends_with("_total") {
            true => "counter",
            false => "gauge",
        };
        let name = format!("slurmyard_{name}");
        self.0 += &format!("# HELP {name} {help}\n# TYPE {name} {kind}\n");
        for (labels, value) in samples {
            let _ = match labels.as_ref() {
                "" => writeln!(self.0, "{name} {value}"),
                labels => writeln!(self.0, "{name}{{{labels}}} {value}"),
            };
        }
    }

    pub fn one(&mut self, name: &str, help: &str, value: Option<f64>) {
        self.add(name, help, value.map(|value| ("", value)));
    }
}
