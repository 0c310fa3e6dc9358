//! `GET /metrics` and `GET /health`.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;
use std::{io, thread};

use hyper::body::Incoming;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use milonga_protocol::tls::Credentials;
use milonga_protocol::transport::Quota;
use milonga_protocol::transport::Socket;
use milonga_protocol::wire::{Address, Rights};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Mutex;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::metrics::{Health, MetricsPage, Subject, process};

const MAX_CONNECTIONS: usize = 256;
const CONNECTIONS_PER_HOST: usize = 16;
/// The life of a connection, which carries one request.
const CONNECTION_TIME: Duration = Duration::from_secs(10);
const MAX_REQUEST_BYTES: usize = 16 << 10;
/// How long a server has to answer its own exporter.
const PATIENCE: Duration = Duration::from_secs(2);
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

struct Exporter {
    subject: Box<dyn Subject>,
    tls: Option<Credentials>,
    /// A scrape of a sequencer calls every server, so only one runs at a time.
    scraping: Mutex<()>,
}

/// Serves at `address` for the rest of the process's life. With credentials, it takes only the
/// certificates that may monitor the cluster.
pub fn export(
    address: &Address,
    tls: Option<Credentials>,
    subject: Box<dyn Subject>,
) -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let listener = std::net::TcpListener::bind(address.as_str())?;
    listener.set_nonblocking(true)?;
    let listener = (runtime.enter(), TcpListener::from_std(listener)?).1;
    let exporter = Arc::new(Exporter { subject, tls, scraping: Mutex::default() });
    let serve = move || runtime.block_on(exporter.accept(listener));
    thread::Builder::new().name("metrics".into()).spawn(serve).map(drop)
}

impl Exporter {
    async fn accept(self: Arc<Self>, listener: TcpListener) -> Infallible {
        let (mut tasks, quota) = (JoinSet::new(), Quota::new(CONNECTIONS_PER_HOST));
        loop {
            let Ok((socket, peer)) = listener.accept().await else {
                sleep(ACCEPT_RETRY).await;
                continue;
            };
            while tasks.try_join_next().is_some() {}
            let Some(permit) = quota.admit(peer.ip()).filter(|_| tasks.len() < MAX_CONNECTIONS)
            else {
                continue;
            };
            let exporter = self.clone();
            tasks.spawn(async move {
                if let Ok(Err(error)) = timeout(CONNECTION_TIME, exporter.converse(socket)).await {
                    tracing::debug!("closing {peer}'s connection for metrics: {error}");
                }
                drop(permit);
            });
        }
    }

    async fn converse(&self, socket: TcpStream) -> io::Result<()> {
        let socket: Box<dyn Socket> = match &self.tls {
            None => Box::new(socket),
            Some(tls) => match tls.accept(socket).await? {
                (socket, role) if role.may(Rights::Monitor) => Box::new(socket),
                (_, role) => return Err(io::Error::other(format!("a {role} may not read them"))),
            },
        };
        let service =
            service_fn(|request| async { Ok::<_, Infallible>(self.respond(request).await) });
        let mut http = http1::Builder::new();
        http.keep_alive(false).half_close(true).max_buf_size(MAX_REQUEST_BYTES);
        http.serve_connection(TokioIo::new(socket), service).await.map_err(io::Error::other)
    }

    async fn respond(&self, request: Request<Incoming>) -> Response<String> {
        let (status, text) = match request.uri().path() {
            _ if ![Method::GET, Method::HEAD].contains(request.method()) => {
                (StatusCode::METHOD_NOT_ALLOWED, "use GET\n".into())
            }
            "/metrics" => match self.scrape().await {
                Ok(text) => (StatusCode::OK, text),
                Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, format!("{error}\n")),
            },
            "/health" => match self.examine(&mut MetricsPage::default()).await {
                Ok(None) => (StatusCode::OK, "ok\n".into()),
                Ok(Some(warning)) => (StatusCode::OK, format!("ok\nwarning: {warning}\n")),
                Err(why) => (StatusCode::SERVICE_UNAVAILABLE, format!("{why}\n")),
            },
            _ => (StatusCode::NOT_FOUND, "there are /metrics and /health\n".into()),
        };
        let mut response = Response::new(text);
        *response.status_mut() = status;
        response
            .headers_mut()
            .insert(CONTENT_TYPE, HeaderValue::from_static(prometheus::TEXT_FORMAT));
        response
    }

    async fn examine(&self, page: &mut MetricsPage) -> Health {
        let health = timeout(PATIENCE, self.subject.examine(page)).await;
        health.unwrap_or_else(|_| Err(format!("no answer in {PATIENCE:?}")))
    }

    async fn scrape(&self) -> prometheus::Result<String> {
        let (_alone, mut page) = (self.scraping.lock().await, MetricsPage::default());
        let about = [("role", self.subject.role()), ("version", env!("CARGO_PKG_VERSION"))];
        page.gauge("milonga_build_info", "The server's role and release.").labelled(&about, 1);
        let is_healthy = self.examine(&mut page).await.is_ok();
        page.gauge("milonga_healthy", "Whether the server passes its health check.")
            .flag(is_healthy);
        self.subject.describe(&mut page).await;
        if let Some(tls) = &self.tls {
            page.gauge("milonga_certificates_revoked", "Certificates that it knows to be revoked.")
                .set(tls.revocations() as u64);
            page.gauge(
                "milonga_credentials_ok",
                "Whether it can use all of its folder as it is now.",
            )
            .flag(tls.problems().is_empty());
        }
        if let Err(error) = process::describe(self.tls.as_ref(), &mut page) {
            tracing::warn!("the process's own metrics are left out: {error}");
        }
        page.text()
    }
}
