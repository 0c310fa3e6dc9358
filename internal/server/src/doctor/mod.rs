//! Checks of a machine, for what decides speed and safety.
//!
//! A check changes no setting and no stored byte, and every finding that
//! is not in order has its remedy.

mod cpus;
mod drive;
mod finding;
mod kernel;
mod limits;
mod placement;
mod reach;

use std::net::IpAddr;
use std::path::PathBuf;

pub use self::finding::{Finding, Grade};
use self::kernel::Kernel;
pub use self::reach::{certificate, reach};

/// Checks this machine, these drives of it, and the network cards that have these addresses.
pub fn examine(drives: &[PathBuf], addresses: &[IpAddr]) -> Vec<Finding> {
    let (kernel, cpus) = (Kernel::running(), crate::reactor::allowed_cpus().unwrap_or_default());
    let mut findings = vec![limits::io_uring(), limits::locked_memory(), limits::open_files()];
    findings.push(cpus::governor(&kernel, &cpus));
    let mut devices = Vec::new();
    for path in drives {
        let (found, disk) = drive::examine(&kernel, path);
        findings.extend(found);
        devices.extend(disk.map(|disk| (path.display().to_string(), disk)));
    }
    devices.extend(kernel.network_cards(addresses));
    for (name, device) in &devices {
        findings.push(placement::memory(&kernel, device, &cpus).of(name));
        findings.push(placement::interrupts(&kernel, device, &cpus).of(name));
    }
    findings
}
