//! What must hold in every state, and what some state must show for a search to mean anything.

use stateright::Property;

use crate::cluster::{OFFSETS, Offset, UNITS, Unit};
use crate::entry::{Batch, Part, Value};
use crate::model::State;
use crate::scope::{Append, Feature, Scope};
use crate::unit::{Doubt, Slot};
use crate::writer::Writer;

pub(crate) const APPENDS_ARE_KEPT: &str = "an acknowledged append is at its offset, once";
pub(crate) const READS_ARE_FINAL: &str = "what was read never changes";
pub(crate) const COPIES_AGREE: &str = "units that are not evicted never hold different entries";
pub(crate) const PARTS_ARE_WHOLE: &str = "a part lands whole or not at all, unless it is damaged";
pub(crate) const ORDER_IS_KEPT: &str = "an ordered entry lands after the one before it";
pub(crate) const CONDITIONS_HOLD: &str = "a conditional append lands first on its stream";
pub(crate) const STREAMS_ARE_WHOLE: &str = "a stream's reader misses no entry";

pub(crate) fn of(scope: &Scope) -> Vec<Property<Scope>> {
    let mut all = vec![
        Property::always(APPENDS_ARE_KEPT, appends_are_kept),
        Property::always(READS_ARE_FINAL, reads_are_final),
        Property::always(COPIES_AGREE, copies_agree),
    ];
    let mut expect = |is_possible: bool, name, condition: fn(&Scope, &State) -> bool| {
        all.extend(is_possible.then(|| Property::sometimes(name, condition)));
    };
    let has = |append| scope.appends.contains(&append);
    expect(scope.reconfigurations > 0, "an append outlives the head", |_, state| {
        state.has_append_on(|chain| !chain.contains(&0))
    });
    expect(scope.reconfigurations > 0, "an append outlives the mirrors", |_, state| {
        state.has_append_on(|chain| chain == [0])
    });
    let entries = scope.appends.len() + usize::from(has(Append::Pair));
    expect(
        entries <= scope.offsets && !has(Append::Conditional),
        "every append is acknowledged",
        |scope, state| state.acknowledged().count() == scope.appends.len(),
    );
    expect(
        scope.offsets > 1 + usize::from(scope.appends == [Append::Pair]),
        "an append follows junk",
        |_, state| state.reads.first[0] == Some(Value::Junk) && state.acknowledged().count() > 0,
    );
    expect(scope.crashes > 0, "a head in doubt lacks what its mirror holds", |_, state| {
        let [head, mirror, _] = &state.cluster.stores;
        matches!(head.doubt, Doubt::Below(1..))
            && head.slots[0].is_gap()
            && mirror.slots[0].held().is_some()
    });
    expect(scope.crashes > 0, "a head's doubt ends, and it has an append", |_, state| {
        let is_sound = state.cluster.stores.iter().all(|store| store.doubt == Doubt::None);
        state.crashes > 0 && is_sound && state.has_append_on(|chain| chain[0] == 0)
    });
    let rebuilds = scope.has(Feature::Rebuilds) && scope.reconfigurations > 1;
    expect(rebuilds, "the old head rejoins at the end", |_, state| {
        state.has_append_on(|chain| chain.len() > 1 && chain.ends_with(&[0]))
    });
    expect(rebuilds && scope.copies < UNITS, "the spare is given a copy", |_, state| {
        state.has_append_on(|chain| chain == [0, 2]) && state.cluster.layouts[1].base > 0
    });
    expect(scope.has(Feature::Trims), "a trim overtakes an append", |_, state| {
        state.writers.iter().any(|writer| matches!(writer, Writer::Unknown(_)))
    });
    expect(scope.has(Feature::FullDrives), "a mirror is shed", |_, state| {
        state.cluster.evicted == [None; UNITS] && state.has_append_on(|chain| chain == [0])
    });
    expect(scope.has(Feature::Damage) && has(Append::Pair), "damage halves a part", |_, state| {
        state.acknowledged().any(|landed| landed.offsets().count() == 1)
    });
    expect(has(Append::Conditional), "a condition fails", |_, state| {
        state.writers.contains(&Writer::ConditionFailed)
    });
    expect(has(Append::Conditional), "a condition holds", |scope, state| {
        state.final_parts().any(|(_, part)| is_from(scope, part, Append::Conditional))
    });
    expect(scope.has(Feature::StreamReader), "a reader delivers past a gap", |_, state| {
        let reader = &state.stream_reader;
        reader.has_skipped_gap(&state.cluster) && reader.delivered.contains(&true)
    });

    let mut require = |is_relevant: bool, name, condition: fn(&Scope, &State) -> bool| {
        all.extend(is_relevant.then(|| Property::always(name, condition)));
    };
    require(has(Append::Pair), PARTS_ARE_WHOLE, parts_are_whole);
    require(has(Append::Ordered), ORDER_IS_KEPT, order_is_kept);
    require(has(Append::Conditional), CONDITIONS_HOLD, conditions_hold);
    require(scope.has(Feature::StreamReader), STREAMS_ARE_WHOLE, |_, state| {
        !state.finals().any(|(offset, value)| state.stream_reader.has_missed(offset, value))
    });
    all
}

