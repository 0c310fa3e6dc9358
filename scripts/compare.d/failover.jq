# The targets of scripts/compare-failover.

include "table";

def copy($load; $at_least):
  { name: "rebuild \($load), copy", measured: figure("rebuild-\($load)"; .value),
    baseline: figure("fio-write"; .value), against: "fio", scale: 1e6, unit: " MB/s", $at_least };

def lines($row):
  if $row == "sequencer" then
    ("x1", "x10") as $size
    | { name: "sequencer \($size), suspicion to token",
        measured: figure("sequencer-\($size)"; .value), unit: " ms", at_most: 10 },
      { name: "sequencer \($size), kill -9 to token",
        measured: figure("sequencer-\($size)"; .from_fault), unit: " ms" }
  elif $row == "rebuild" then
    { name: "rebuild loaded, appends kept", measured: figure("rebuild-loaded"; .share),
      scale: 0.01, unit: "%", at_least: 50,
      note: (if any(.load_ended_early) then
        "The load filled the drives before a rebuild ended, which flatters that copy." else null end) },
    copy("loaded"; 0.2),
    copy("idle"; 0.6)
  elif $row == "holes" then
    { name: "holes", measured: figure("holes"; .value), unit: " timeouts", at_most: 3 }
  elif $row == "steady" then
    { name: "steady, epoch changes in \($steady_s) s", measured: (runs("steady") | total(.value)),
      at_most: 0 }
  else
    ("sequencer", "head", "tail") as $role
    | { name: "\($row) \($role), longest gap", measured: figure($row; .[$role]), unit: " ms",
        at_most: (200 + if $row == "kill" then 0 else runs($row)[0].suspicion end) }
  end;

report(lines($rows | split(" ")[]))
