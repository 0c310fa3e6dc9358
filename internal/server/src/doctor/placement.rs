//! Where a drive or a network card sits, seen from the CPUs that a server may use.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use crate::doctor::Finding;
use crate::doctor::kernel::{Kernel, read, read_cpus};

/// A file of the PCI function that a device hangs from.
fn of_bus(device: &Path, name: &str) -> Option<PathBuf> {
    device.ancestors().map(|folder| folder.join(name)).find(|path| path.exists())
}

/// The device's NUMA node and that node's CPUs, on a machine that has several.
fn home(kernel: &Kernel, device: &Path) -> Option<(u32, BTreeSet<usize>)> {
    read_cpus(kernel.path("sys/devices/system/node/online")).filter(|nodes| nodes.len() > 1)?;
    let node = read(of_bus(device, "numa_node")?)?.parse().ok()?;
    Some((node, read_cpus(kernel.path(format!("sys/devices/system/node/node{node}/cpulist")))?))
}

pub(crate) fn memory(kernel: &Kernel, device: &Path, cpus: &[usize]) -> Finding {
    let Some((node, near)) = home(kernel, device) else {
        return Finding::ok("NUMA", "every CPU is as near to it as any other");
    };
    let far = cpus.iter().filter(|cpu| !near.contains(cpu)).count();
    Finding::ok("NUMA", format!("it is on node {node}, and {far} of the {} allowed CPUs are not", cpus.len())).warn_if(
        far > 0,
        format!(
            "run one node for each NUMA node, with that one's drives: `numactl -N {node} -m {node}`, or \
             NUMAPolicy=bind, NUMAMask={node} and CPUAffinity=numa in its unit"
        ),
    )
}

pub(crate) fn interrupts(kernel: &Kernel, device: &Path, cpus: &[usize]) -> Finding {
    let lines = of_bus(device, "msi_irqs").and_then(|folder| fs::read_dir(folder).ok());
    let target = |line: fs::DirEntry| {
        read_cpus(kernel.path("proc/irq").join(line.file_name()).join("effective_affinity_list"))
    };
    let lines = Vec::from_iter(lines.into_iter().flatten().flatten().filter_map(target));
    let targets = BTreeSet::from_iter(lines.iter().flatten());
    if targets.is_empty() {
        return Finding::ok("interrupts", "it has none of its own");
    }
    let found = Finding::ok(
        "interrupts",
        format!("lines: {}; CPUs that take them: {}", lines.len(), targets.len()),
    );
    let spread = "run irqbalance, or set /proc/irq/*/smp_affinity_list";
    match home(kernel, device) {
        Some((node, near)) if !targets.iter().any(|cpu| near.contains(cpu)) => {
            found.warn(format!("none is on its NUMA node, {node}; {spread}"))
        }
        // One line is for administration, so two are a single queue.
        _ => found.warn_if(
            lines.len() > 2 && targets.len() == 1 && cpus.len() > 1,
            format!("one CPU takes them all; {spread}"),
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::doctor::Grade;

    fn grades(cpus: &[usize], targets: [&str; 3]) -> [Grade; 2] {
        let (_root, kernel) = Kernel::with_files(&[
            ("sys/devices/system/node/online", "0-1"),
            ("sys/devices/system/node/node1/cpulist", "4-6,9"),
            ("sys/devices/pci/numa_node", "1"),
            ("sys/devices/pci/msi_irqs/30", "msix"),
            ("sys/devices/pci/msi_irqs/31", "msix"),
            ("sys/devices/pci/msi_irqs/32", "msix"),
            ("proc/irq/30/effective_affinity_list", targets[0]),
            ("proc/irq/31/effective_affinity_list", targets[1]),
            ("proc/irq/32/effective_affinity_list", targets[2]),
        ]);
        let device = kernel.path("sys/devices/pci/nvme/nvme0/nvme0n1");
        [memory, interrupts].map(|check| check(&kernel, &device, cpus).grade)
    }

    #[test]
    fn far_cpus_and_crowded_or_far_interrupts_are_warned_of() {
        use Grade::{Ok, Warning};
        assert_eq!(grades(&[4, 9], ["4", "5", "9"]), [Ok, Ok]);
        assert_eq!(grades(&[3, 4], ["4", "4", "4"]), [Warning, Warning]);
        assert_eq!(grades(&[4, 5], ["0", "1", "2"]), [Ok, Warning]);
    }
}
