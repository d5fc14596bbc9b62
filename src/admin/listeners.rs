//! The HTTP listeners, and the bounds on what a client can hold: connections, and time.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::ConnectInfo;
use hyper::server::conn::http1;
use hyper::service::{Service as _, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_io_timeout::TimeoutStream;
use tokio_rustls::TlsAcceptor;

use super::call::Api;
use super::history::History;
use super::json::Name;
use super::{metrics, routes};
use crate::limits::{HTTP_HEAD_BYTES, HTTP_LARGE_BODIES, HTTP_LISTINGS_MAX, HTTP_PATIENCE_MS};
use crate::runtime::{self, Addresses, Handle, StartError};

const PATIENCE: Duration = Duration::from_millis(HTTP_PATIENCE_MS);
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Service {
    Http,
    Https,
    Metrics,
}

impl Service {
    fn name(self) -> &'static str {
        match self {
            Self::Http => "HTTP",
            Self::Https => "HTTPS",
            Self::Metrics => "metrics",
        }
    }
}

#[derive(Default)]
pub struct Listeners(Vec<(Service, SocketAddr, std::net::TcpListener)>);

impl Listeners {
    pub fn bind(&mut self, service: Service, addresses: Addresses) -> Result<(), StartError> {
        let flag = format!("--{}-listen", service.name().to_lowercase());
        for (address, sockets) in runtime::bind_all(addresses, 1, &flag)? {
            self.0.extend(sockets.into_iter().map(|one| (service, address, one.into())));
        }
        Ok(())
    }

    /// Serves on a thread of its own, for as long as the process runs.
    pub fn serve(self, broker: &Arc<Handle>) -> Result<(), StartError> {
        self.spawn(broker.clone()).map_err(|error| {
            StartError::new(format!("cannot serve HTTP: {error}"), "Check this process's limits (ulimit -a)")
        })
    }

    fn spawn(self, broker: Arc<Handle>) -> io::Result<()> {
        if self.0.is_empty() {
            broker.drop_catalog();
            return Ok(());
        }
        let executor = tokio::runtime::Builder::new_current_thread().max_blocking_threads(1).enable_all().build()?;
        let entered = executor.enter();
        // Each has its own places, so that clients of the API can't crowd out a scrape.
        let site = |routes| Site {
            routes,
            places: Arc::new(Semaphore::new(broker.facts.http_connection_limit)),
            broker: broker.clone(),
        };
        let history = Arc::new(History::default());
        if self.0.iter().any(|(service, ..)| *service != Service::Metrics) {
            executor.spawn(history.clone().record(broker.clone()));
        }
        let api = site(routes::routes(Api {
            broker: broker.clone(),
            listeners: self.0.iter().map(|&(service, address, _)| (service, address)).collect(),
            node: Name(super::node::name().into()),
            history,
            vhost_edits: Default::default(),
            large_bodies: Arc::new(Semaphore::new(HTTP_LARGE_BODIES)),
            listings: Arc::new(Semaphore::new(HTTP_LISTINGS_MAX)),
            unread: Default::default(),
        }));
        let metrics = site(metrics::routes(broker.clone()));
        for (service, address, listener) in self.0 {
            listener.set_nonblocking(true)?;
            let site = if service == Service::Metrics { &metrics } else { &api };
            executor.spawn(site.clone().accept(TcpListener::from_std(listener)?, service));
            tracing::info!(%address, "listening for {}", service.name());
        }
        drop(entered);
        let run = move || executor.block_on(std::future::pending::<()>());
        std::thread::Builder::new().name("http".to_owned()).spawn(run).map(drop)
    }
}

#[derive(Clone)]
struct Site {
    routes: Router,
    places: Arc<Semaphore>,
    broker: Arc<Handle>,
}

impl Site {
    async fn accept(self, listener: TcpListener, service: Service) {
        loop {
            match listener.accept().await {
                Ok((socket, peer)) => {
                    let place = self.places.clone().acquire_owned().await;
                    let site = self.clone();
                    tokio::spawn(async move {
                        if let Err(error) = site.serve(socket, peer, service).await {
                            tracing::debug!(%peer, %error, "an HTTP connection failed");
                        }
                        drop(place);
                    });
                }
                Err(error) => {
                    tracing::warn!(%error, "cannot accept an HTTP connection");
                    sleep(PAUSE_AFTER_ERROR).await;
                }
            }
        }
    }

    async fn serve(self, socket: TcpStream, peer: SocketAddr, service: Service) -> io::Result<()> {
        let mut socket = TimeoutStream::new(socket);
        socket.set_write_timeout(Some(PATIENCE));
        let socket = Box::pin(socket);
        if service != Service::Https {
            return self.converse(socket, peer).await;
        }
        let acceptor = TlsAcceptor::from(self.broker.tls().expect("the options refuse HTTPS without a certificate"));
        self.converse(timeout(PATIENCE, acceptor.accept(socket)).await??, peer).await
    }

    async fn converse(self, stream: impl AsyncRead + AsyncWrite + Unpin, peer: SocketAddr) -> io::Result<()> {
        let routes = TowerToHyperService::new(self.routes);
        let answer = service_fn(|mut request| {
            request.extensions_mut().insert(ConnectInfo(peer));
            routes.call(request)
        });
        let mut http = http1::Builder::new();
        // The time for a head also runs while a connection is idle.
        http.timer(TokioTimer::new()).header_read_timeout(PATIENCE).max_header_size(HTTP_HEAD_BYTES);
        http.max_buf_size(HTTP_HEAD_BYTES);
        http.serve_connection(TokioIo::new(stream), answer).await.map_err(io::Error::other)
    }
}
