# The targets of scripts/compare-zookeeper.

include "table";

def both($row; field):
  { measured: figure($row; field), baseline: figure("zookeeper-\($row)"; field), against: "ZooKeeper" };

def rate($row; $name; $at_least):
  both($row; .value) + { $name, scale: 1e3, unit: "K/s", $at_least },
  both($row; .p99) + { name: "  p99", scale: 1e3, unit: " ms" },
  both($row; .generator_busy) + { name: "  generator's CPU, of one core", scale: 0.01, unit: "%" };

def lines($row):
  if $row == "write" then rate($row; "setData, 100 B"; 10)
  elif $row == "large" then rate($row; "setData, 4 KiB"; 3)
  elif $row == "read" then rate($row; "getData"; 5)
  elif $row == "single" then
    both($row; .p50) + { name: "one write at a time, median", at_most: 1 },
    both($row; .p99) + { name: "  p99" }
    | . + { scale: 1e3, unit: " ms" }
  else
    { name: "resident memory, \($znodes) znodes", measured: figure($row; .value),
      baseline: figure("zookeeper-heap"; .value), against: "ZooKeeper's live heap", at_most: 0.5 },
    both($row; .value) + { name: "  against its resident memory", at_most: 0.5 },
    both($row; .peak) + { name: "  at their peaks" }
    | . + { scale: 1e6, unit: " MB" }
  end;

report(lines($rows | split(" ")[]))
