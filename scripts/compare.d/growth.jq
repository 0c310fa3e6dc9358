# The targets of scripts/compare-growth.

include "table";

def both($row; field):
  { measured: figure("\($row)-x10"; field), baseline: figure("\($row)-x1"; field), against: "a tenth" };

def lines($row):
  both($row; .cpu) + { name: "\($row), CPU time of a call", unit: " µs", at_most: 1.2 },
  both($row; .value) + { name: "  calls", scale: 1e3, unit: "K/s" };

report(lines($rows | split(" ")[]))
