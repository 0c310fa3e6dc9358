//! Working for as long as the keeper's own sequencer is the active one.

use std::cell::RefCell;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use milonga_client::Client;
use milonga_objects::{Config, Error, Runtime};
use milonga_protocol::transport::{Dialer, Latest, Peers};
use milonga_protocol::wire::{Address, Epoch, Layout};
use tokio::time::{Instant, sleep_until};

use crate::duty::Duty;
use crate::objects::keep_objects;
use crate::{LatestCensus, census, directory, retention};

/// How long each request for the next layout waits.
const WATCH: Duration = Duration::from_secs(20);
/// The least time between two such requests that give none.
const RETRY: Duration = Duration::from_millis(50);

/// Runs beside every sequencer, and is idle beside a standby.
pub struct Keeper {
    sequencer: Address,
    dialer: Dialer,
    census: LatestCensus,
    /// The latest that its sequencer has had.
    layout: Latest<Option<Arc<Layout>>>,
}

impl Keeper {
    /// The keeper of the sequencer at this address. `dialer` must have an admin's rights, and gives
    /// its client a network and credentials too.
    pub fn new(sequencer: Address, dialer: Dialer, census: LatestCensus) -> Self {
        Self { sequencer, dialer, census, layout: Latest::new(None) }
    }

    /// Runs until it is dropped.
    pub fn run(self) -> LocalBoxFuture<'static, Infallible> {
        self.run_with(Config::default)
    }

    /// [`Keeper::run`], where `config` is called for each runtime that it makes.
    pub fn run_with(
        self,
        config: impl Fn() -> Config + 'static,
    ) -> LocalBoxFuture<'static, Infallible> {
        self.start(Box::new(config))
    }

    fn start(self, config: Box<dyn Fn() -> Config>) -> LocalBoxFuture<'static, Infallible> {
        async move {
            tokio::select! {
                biased;
                never = self.follow_layout() => never,
                never = self.serve_terms(&*config) => never,
            }
        }
        .boxed_local()
    }

    async fn follow_layout(&self) -> Infallible {
        let sequencer = self.dialer.peer(self.sequencer.clone());
        loop {
            let again = Instant::now() + RETRY;
            match sequencer.layout(self.epoch(), WATCH.into()).await {
                Ok(Some(layout)) => self.layout.update(|latest| *latest = Some(layout)),
                _ => sleep_until(again).await,
            }
        }
    }

    fn epoch(&self) -> Epoch {
        self.layout.get().map_or(Epoch(0), |layout| layout.epoch)
    }

    /// Which term a layout belongs to, if this keeper is on duty in it. What a runtime has played is
    /// no longer true after a restore or an accepted loss, so either ends a term.
    fn term(&self, layout: &Option<Arc<Layout>>) -> Option<u32> {
        let layout = layout.as_ref().filter(|layout| !layout.is_restoring())?;
        (layout.sequencer.as_ref()?.address == self.sequencer).then_some(layout.losses)
    }

    async fn serve_terms(&self, config: &dyn Fn() -> Config) -> Infallible {
        loop {
            self.layout.wait_for(|layout| self.term(layout).is_some()).await;
            let (term, duty) = (self.term(&self.layout.get()), self.duty("connect"));
            self.census.begin();
            tokio::select! {
                biased;
                () = self.layout.wait_for(|layout| self.term(layout) != term) => self.census.end(),
                never = duty.repeat(|| self.work(config())) => return never,
            }
        }
    }

    /// Ends when it needs a new runtime.
    async fn work(&self, config: Config) -> Result<(), Error> {
        let runtime = Runtime::new(self.connect().await?, config.keep_views_for(Duration::ZERO));
        let peers = RefCell::new(Peers::new(self.dialer.clone()));
        let sequencers = || {
            let Some(layout) = self.layout.get() else { return Vec::new() };
            let mut peers = peers.borrow_mut();
            peers.advance(&layout);
            layout.sequencers.iter().map(|address| peers.get(address)).collect()
        };
        let holders = || self.census.get().map(|census| census.holders()).unwrap_or_default();
        let (counting, retaining) = (self.duty("count streams"), self.duty("enforce retention"));
        let tending = self.duty("look after objects");
        let never = tokio::select! {
            biased;
            () = directory::destroyed(runtime.client()) => return Ok(()),
            never = retaining.repeat(|| retention::enforce(&runtime, &retaining)) => never,
            never = counting.repeat(|| census::keep(&runtime, &self.census, || self.epoch())) => never,
            never = tending.repeat(|| keep_objects(&runtime, &sequencers, &holders)) => never,
        };
        match never {}
    }

    async fn connect(&self) -> Result<Client, Error> {
        let config = milonga_client::Config::new(self.sequencer.as_str());
        let config = config.network(self.dialer.network.clone());
        let config = self.dialer.tls.iter().fold(config, |config, tls| config.tls(tls.folder()));
        Ok(Client::connect_with(config).await?)
    }

    fn duty(&self, what: &'static str) -> Duty<'_> {
        Duty::new(what, &self.census)
    }
}
