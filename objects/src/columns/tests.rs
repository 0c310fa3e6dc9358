use fastrand::Rng;
use milonga_runtime::encoding::encode;

use super::*;

fn apply(cells: &mut ColumnsView, batch: ColumnBatch) -> Result<Vec<bool>, i64> {
    cells.apply(ColumnsUpdate(ColumnsOp::Write(batch.writes)), Place::PENDING)
}

/// A row, as `super/name=value@timestamp`.
fn show(cells: &ColumnsView, row: &str) -> String {
    let show = |Column { super_column, name, value, timestamp }| {
        let group = super_column.map_or(String::new(), |group| group + "/");
        format!("{group}{name}={}@{timestamp}", value.escape_ascii())
    };
    Vec::from_iter(cells.columns(&ColumnScope::from(row).0).into_iter().map(show)).join(" ")
}

#[test]
fn the_higher_timestamp_wins_then_a_delete_and_then_the_greater_unsigned_value() {
    let mut cells = ColumnsView::default();
    let ties =
        ColumnBatch::at(-1).put("r", "a", [0x7f]).put("r", "a", [0x80]).put("r", "a", [0x7f, 0]);
    assert_eq!(apply(&mut cells, ties), Ok(vec![true, true, false]));
    assert_eq!(show(&cells, "r"), r"a=\x80@-1");
    let later = ColumnBatch::at(1).delete("r", "a").put("r", "a", "x").then_at(2).put("r", "a", "");
    assert_eq!(apply(&mut cells, later), Ok(vec![true, false, true]));
    assert_eq!(show(&cells, "r"), "a=@2");
}

#[test]
fn a_delete_of_a_row_or_super_column_hides_all_at_or_below_it_and_nothing_beside_it() {
    let mut cells = ColumnsView::default();
    let mut batch = ColumnBatch::at(5).put("r", "a", "1").put(("r", "s"), "b", "2");
    batch = batch.put(("r", "s\0"), "c", "3").put("r\0", "列", "4");
    batch = batch.then_at(7).put(("r", "s"), "d", "5").then_at(5).delete_all(("r", "s"));
    apply(&mut cells, batch).unwrap();
    assert_eq!(show(&cells, "r"), "a=1@5 s/d=5@7 s\0/c=3@5");
    let late = ColumnBatch::at(6).delete_all("r").put(("r", "t"), "e", "6");
    assert_eq!(apply(&mut cells, late), Ok(vec![true, false]));
    assert_eq!([show(&cells, "r"), show(&cells, "r\0")], ["s/d=5@7", "列=4@5"]);
}

fn draw(rng: &mut Rng) -> ColumnBatch {
    (0..rng.usize(1..4)).fold(ColumnBatch::at(0), |batch, _| {
        let [row, group, name] = [(); 3].map(|()| ["", "a", "a\0"][rng.usize(..3)]);
        let scope =
            if rng.bool() { ColumnScope::from(row) } else { ColumnScope::from((row, group)) };
        let batch = batch.then_at(rng.i64(-2..3));
        match rng.u8(..8) {
            0 => batch.delete_all(scope),
            1 | 2 => batch.delete(scope, name),
            _ => batch.put(scope, name, vec![rng.u8(126..130); rng.usize(..3)]),
        }
    })
}

#[test]
fn batches_leave_the_same_bytes_in_any_order_however_often_they_are_applied() {
    let mut rng = Rng::with_seed(0);
    for _ in 0..500 {
        let mut batches = Vec::from_iter((0..rng.usize(..20)).map(|_| draw(&mut rng)));
        let result = |batches: &[ColumnBatch]| {
            let mut cells = ColumnsView::default();
            batches.iter().for_each(|batch| drop(apply(&mut cells, batch.clone())));
            encode(&cells).unwrap()
        };
        let expected = result(&batches);
        batches.extend_from_within(..rng.usize(..=batches.len()));
        rng.shuffle(&mut batches);
        assert_eq!(result(&batches), expected);
    }
}

#[test]
fn a_replacement_wins_or_loses_whole() {
    let mut cells = ColumnsView::default();
    let mut batch = ColumnBatch::at(5).replace("r", [("a", "9"), ("b", "1")]);
    batch = batch.replace("r", [("a", "1"), ("c", "9")]).then_at(4).put("r", "d", "late");
    batch = batch.replace("r", [("e", "late")]);
    assert_eq!(apply(&mut cells, batch), Ok(vec![true, true, false, false]));
    assert_eq!(show(&cells, "r"), "a=1@5 c=9@5");
    let deleted = ColumnBatch::at(6).delete("r", "a").replace("r", [("f", "tie")]);
    assert_eq!(apply(&mut cells, deleted), Ok(vec![true, false]));
}

#[test]
fn a_horizon_drops_only_the_tombstones_below_it_and_refuses_a_batch_whole() {
    let horizon = |cells: &mut ColumnsView, at| {
        cells.apply(ColumnsUpdate(ColumnsOp::Horizon(at)), Place::PENDING)
    };
    let kept = ColumnBatch::at(1).put("r", "a", "1").then_at(5).delete("r", "b");
    let (mut cells, mut expected) = (ColumnsView::default(), ColumnsView::default());
    apply(&mut cells, kept.clone().then_at(4).delete("r", "c").delete_all("gone")).unwrap();
    apply(&mut expected, kept).unwrap();
    expected.horizon = Some(5);
    horizon(&mut cells, 5).unwrap();
    assert_eq!(horizon(&mut cells, 4), Err(5));
    assert_eq!(
        apply(&mut cells, ColumnBatch::at(9).put("r", "d", "").then_at(4).put("r", "c", "")),
        Err(5)
    );
    assert_eq!(encode(&cells), encode(&expected));
}

#[test]
fn timestamps_follow_the_clock_and_rise_when_it_stands_or_steps_back() {
    let timestamps = batch::Timestamps::new();
    let given = [100, 100, 100, 7, 500, 0].map(|clock| timestamps.next(clock));
    assert_eq!(given, [100, 101, 102, 103, 500, 501]);
}

#[test]
fn of_the_batches_that_a_process_makes_now_each_beats_those_before_it() {
    let (mut cells, batches) = (ColumnsView::default(), [(); 200].map(|()| ColumnBatch::now()));
    // The values fall, so that the earlier batch would win a tie.
    for (batch, value) in batches.into_iter().zip((0..=u8::MAX).rev()) {
        assert_eq!(apply(&mut cells, batch.put("r", "a", [value])), Ok(vec![true]));
    }
}
