# The targets of scripts/compare-coordination.

include "table";

def lines($row):
  if $row == "ledger" then
    { name: "ledger adds", measured: figure("ledger"; .value), baseline: figure("appends"; .value),
      against: "appends", scale: 1e3, unit: "K/s", at_least: 0.8 }
  elif $row == "lock" then
    { name: "acquire, p50", measured: figure("acquire"; .p50), baseline: figure("append"; .p50) },
    { name: "hand-over, mean", measured: figure("hand-over"; .mean_gap),
      baseline: figure("append"; .mean_gap) }
    | . + { against: "one append", unit: " µs", at_most: 2 }
  elif $row == "queue" then
    { name: "messages", measured: figure("queue"; .value), scale: 1e3, unit: "K/s", at_least: 30 },
    { name: "  with a backlog of \($backlog)", measured: figure("backlog"; .value), scale: 1e3,
      unit: "K/s", at_least: 30 },
    # Not growing is taken to mean within a fifth.
    { name: "  its CPU a message", measured: figure("backlog"; .cpu), baseline: figure("queue"; .cpu),
      against: "no backlog", unit: " µs", at_most: 1.2 }
  else
    { name: "64 workers", measured: figure("workers-64"; .value),
      baseline: figure("workers-1"; .value), against: "one", unit: "/s", at_least: 50 }
  end;

report(lines($rows | split(" ")[]))