impl State {
    fn acknowledged(&self) -> impl Iterator<Item = Batch> {
        self.writers.iter().filter_map(|writer| match writer {
            Writer::Acknowledged(landed) => Some(*landed),
            _ => None,
        })
    }

    /// What has been read.
    fn finals(&self) -> impl Iterator<Item = (Offset, Value)> {
        (0..OFFSETS).filter_map(|offset| Some((offset, self.reads.first[offset]?)))
    }

    fn final_parts(&self) -> impl Iterator<Item = (Offset, Part)> {
        self.finals().filter_map(|(offset, value)| Some((offset, value.part()?)))
    }

    /// Whether every serving unit has this at an offset, or says why it cannot give it.
    fn is_kept(&self, offset: Offset, value: Value) -> bool {
        self.cluster.serving(offset).all(|store| match store.slots[offset] {
            Slot::Held(held) => held == value,
            Slot::Damaged(_) | Slot::Trimmed => true,
            Slot::Empty => value == Value::Junk && offset < self.cluster.layout().base,
            Slot::Taken(_) => false,
        })
    }

    /// Whether an append of an earlier epoch is acknowledged on a chain that is now such a one.
    fn has_append_on(&self, is_wanted: fn(&[Unit]) -> bool) -> bool {
        let layout = self.cluster.layout();
        let mut offsets = self.acknowledged().flat_map(Batch::offsets);
        offsets.any(|offset| offset < layout.base && is_wanted(&layout.chains[offset]))
    }
}

fn is_from(scope: &Scope, part: Part, append: Append) -> bool {
    scope.appends[usize::from(part.writer)] == append
}

/// It is there once if no serving unit holds an entry that its writer has given up for lost.
fn appends_are_kept(scope: &Scope, state: &State) -> bool {
    let is_owned = |offset| {
        let mut parts =
            state.cluster.serving(offset).filter_map(|it| it.slots[offset].held()?.part());
        parts.all(|part| state.writers[usize::from(part.writer)].owns(part, offset))
    };
    let is_kept = |it: Batch| it.offsets().all(|offset| state.is_kept(offset, it.value));
    state.acknowledged().all(is_kept) && (0..scope.offsets).all(is_owned)
}

fn reads_are_final(_: &Scope, state: &State) -> bool {
    !state.reads.has_changed && state.finals().all(|(offset, value)| state.is_kept(offset, value))
}

/// This is what lets a reader ask only for presence, and a copy finish.
fn copies_agree(scope: &Scope, State { cluster, .. }: &State) -> bool {
    (0..scope.offsets).all(|offset| {
        let members = (0..UNITS).filter(|unit| cluster.evicted[*unit].is_none());
        let mut held = members.filter_map(|unit| cluster.stores[unit].slots[offset].held());
        held.next().is_none_or(|first| held.all(|value| value == first))
    })
}

fn parts_are_whole(_: &Scope, state: &State) -> bool {
    let is_whole = |part: Part| {
        part.offsets().all(|it| state.reads.first[it].is_none_or(|it| it == Value::Data(part)))
    };
    let has_all = |landed: Batch| landed.value.part().map(Batch::whole) == Some(landed);
    state.has_damage
        || state.final_parts().all(|(_, part)| is_whole(part)) && state.acknowledged().all(has_all)
}

fn order_is_kept(scope: &Scope, state: &State) -> bool {
    let mut ordered =
        state.final_parts().filter(|(_, part)| is_from(scope, *part, Append::Ordered));
    ordered.all(|(offset, part)| {
        state.final_parts().any(|(before, it)| it.writer + 1 == part.writer && before < offset)
    })
}

fn conditions_hold(scope: &Scope, state: &State) -> bool {
    let stream = state.final_parts().filter(|(_, part)| part.backpointer.is_some());
    !stream.skip(1).any(|(_, part)| is_from(scope, part, Append::Conditional))
}
