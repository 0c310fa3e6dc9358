# The targets of scripts/compare-objects.

include "table";

def rate($row; $call; $at_least):
  { name: $row, measured: figure($row; .value), baseline: figure("zookeeper-\($call)"; .value),
    against: "ZooKeeper", scale: 1e3, unit: "K/s", $at_least },
  { name: "\($row), p99", measured: figure($row; .p99), scale: 1e3, unit: " ms", at_most: 10 };

def goodput($keys; $in_flight):
  { name: "goodput \($keys), 3 × \($in_flight) in flight",
    measured: figure("goodput-\($keys)-\($in_flight)"; .value), scale: 0.01, unit: "%" };

def lines($row):
  if $row == "tx" then rate("tx"; "write"; 20), cpu("tx")
  elif $row == "read" then rate("read"; "read"; 40)
  elif $row == "goodput" then
    goodput("uniform"; 1) + {at_least: 99}, goodput("zipf"; 1) + {at_least: 70}
  elif $row == "contention" then
    ("uniform", "zipf") as $keys | goodput($keys; 8, 16, 32, 64, 128, 256)
  elif $row == "select" then
    { name: "select, fetched", measured: figure("select"; .value), scale: 1e3, unit: " kB" }
    + ( { baseline: figure("select"; .object_bytes), against: "its entries", at_most: 1.2 },
        { baseline: figure("select"; .key_value_bytes), against: "its keys and values" } )
  elif $row == "open" then
    ("closed", "dropped") as $writer
    | figure("open"; .["\($writer)_short"]) as $short
    | figure("open"; .["\($writer)_long"]) as $long
    | { name: "open \($keys) keys, writer \($writer)", measured: $short, at_most: 2000 },
      { name: "  with ten times the history", measured: $long, at_most: 2000 },
      { name: "  and no slower", measured: $long, baseline: $short, against: "as loaded", at_most: 1 }
    | .unit = " ms"
  else
    { name: "churn, was full or refused a write", at_most: 0,
      measured: (runs("churn") | total(if .was_full or .errors > 0 then 1 else 0 end)) },
    # Flat is taken to mean that the last quarter's peak is within a tenth of the second quarter's.
    ( ("node", "host") as $who
      | { name: "churn, growth of \($who) memory", measured: figure("churn"; .["\($who)_rss_growth"]),
          unit: " ×", at_most: 1.1 } ),
    { name: "churn, write amplification", measured: figure("churn"; .write_amplification) }
  end;

def needless_aborts:
  map(select(.needless_aborts != null))
  | select(length > 0)
  | { name: "aborts with no rival, in all runs", measured: total(.needless_aborts), at_most: 0 };

report(lines($rows | split(" ")[]), needless_aborts)
