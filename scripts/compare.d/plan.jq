# The targets of scripts/compare-plan.

include "table";

# Entries of 4 KiB that the two drives of a node of tango-2013 can take, with no overhead at all.
def pair_ceiling: 2 * 45e6 / 4096;

def lines($row):
  if $row == "scaling" then
    ( (1, 9) as $pairs
      | runs("pairs-\($pairs)")[0] as $run
      | { name: "\($pairs) × 2 nodes, appends", measured: figure("pairs-\($pairs)"; .value),
          baseline: {value: ($pairs * pair_ceiling / $run.scale)}, against: "drives", unit: "/s",
          at_least: 0.9 } ),
    { name: "9 pairs against 1", measured: figure("pairs-9"; .value),
      baseline: figure("pairs-1"; .value), against: "1 pair", unit: "/s", at_least: 8,
      note: "pairs: \(runs("pairs-9")[0]["label"])." }
  else
    { name: "\($row), planned ceiling", measured: figure("\($row)-plan"; .value),
      baseline: figure($row; .value), against: "run", unit: "/s", at_least: 0.85, at_most: 1.15,
      note: "\($row): \(runs($row)[0]["label"]); the plan's bottleneck is \(runs("\($row)-plan")[0].bottleneck)." },
    { name: "\($row), planned p99", measured: figure("\($row)-p99-plan"; .value),
      baseline: figure("\($row)-p99"; .value), against: "run", scale: 1000, unit: " ms",
      at_least: 0.5, at_most: 2 }
  end;

report(lines($rows | split(" ")[]))
