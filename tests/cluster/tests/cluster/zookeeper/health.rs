//! What monitors see of a gateway that has lost the log.

use milonga_control::{ClusterStatus, MemberRole, State};
use milonga_protocol::wire::Address;
use milonga_zookeeper::registry;

use super::Site;
use crate::support::eventually;
use crate::watching::{get, unhealthy};

#[tokio::test]
async fn a_gateway_is_unhealthy_and_down_for_as_long_as_it_has_lost_the_log() {
    let (site, other) = tokio::join!(Site::start(), Site::start());
    // Nothing else that a test starts listens on this address, so the port stays free.
    let free = std::net::TcpListener::bind("127.0.0.22:0").unwrap().local_addr().unwrap();
    let metrics: Address = free.to_string().parse().unwrap();
    let gateway = site.gateway(&format!("--log-timeout 1s --metrics {metrics}")).await;
    // `status` reads the list of gateways from a log, so it is asked of one that stays up.
    registry::register(&other.runtime().await, &gateway.address, "zookeeper").await.unwrap();
    let shows = |status: &ClusterStatus, state| {
        let wanted = (MemberRole::Zk, Some(gateway.process.pid()), state);
        status.members.iter().any(|it| (it.role, it.pid, it.state) == wanted)
    };

    site.cluster.pause_all().unwrap();
    unhealthy(&metrics, "has lost the log").await;
    let status = other.cli.until(|status| shows(status, State::Down)).await;
    assert!(status.warnings.iter().any(|it| it.contains("has lost the log")), "{status:?}");

    site.cluster.resume_all().unwrap();
    eventually(async || match get(&metrics, "/health").await {
        (200, _) => Ok(()),
        other => Err(other),
    })
    .await;
    other.cli.until(|status| shows(status, State::Active)).await;
}
