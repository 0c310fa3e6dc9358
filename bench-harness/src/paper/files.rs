//! A study's folder: `results.json`, `report.html`, each chart's SVG and each run's `.hlog`.

use std::fs;
use std::path::Path;

use milonga_local::Doing;

use super::{Figure, Study, Verdict, page};
use crate::saved::{pretty, read, write, write_logs};
use crate::{Error, Result};

const RESULTS: &str = "results.json";
pub(super) const REPORT: &str = "report.html";

impl Figure {
    /// Writes its charts and its histograms into a directory that exists.
    pub(super) fn save(&self, directory: &Path) -> Result<()> {
        for (number, chart) in (1..).zip(&self.charts) {
            let name = format!("{}.{number}.svg", self.experiment.id);
            write(directory, &name, chart.svg().as_bytes())?;
        }
        write_logs(&directory.join(self.experiment.folder()), &self.logs)
    }

    fn is_whole_in(&self, directory: &Path) -> bool {
        self.verdict != Verdict::Failed
            && self.runs.iter().all(|run| directory.join(&run.hlog).is_file())
    }
}

impl Study {
    /// Writes the rest, once its figures are saved.
    pub(super) fn save(&self, directory: &Path) -> Result<()> {
        // An interruption must not cost the figures that the old results have.
        let (draft, results) = (format!("{RESULTS}.new"), directory.join(RESULTS));
        write(directory, &draft, pretty(self).as_bytes())?;
        fs::rename(directory.join(draft), &results).doing_to("write", &results)?;
        write(directory, REPORT, page::render(self).as_bytes())
    }

    /// The study in `directory` with the figures that are whole there, or this one if it has none.
    pub(super) fn resume(self, directory: &Path) -> Result<Self> {
        let path = directory.join(RESULTS);
        if !path.exists() {
            return Ok(self);
        }
        let refuse = |why: String| {
            let path = path.display();
            Error::Settings(format!(
                "the study in {path} cannot be resumed: {why}; give another --out"
            ))
        };
        let mut earlier: Self =
            serde_json::from_str(&read(&path)?).map_err(|why| refuse(why.to_string()))?;
        let mut conditions = earlier.conditions().into_iter().zip(self.conditions());
        if let Some(((name, then), (_, now))) = conditions.find(|(then, now)| then != now) {
            return Err(refuse(format!("its {name} was {then:?}, and is now {now:?}")));
        }
        if earlier.testbed.profile_toml != self.testbed.profile_toml {
            return Err(refuse("its profile has changed".into()));
        }
        earlier.figures.retain(|figure| figure.is_whole_in(directory));
        Ok(earlier)
    }

    /// What the pieces of a study must share, since its report states each once.
    fn conditions(&self) -> [(&'static str, String); 7] {
        let either = |is: bool, yes: &str, no: &str| if is { yes } else { no }.to_owned();
        [
            ("format", self.format.to_string()),
            ("testbed", self.testbed.label.clone()),
            ("length", either(self.quick, "quick", "full")),
            ("version", self.host.version.clone()),
            ("build", either(self.host.debug_build, "debug", "release")),
            ("number of CPUs", self.host.cpus.to_string()),
            ("CPU", self.host.cpu.clone().unwrap_or_default()),
        ]
    }
}
