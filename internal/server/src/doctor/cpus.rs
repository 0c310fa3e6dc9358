//! How fast the CPUs are allowed to run.

use std::collections::BTreeSet;

use crate::doctor::Finding;
use crate::doctor::kernel::{Kernel, read};

pub(crate) fn governor(kernel: &Kernel, cpus: &[usize]) -> Finding {
    let of = |cpu| {
        read(kernel.path(format!("sys/devices/system/cpu/cpu{cpu}/cpufreq/scaling_governor")))
    };
    let governors = Vec::from_iter(BTreeSet::from_iter(cpus.iter().filter_map(of)));
    if governors.is_empty() {
        return Finding::ok("CPU governor", "the kernel does not set the frequency");
    }
    Finding::ok("CPU governor", governors.join(", ")).warn_if(
        governors != ["performance"],
        "a core that has slowed adds to the tail latency; run `cpupower frequency-set -g performance`",
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::doctor::Grade;

    #[test]
    fn only_the_allowed_cpus_count() {
        let (_root, kernel) = Kernel::with_files(&[
            ("sys/devices/system/cpu/cpu0/cpufreq/scaling_governor", "performance"),
            ("sys/devices/system/cpu/cpu1/cpufreq/scaling_governor", "powersave"),
        ]);
        let grades = [&[0][..], &[0, 1], &[2]].map(|cpus| governor(&kernel, cpus).grade);
        assert_eq!(grades, [Grade::Ok, Grade::Warning, Grade::Ok]);
    }
}
