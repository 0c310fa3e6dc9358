//! The metrics of a server's busiest clients.

use std::time::Duration;

use milonga_protocol::wire::{ClientConnection, Introduction};
use milonga_server::metrics::MetricsPage;
use tokio::time::timeout;

use super::Watched;
use super::label::label;
use crate::clients::load::{ClientLoad, host};

const SHOWN: usize = 10;
const PATIENCE: Duration = Duration::from_secs(1);

/// A client here is a program on a host. A process id would make new series at every restart.
///
/// They are rates, since the sum of connections that come and go would not be a counter.
pub(super) async fn describe(subject: &Watched, page: &mut MetricsPage) {
    let server = subject.dialer.peer(subject.address.clone());
    // The health check tells of a server that does not answer.
    let Ok(Ok(list)) = timeout(PATIENCE, server.clients()).await else { return };
    let key = |it: &ClientConnection| {
        (it.introduction.as_ref().map(|it| it.program.clone()).unwrap_or_default(), host(it.peer))
    };
    for load in ClientLoad::by(&[list], Introduction::own().process, key).iter().take(SHOWN) {
        let program = label(load.program.as_deref().unwrap_or_default());
        let host = load.hosts.first().map(ToString::to_string).unwrap_or_default();
        let (labels, rates) = (&[("program", &*program), ("host", &host)], &load.rates);
        for (name, help, rate) in [
            ("requests", "Its requests.", rates.requests_per_s),
            ("refusals", "Those that were refused.", rates.refusals_per_s),
            ("appends", "The offsets that it was granted.", rates.appends_per_s),
            ("received_bytes", "The bytes of its requests.", rates.bytes_in_per_s),
            ("sent_bytes", "The bytes of their answers.", rates.bytes_out_per_s),
        ] {
            let help = format!("One of the busiest clients, since the last scrape. {help}");
            page.gauge(&format!("milonga_client_{name}_per_second"), &help).real(labels, rate);
        }
    }
}
