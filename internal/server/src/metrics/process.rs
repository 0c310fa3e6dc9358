//! The metrics of the process, under the names that Prometheus's own libraries use.

use std::sync::atomic::Ordering::Relaxed;
use std::time::SystemTime;

use milonga_protocol::tls::Credentials;
use procfs::process::{LimitValue, Process};

use crate::metrics::MetricsPage;
use crate::process::stderr::LINES_DROPPED;

pub(crate) fn describe(
    tls: Option<&Credentials>,
    page: &mut MetricsPage,
) -> procfs::ProcResult<()> {
    if let Some(Ok(expiry)) = tls.map(|tls| tls.expiry().duration_since(SystemTime::UNIX_EPOCH)) {
        page.gauge("milonga_certificate_expiry_timestamp_seconds", "When its certificate ends.")
            .set(expiry.as_secs());
    }
    page.counter("milonga_log_lines_dropped_total", "Log lines that standard error did not take.")
        .set(LINES_DROPPED.load(Relaxed));
    let process = Process::myself()?;
    let (stat, ticks) = (process.stat()?, procfs::ticks_per_second() as f64);
    page.counter("process_cpu_seconds_total", "User and system CPU time.")
        .real(&[], (stat.utime + stat.stime) as f64 / ticks);
    page.gauge("process_resident_memory_bytes", "Resident memory.")
        .set(stat.rss * procfs::page_size());
    page.gauge("process_open_fds", "Open file descriptors.").set(process.fd_count()? as u64);
    if let LimitValue::Value(limit) = process.limits()?.max_open_files.soft_limit {
        page.gauge("process_max_fds", "The limit on those.").set(limit);
    }
    Ok(())
}
