//! The cluster that a workload runs against.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::{LocalBoxFuture, join_all};
use milonga_local::{ClusterOptions, Endpoint, LocalCluster, Machine, wait_for};
use milonga_protocol::transport::Socket;
use milonga_protocol::wire::{Layout, Space, SpaceOp, Status, UnitId, UnitStatus};
use tokio_util::sync::CancellationToken;

use crate::{Error, ExtraConnections, GivenCluster, Platform, Result};

/// Long enough for a failover, so that a run can span one.
const EPOCH_PATIENCE: Duration = Duration::from_secs(10);

/// A cluster that was started for a run, or one that the run is a guest on.
pub struct Testbed {
    pub(crate) endpoint: Endpoint,
    pub(crate) owned: Option<LocalCluster>,
    platform: Option<Platform>,
    pub(crate) given: Option<GivenCluster>,
    pub(crate) stop: CancellationToken,
    pub(crate) extra_connections: ExtraConnections,
    /// They are only held. The lock lets threads share the testbed.
    _extra_sockets: Mutex<Vec<Box<dyn Socket>>>,
}

impl Testbed {
    /// Starts a cluster that workloads may do anything to.
    pub fn temporary(
        platform: &Platform,
        options: ClusterOptions,
    ) -> LocalBoxFuture<'_, Result<Self>> {
        Box::pin(async move {
            let cluster = platform.start(options).await?;
            let guest = Self::given(cluster.endpoint(), CancellationToken::new());
            Ok(Self { owned: Some(cluster), platform: Some(platform.clone()), ..guest })
        })
    }

    /// A cluster that others use too. Cancelling `stop` ends a workload early and tidily, with
    /// [`Error::Interrupted`]. Dropping the workload instead would leave entries and holes.
    pub fn given(endpoint: Endpoint, stop: CancellationToken) -> Self {
        Self {
            endpoint,
            owned: None,
            platform: None,
            given: None,
            stop,
            extra_connections: ExtraConnections::default(),
            _extra_sockets: Mutex::default(),
        }
    }

    /// This testbed, with what its reports say of a cluster that was given.
    pub(crate) async fn surveyed(self) -> Result<Self> {
        let layout = self.layout().await?;
        let open = layout.extents.last().map_or(&[][..], |extent| &extent.chains);
        let units = open.iter().flat_map(|chain| &chain.units);
        let nodes = BTreeSet::from_iter(units.filter_map(|id| Some(&layout.member(*id)?.node)));
        let versions = self.node_statuses(&layout).await.into_iter().map(|status| status.version);
        let given = GivenCluster {
            name: self.endpoint.name.clone(),
            sequencer: layout.sequencer.as_ref().map(|sequencer| sequencer.address.to_string()),
            nodes: nodes.len(),
            chains: open.len(),
            copies: open.iter().map(|chain| chain.units.len()).min().unwrap_or(0),
            versions: BTreeSet::from_iter(versions).into_iter().collect(),
        };
        Ok(Self { given: Some(given), ..self })
    }

    /// This testbed, with extra connections to each of its servers for as long as it lasts.
    pub async fn with_extra_connections(self, extra_connections: ExtraConnections) -> Result<Self> {
        if extra_connections == ExtraConnections::default() {
            return Ok(self);
        }
        Ok(Self {
            extra_connections,
            _extra_sockets: extra_connections.open_all(&self.endpoint).await?.into(),
            ..self
        })
    }

    /// Where the cluster runs, if it was started for the run.
    pub fn platform(&self) -> Option<&Platform> {
        self.platform.as_ref()
    }

    /// How many times slower its hardware has been made.
    pub(crate) fn scale(&self) -> f64 {
        self.platform().map_or(1.0, Platform::scale)
    }

    /// The machines for load to come from. A cluster that was given has none.
    pub fn client_hosts(&self) -> &[Machine] {
        self.owned.as_ref().map_or(&[], LocalCluster::client_hosts)
    }

    pub(crate) fn is_shared(&self) -> bool {
        self.owned.is_none()
    }

    /// The cluster, for a workload that kills servers or takes tokens without writing them.
    pub(crate) fn own(&mut self) -> Result<&mut LocalCluster> {
        let shared = || Error::Settings("this workload runs only on a temporary cluster".into());
        self.owned.as_mut().ok_or_else(shared)
    }

    /// The layout that is being served.
    pub(crate) fn layout(&self) -> LocalBoxFuture<'_, Result<Arc<Layout>>> {
        Box::pin(async move {
            Ok(wait_for("the cluster served no epoch", EPOCH_PATIENCE, || self.endpoint.serving())
                .await?)
        })
    }

    /// The state of each unit that is in a chain of `layout` and answers.
    pub(crate) async fn units(&self, layout: &Layout) -> BTreeMap<UnitId, UnitStatus> {
        let statuses = self.node_statuses(layout).await.into_iter();
        statuses.flat_map(|status| status.units).map(|unit| (unit.id, unit)).collect()
    }

    /// The same for their nodes.
    fn node_statuses<'a>(&'a self, layout: &'a Layout) -> LocalBoxFuture<'a, Vec<Status>> {
        Box::pin(async move {
            let holders = layout.shares().flat_map(|share| share.chain.holders());
            let mut nodes: Vec<_> =
                holders.filter_map(|id| Some(&layout.member(id)?.node)).collect();
            nodes.sort();
            nodes.dedup();
            let dialer = self.endpoint.dialer();
            let ask = async |node: &_| dialer.peer(Clone::clone(node)).status().await;
            join_all(nodes.into_iter().map(ask)).await.into_iter().flatten().collect()
        })
    }

    /// What the sequencer says of the log's space, once the drives have been counted.
    pub(crate) fn space(&self) -> LocalBoxFuture<'_, Result<Space>> {
        let ask = async || {
            let layout = self.endpoint.serving().await?;
            let sequencer = layout.sequencer.as_ref().ok_or("no sequencer has started")?;
            let peer = self.endpoint.dialer().peer(sequencer.address.clone());
            let (space, _) = peer.space(SpaceOp::Ask).await.map_err(|it| it.to_string())?;
            if space.capacity > 0 { Ok(space) } else { Err("its capacity is zero".to_owned()) }
        };
        Box::pin(
            async move { Ok(wait_for("the drives were not counted", EPOCH_PATIENCE, ask).await?) },
        )
    }

    /// The bytes of entries that the log has room for before its fullest open chain is full, less
    /// what the sequencer keeps in reserve.
    pub(crate) async fn free_bytes(&self) -> Result<u64> {
        let layout = self.layout().await?;
        let units = self.units(&layout).await;
        let open = layout.extents.last().map_or(&[][..], |extent| &extent.chains);
        let open_units = open.iter().flat_map(|chain| &chain.units);
        let least = open_units.filter_map(|id| Some(units.get(id)?.free_bytes)).min();
        Ok((least.unwrap_or(0) * open.len() as u64).saturating_sub(self.space().await?.reserved))
    }
}
