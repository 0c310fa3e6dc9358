//! What an experiment says of itself.

use serde::Serialize;

/// One figure of the report.
#[derive(Serialize)]
pub(super) struct Experiment {
    /// What it is called on the command line.
    pub(super) id: &'static str,
    /// What it shows.
    pub(super) title: &'static str,
    /// What is run.
    pub(super) method: &'static str,
    /// Whether its claims are the paper's. If not, they are what Milonga's design leads to expect.
    pub(super) in_paper: bool,
}

impl Experiment {
    /// The folder of its runs' histograms.
    pub(super) fn folder(&self) -> String {
        format!("{}.runs", self.id)
    }

    /// Whether `name` stands for it, as `8` does for `8-left` and the rest.
    pub(super) fn answers_to(&self, name: &str) -> bool {
        let plain =
            |name: &str| name.to_lowercase().replace(|letter: char| !letter.is_alphanumeric(), "");
        let name = plain(name);
        let name = name.strip_prefix("figure").or(name.strip_prefix("fig")).unwrap_or(&name);
        plain(self.id) == name || self.id.split('-').next() == Some(name)
    }
}
