//! A client's scans of a map, page by page, while amounts move between its keys.
//!
//! The amounts of a branch add up to zero. An account with an even number lasts, and the others
//! come and go.

use fastrand::Rng;
use futures_util::future::join3;
use milonga_objects::{Map, Scan};
use milonga_runtime::{Error, Runtime, Server, Transaction};
use tokio::time::sleep;

use super::scene::{Bug, Check, Milestone, Scene};
use crate::cluster::seed::pick;
use crate::cluster::{SUSPICION, TICK};
use crate::objects::clients::repeat;

const MAP: &str = "accounts";
const BRANCHES: u8 = 3;
const NUMBERS: u8 = 8;

/// A branch, and a number within it.
type Account = (u8, u8);
type Accounts = Map<Account, i64>;

fn lasting(branch: u8) -> impl DoubleEndedIterator<Item = Account> {
    (0..NUMBERS).step_by(2).map(move |number| (branch, number))
}

/// Opens the lasting accounts, and offers the map to remote readers.
pub(super) async fn found(runtime: &Runtime, server: &Server) -> Result<(), Error> {
    let (map, mut tx): (Accounts, _) = (runtime.open(MAP).await?, runtime.begin());
    for account in (0..BRANCHES).flat_map(lasting) {
        map.put_in(&mut tx, &account, &0)?;
    }
    tx.commit().await?;
    server.offer(map.handle()).await
}

/// Goes on until it is dropped.
pub(super) async fn work(scene: &Scene, runtime: &Runtime, mut rng: Rng) -> Result<(), Error> {
    let (hosted, remote): (Accounts, Accounts) =
        (runtime.open(MAP).await?, runtime.open_remote(MAP).await?);
    let scans = |map, rng, milestone| {
        repeat(rng, SUSPICION / 2, async move |rng| {
            match rng.bool() {
                true => scan_by_moments(scene, map, rng).await,
                false => scan_at_one_moment(scene, map, rng).await,
            }
            .map(|()| scene.note(milestone))
        })
    };
    join3(
        repeat(rng.fork(), SUSPICION / 8, async |rng| transfer(&hosted, rng).await),
        scans(&hosted, rng.fork(), Milestone::Scan),
        scans(&remote, rng.fork(), Milestone::RemoteScan),
    )
    .await;
    Ok(())
}

/// Moves all that one account has, and one more, to another. One that need not last is closed.
async fn transfer(map: &Accounts, rng: &mut Rng) -> Result<(), Error> {
    let (branch, from) = (rng.u8(..BRANCHES), rng.u8(..NUMBERS));
    let (from, to) = ((branch, from), (branch, (from + rng.u8(1..NUMBERS)) % NUMBERS));
    let mut tx = map.handle().runtime().begin();
    let mut total = 0;
    for account in [from, to] {
        total += map.get_in(&mut tx, &account).await?.unwrap_or(0);
    }
    if from.1.is_multiple_of(2) {
        map.put_in(&mut tx, &from, &-1)?;
        total += 1;
    } else {
        map.delete_in(&mut tx, &from)?;
    }
    map.put_in(&mut tx, &to, &total)?;
    tx.commit().await.map(drop)
}

/// A scan of one branch, and what it has given.
struct Pass {
    branch: u8,
    is_reversed: bool,
    limit: usize,
    scan: Scan<Account>,
    found: Vec<(Account, i64)>,
}

impl Pass {
    fn draw(rng: &mut Rng) -> Self {
        let (branch, is_reversed) = (rng.u8(..BRANCHES), rng.bool());
        let scan = match rng.bool() {
            true => Scan::prefix(&(branch,)),
            false => Scan::range((branch, 0)..(branch + 1, 0)),
        };
        let scan = if is_reversed { scan.rev() } else { scan };
        Self { branch, is_reversed, limit: rng.usize(1..=4), scan, found: Vec::new() }
    }

    /// Reads the next page, and says whether more may follow.
    async fn turn(&mut self, map: &Accounts, tx: Option<&mut Transaction>) -> Result<bool, Error> {
        let page = match tx {
            Some(tx) => map.page_in(tx, &mut self.scan, self.limit).await?,
            None => map.page(&mut self.scan, self.limit).await?,
        };
        self.found.extend_from_slice(&page);
        Ok(page.len() == self.limit)
    }

    fn check_keys(&self, scene: &Scene) {
        let mut keys = Vec::from_iter(self.found.iter().map(|(account, _)| *account));
        if self.is_reversed {
            keys.reverse();
        }
        let is_whole = keys.is_sorted_by(|one, next| one < next)
            && keys.iter().all(|(branch, _)| *branch == self.branch)
            && lasting(self.branch).all(|account| keys.contains(&account));
        scene.require(Check::Pages, is_whole, || self.describe());
    }

    fn describe(&self) -> String {
        format!("pages of {} of branch {} gave {:?}", self.limit, self.branch, self.found)
    }
}

async fn scan_by_moments(scene: &Scene, map: &Accounts, rng: &mut Rng) -> Result<(), Error> {
    let mut pass = Pass::draw(rng);
    let start = pass.scan.clone();
    while pass.turn(map, None).await? {
        sleep(TICK * pick(rng, &[0, 4, 12])).await;
        if scene.has(Bug::ResumedByCount) {
            pass.scan = start.clone();
            map.page(&mut pass.scan, pass.found.len()).await?;
        } else if let Some((last, _)) = pass.found.last().filter(|_| rng.bool()) {
            pass.scan = start.clone().after(last);
        }
    }
    pass.check_keys(scene);
    Ok(())
}

async fn scan_at_one_moment(scene: &Scene, map: &Accounts, rng: &mut Rng) -> Result<(), Error> {
    let (mut pass, mut tx) = (Pass::draw(rng), map.handle().runtime().begin());
    while pass.turn(map, (!scene.has(Bug::PagesOutside)).then_some(&mut tx)).await? {
        sleep(TICK * pick(rng, &[0, 0, 4])).await;
    }
    pass.check_keys(scene);
    let total: i64 = pass.found.iter().map(|(_, amount)| amount).sum();
    scene.require(Check::OneMoment, total == 0, || pass.describe());
    Ok(())
}
