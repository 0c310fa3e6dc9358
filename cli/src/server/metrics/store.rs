//! The layout store, as a sequencer's controller finds it.

use std::time::SystemTime;

use milonga_control::StoreVerdict;
use milonga_server::metrics::MetricsPage;

use super::Watched;

pub(super) async fn examine(
    subject: &Watched,
    page: &mut MetricsPage,
) -> Result<Option<String>, String> {
    let reports = subject.dialer.peer(subject.address.clone()).reports().await;
    let mut reports = reports.map_err(|error| error.to_string())?.into_iter();
    let health = reports.find(|report| report.controller == subject.address).map(|it| it.store);
    page.gauge("milonga_layout_store_up", "Whether the store would take this sequencer's layout.")
        .flag(health.as_ref().is_some_and(|health| health.fault.is_none()));
    let health = health.ok_or("its controller has yet to read the layout store")?;
    if let Some((_, end)) = health.certificate {
        page.gauge(
            "milonga_etcd_certificate_expiry_timestamp_seconds",
            "When the first certificate ends that calls to etcd depend on.",
        )
        .set(end);
    }
    match StoreVerdict::of(&health, SystemTime::now()) {
        StoreVerdict::Well => Ok(None),
        StoreVerdict::Ailing(warning) => Ok(Some(warning)),
        StoreVerdict::Unfit(why) => Err(why),
    }
}
