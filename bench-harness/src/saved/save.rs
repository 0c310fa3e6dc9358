//! Writing the files of a run, and of a comparison.

use std::path::Path;

use super::{Comparison, Run, pretty, write};
use crate::latency::hlog;
use crate::{Result, html};

impl Run {
    /// Writes its files into a directory that exists.
    pub fn save(&self, directory: &Path) -> Result<()> {
        let save = |extension: &str, bytes: &[u8]| {
            write(directory, &format!("{}.{extension}", self.workload), bytes)
        };
        save("json", pretty(self).as_bytes())?;
        save("hlog", &hlog::write(&self.summary))?;
        save("hgrm", self.summary.latency_us.to_hgrm().as_bytes())?;
        for (step, latency) in &self.summary.steps_us {
            save(&format!("{}.hgrm", step.name()), latency.to_hgrm().as_bytes())?;
        }
        save("html", html::of_run(self).as_bytes())
    }
}

impl Comparison {
    /// Writes `compare.json` and `compare.html` into a directory that exists.
    pub fn save(&self, directory: &Path) -> Result<()> {
        write(directory, "compare.json", pretty(self).as_bytes())?;
        write(directory, "compare.html", html::of_comparison(self).as_bytes())
    }
}
