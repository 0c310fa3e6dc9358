//! Searching for an order that explains what callers were told, with `porcupine-rs`.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use porcupine_rs::{Model, Operation, check_operations};

use super::verdict::{Verdict, require};
use crate::objects::Milestone;
use crate::objects::history::{History, Moment, Op, Outcome};
use crate::objects::model::{Change, KEYS, Query, Step, Store};

/// The limit of a search is in steps, so that a seed replays.
const MAX_STEPS: i64 = 300_000;
/// Each open call can double a search, and one with an unknown outcome is open for ever. So the
/// first searches give such calls only this many moments. Only the last can refute a history.
const GRACES: [Moment; 3] = [60, 250, Moment::MAX];

#[derive(Clone)]
struct Serial;

/// A call with an unknown outcome races with a twin that calls it off.
#[derive(Clone, Debug)]
struct Call {
    id: usize,
    op: Op,
    is_twin: bool,
    steps_left: Arc<AtomicI64>,
}

impl Model for Serial {
    /// With the races of which only one side has run.
    type State = (Store, BTreeSet<usize>);
    type Op = Call;
    type Metadata = ();

    fn init() -> Self::State {
        Self::State::default()
    }

    fn step((store, races): &Self::State, call: &Call) -> (bool, Self::State) {
        let (mut races, outcome) = (races.clone(), call.op.outcome);
        let has_lost = races.remove(&call.id);
        races.extend((outcome == Outcome::Unknown && !has_lost).then_some(call.id));
        let after = match outcome {
            _ if call.steps_left.fetch_sub(1, Ordering::Relaxed) <= 0 => None,
            _ if has_lost || call.is_twin => Some(store.clone()),
            Outcome::Done | Outcome::Unknown => store.after(&call.op.steps),
            Outcome::NotDone | Outcome::Conflict => {
                store.after(&call.op.steps).map(|_| store.clone())
            }
        };
        (after.is_some(), (after.unwrap_or_default(), races))
    }
}

/// Whether there is an order, or none if the search ran out of steps.
fn search_with(ops: &[Op], grace: Moment) -> Option<bool> {
    let (steps_left, mut all) = (Arc::new(AtomicI64::new(MAX_STEPS)), Vec::new());
    for (id, op) in ops.iter().enumerate() {
        let is_unknown = op.outcome == Outcome::Unknown;
        let ended = if is_unknown { op.began.saturating_add(grace) } else { op.ended };
        for is_twin in is_unknown.then_some(true).into_iter().chain([false]) {
            all.push(Operation::<Serial> {
                client_id: None,
                call_time: op.began.into(),
                return_time: ended.into(),
                op: Call { id, op: op.clone(), is_twin, steps_left: steps_left.clone() },
                metadata: None,
            });
        }
    }
    let is_found = check_operations(&all);
    (is_found || steps_left.load(Ordering::Relaxed) > 0).then_some(is_found)
}

fn search(ops: impl Iterator<Item = Op>, history: &mut History) -> Option<bool> {
    let matters = |op: &Op| {
        let takes_effect = matches!(op.outcome, Outcome::Done | Outcome::Unknown);
        op.steps.iter().any(|step| takes_effect || matches!(step, Step::Read(..)))
    };
    let (ops, mut verdict) = (Vec::from_iter(ops.filter(matters)), None);
    for grace in GRACES {
        verdict = search_with(&ops, grace);
        if verdict == Some(true) {
            break;
        }
    }
    if verdict.is_none() {
        history.note(Milestone::SearchAbandoned);
    }
    verdict
}

/// Strict serializability is the linearizability of all the tables as one object.
pub(super) fn whole(ops: &[Op], history: &mut History) -> Verdict {
    let Some(is_found) = search(ops.iter().cloned(), history) else { return Ok(()) };
    history.note(Milestone::OrderFound);
    require(is_found, || "the calls have no serial order".into())
}

pub(super) fn each_key(ops: &[Op], history: &mut History) -> Verdict {
    let tables = BTreeSet::from_iter(ops.iter().flat_map(|op| &op.steps).map(Step::table));
    for (table, key) in tables.into_iter().flat_map(|table| (0..KEYS).map(move |key| (table, key)))
    {
        let get = Query::Get(key);
        let narrow = |step: &Step| match step {
            _ if step.table() != table => None,
            Step::Read(_, Query::Len, _) => None,
            Step::Read(_, query, rows) => {
                query.keys().contains(&key).then(|| Step::Read(table, get, get.answer(rows)))
            }
            Step::Write(_, Change::Clear) => Some(Step::Write(table, Change::Remove(key))),
            Step::Write(_, change) => change.touches(get).then(|| step.clone()),
        };
        let ops =
            ops.iter().map(|op| Op { steps: op.steps.iter().filter_map(narrow).collect(), ..*op });
        let is_refuted = search(ops, history) == Some(false);
        require(!is_refuted, || format!("key {key} of table {table} is not linearizable"))?;
    }
    Ok(())
}
