//! Real machines, reached through the system's `ssh`.
//!
//! All that is started or made on one is tied to the input of an `ssh` process, which ends with
//! this one. So cleaning up needs no connection of its own, and no destructor.

mod folder;
mod inventory;
mod login;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::sync::Mutex;

pub(super) use self::folder::Folder;
use self::inventory::{Inventory, Server};
pub(super) use self::login::Login;
use super::{Machine, Seat, Site};
use crate::{Error, Result, Shape};

/// By default, sshd starts to refuse logins when ten are under way, as they can be at a jump host.
const LOGINS_AT_ONCE: usize = 8;

/// The machines of an inventory.
#[derive(Debug)]
pub(super) struct Fleet {
    pub(super) inventory: Inventory,
    /// Those that have the program, which is copied once for all clusters.
    installed: Mutex<BTreeMap<String, Machine>>,
}

impl Fleet {
    pub(super) fn load(inventory: &Path) -> Result<Self> {
        Ok(Self { inventory: Inventory::load(inventory)?, installed: Mutex::default() })
    }

    /// Takes the machines that a cluster needs, and leaves the others alone.
    pub(super) async fn site(&self, shape: &Shape, binary: &Path) -> Result<Site> {
        let Inventory { sequencer, clients, port, .. } = &self.inventory;
        let mut servers = self.inventory.nodes();
        if servers.len() < shape.nodes() {
            return Err(Error::Settings(format!(
                "this run needs {} nodes, spares included, and the inventory has {}",
                shape.nodes(),
                servers.len()
            )));
        }
        servers.truncate(shape.nodes());
        servers.push(sequencer.get_ref());

        let mut installed = self.installed.lock().await;
        let destinations = servers.iter().map(|it| &it.ssh).chain(clients.iter().map(|it| &it.ssh));
        let new: BTreeSet<_> = destinations.filter(|it| !installed.contains_key(*it)).collect();
        let install =
            |it: &String| Machine::install(self.login(it), self.inventory.directory(), binary);
        let machines = some_at_once(new.into_iter().map(install).collect()).await?;
        installed.extend(machines.into_iter().map(|machine| (machine.name().into(), machine)));

        let seats = servers.iter().map(|server| self.seat(server, installed[&server.ssh].clone()));
        let mut nodes = some_at_once(seats.collect()).await?;
        let sequencer = nodes.pop().expect("it was pushed last");
        let mut clients: Vec<_> = clients.iter().map(|it| installed[&it.ssh].clone()).collect();
        if clients.is_empty() {
            clients.push(Machine::this(binary));
        }
        Ok(Site { first_port: Some(*port as u16), ..Site::new(sequencer, nodes, clients) })
    }

    async fn seat(&self, server: &Server, machine: Machine) -> Result<Seat> {
        let folder = Folder::make(self.login(&server.ssh), self.inventory.directory()).await?;
        folder.check_drives(&server.erase).await?;
        Ok(Seat {
            rack: Some(server.rack.clone()),
            erasable: server.erase.clone(),
            folder: Some(folder.into()),
            ..Seat::new(machine, server.host().into())
        })
    }

    fn login(&self, destination: &str) -> Login {
        Login { destination: destination.into(), config: self.inventory.ssh_config.clone() }
    }
}

/// The results of the logins, in order.
async fn some_at_once<T>(logins: Vec<impl Future<Output = Result<T>>>) -> Result<Vec<T>> {
    stream::iter(logins).buffered(LOGINS_AT_ONCE).try_collect().await
}
