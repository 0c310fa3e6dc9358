//! What came of one fault. The field names are the JSON's.

use bytesize::ByteSize;
use serde::Serialize;

use super::victim::{ServerFault, Victim};
use crate::Summary;
use crate::report::LabelledLines;
use crate::report::text::{bandwidth, milliseconds};
use crate::words::{counted, grouped, rounded};
use crate::workload::audit::AuditResult;

#[derive(Debug, Serialize)]
pub(crate) struct FaultRecovery {
    /// Who failed.
    pub(crate) role: Victim,
    /// How.
    pub(crate) fault: ServerFault,
    /// The longest time between two acknowledged appends, from the fault on. None if idle.
    pub(crate) longest_gap_ms: Option<f64>,
    /// How long a silent server had before it was suspected.
    pub(crate) suspicion_timeout_ms: f64,
    /// From a controller's decision to the start of the next epoch's sequencer, as it logged it.
    pub(crate) reconfiguration_ms: Option<f64>,
    /// From the closing of a killed sequencer's connections, which is when it is suspected, until
    /// a client had a token from its successor.
    pub(crate) first_token_ms: Option<f64>,
    /// The same from just before any fault of a sequencer, which no suspicion can precede.
    pub(crate) first_token_after_fault_ms: Option<f64>,
    /// From the fault until an epoch was served in which every range had all its copies.
    pub(crate) full_strength_ms: f64,
    /// Epochs that began from the fault on.
    pub(crate) epoch_changes: u64,
    /// The rate of appends before the fault.
    pub(crate) appends_per_s_before: Option<f64>,
    /// The copying of a lost node's ranges.
    pub(crate) rebuild: Option<Rebuild>,
    /// The check of the whole log.
    #[serde(flatten)]
    pub(crate) verdict: AuditResult,
    /// The appends, before the fault and after.
    #[serde(flatten)]
    pub(crate) summary: Summary,
}

/// The copying of a lost node's ranges, from its eviction to full strength.
#[derive(Debug, Serialize)]
pub(crate) struct Rebuild {
    /// How long it took.
    pub(crate) took_ms: f64,
    /// The payload that the node held.
    pub(crate) copied_bytes: u64,
    /// That, over the time.
    pub(crate) copy_bytes_per_s: Option<f64>,
    /// The CPU time of this machine's servers meanwhile, for each entry that was copied.
    pub(crate) cpu_us_per_entry: Option<f64>,
    /// The share of the time that this machine's CPUs were idle.
    pub(crate) idle_share: Option<f64>,
    /// The rate of appends meanwhile, for as long as they went on.
    pub(crate) appends_per_s: Option<f64>,
    /// That, over their rate before the fault.
    pub(crate) append_share: Option<f64>,
    /// Whether the load used up its budget first, so that the end of the copy had no rival.
    pub(crate) load_ended_early: bool,
}

impl FaultRecovery {
    pub(super) fn describe(&self, lines: &mut LabelledLines) {
        lines.add_heading(format!("{} of the {}", self.fault, self.role));
        if let Some(gap) = self.longest_gap_ms {
            lines.add("  longest gap", milliseconds(gap));
        }
        if let Some(took) = self.reconfiguration_ms {
            lines.add(
                "  new epoch",
                format!("{} from the controller's decision", milliseconds(took)),
            );
        }
        if let Some(took) = self.first_token_after_fault_ms {
            let suspected =
                self.first_token_ms.map(|it| format!("{} from suspicion, ", milliseconds(it)));
            let faulted = format!("{} from the fault", milliseconds(took));
            lines.add("  first token", suspected.unwrap_or_default() + &faulted);
        }
        let epochs = counted(self.epoch_changes, "epoch change");
        lines.add("  whole after", format!("{} and {epochs}", milliseconds(self.full_strength_ms)));
        let mut rates = Vec::new();
        rates.extend(self.appends_per_s_before.map(|rate| format!("{}/s before", rounded(rate))));
        if let Some(rebuild) = &self.rebuild {
            let mut copy =
                format!("{} in {}", ByteSize(rebuild.copied_bytes), milliseconds(rebuild.took_ms));
            copy.extend(rebuild.copy_bytes_per_s.map(|rate| format!(", {}", bandwidth(rate))));
            copy.extend(
                rebuild.load_ended_early.then_some(" (the load filled the drives meanwhile)"),
            );
            lines.add("  rebuild", copy);
            rates.extend(rebuild.appends_per_s.zip(rebuild.append_share).map(|(rate, share)| {
                format!("{}/s ({:.0}%) during the rebuild", rounded(rate), share * 100.0)
            }));
        }
        rates.push(counted(self.summary.errors, "error"));
        let is_idle = self.longest_gap_ms.is_none();
        lines.add("  appends", if is_idle { "none: idle".into() } else { rates.join(", ") });
        let AuditResult { verified, lost, doubled } = self.verdict;
        lines.add(
            "  verified",
            format!("{} entries, {lost} lost, {doubled} doubled", grouped(verified)),
        );
    }
}
