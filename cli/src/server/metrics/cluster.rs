//! The metrics of a whole cluster, which every sequencer gives.

use milonga_control::{ClusterStatus, State};
use milonga_server::metrics::MetricsPage;

use super::Watched;

pub(super) async fn describe(subject: &Watched, page: &mut MetricsPage) {
    let status =
        ClusterStatus::gather(&subject.dialer, std::slice::from_ref(&subject.address)).await;
    let holds = |test: fn(&ClusterStatus) -> bool| status.as_ref().is_ok_and(test);
    page.gauge("milonga_cluster_healthy", "Whether it is replicated, writable and can fail over.")
        .flag(holds(|it| it.healthy));
    page.gauge("milonga_cluster_replicated", "Whether every entry has all its copies, undamaged.")
        .flag(holds(|it| it.replicated));
    page.gauge("milonga_cluster_writable", "Whether appends are taken.")
        .flag(holds(|it| it.writable));
    status.iter().for_each(|status| describe_status(status, page));
}

fn describe_status(status: &ClusterStatus, page: &mut MetricsPage) {
    page.gauge("milonga_cluster_epoch", "The latest epoch.").set(status.epoch.0);
    page.gauge("milonga_cluster_tail", "The next offset.").set(status.tail.0);
    page.gauge("milonga_cluster_scrubbed", "The offset that the background scrub has reached.")
        .set(status.scrubbed.0);
    page.gauge("milonga_cluster_format", "The stored format that is enabled.")
        .set(status.format.into());
    page.gauge("milonga_cluster_layout_bytes", "The size of the layout.").set(status.layout_bytes);
    page.gauge("milonga_cluster_layout_limit_bytes", "The size at which failover stops.")
        .set(status.layout_limit_bytes);
    page.gauge("milonga_cluster_rebuild_paused", "Whether an operator has paused rebuilds.")
        .flag(status.rebuild_rate == Some(0));
    page.gauge(
        "milonga_cluster_rebuild_short_of_room",
        "Whether no drive has room for a lost copy.",
    )
    .flag(status.rebuild_lacks_room);
    for member in &status.members {
        let (role, address) = (member.role.to_string(), ("member", member.address.as_str()));
        page.gauge("milonga_cluster_member_up", "Whether a server answers this sequencer.")
            .labelled(&[address, ("role", &role)], member.pid.is_some().into());
        for drive in &member.drives {
            let labels = &[address, ("drive", &drive.path)];
            page.gauge(
                "milonga_cluster_drive_down",
                "Whether a drive is silent, failed or evicted.",
            )
            .labelled(labels, (drive.state == State::Down).into());
            if let Some(percent) = drive.rebuilt_percent {
                page.gauge("milonga_cluster_drive_rebuilt_ratio", "How far a drive's rebuild is.")
                    .real(labels, f64::from(percent) / 100.0);
            }
        }
    }
}
