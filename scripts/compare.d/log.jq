# The targets of scripts/compare-log.

include "table";

def floor_of_one_append:
  figure("round-trip"; .value) as $trip | figure("fio-single"; .value) as $write
  | { baseline: {value: (3 * $trip.value + 2 * $write.value), stolen: ($trip.stolen or $write.stolen)},
      against: "3 × \($trip.value | round) + 2 × \($write.value | round)" };

def row($name):
  {$name} +
  if $name == "append" then
    { measured: figure("append"; .value), baseline: figure("fio-write"; .value),
      against: "fio", scale: 1e6, unit: " MB/s" }
    # Over 1 GB/s, a drive takes more than two cores can feed it.
    | .at_least = (if .baseline.value > 1e9 then 0.6 else 0.9 end)
  elif $name == "amplification" then
    { measured: figure("append"; .amplification), scale: 1, unit: "", at_most: 1.1 }
  elif $name == "read" then
    { measured: figure("read"; .value), baseline: figure("fio-read"; .value),
      against: "fio", scale: 1e3, unit: "K/s", at_least: 0.9 }
  elif $name == "single" then
    { measured: figure("single"; .value), unit: " µs", at_most: 1.3 } + floor_of_one_append
  elif $name == "tail" then
    { measured: figure("tail"; .value), baseline: figure("fio-tail"; .value),
      against: "fio", scale: 1e3, unit: " ms", at_most: 3 }
  elif $name == "echo" then
    { measured: figure("unpipelined"; .value), baseline: figure("echo"; .value),
      against: "echo", scale: 1e3, unit: "K/s", at_least: 0.9,
      note: (runs("echo") | map(.limit // empty) | unique[0] | if . then "echo: the \(.) was the limit." else null end) }
  elif $name == "sequencer" then
    { measured: figure("sequencer"; .value), baseline: figure("redis"; .value),
      against: "Redis", scale: 1e6, unit: "M/s", at_least: 3 }
  elif $name == "memory" then
    { measured: figure("stored-x10"; .memory), baseline: figure("stored-x1"; .memory),
      against: "\($data_mib) MiB stored", scale: 1048576, unit: " MiB", at_most: 2 }
  else
    { measured: figure("stored-x10"; .value), baseline: figure("stored-x1"; .value),
      against: "\($data_mib) MiB stored", scale: 1, unit: " ms", at_most: 2 }
  end;

def lines($name):
  row($name),
  if $name == "append" then [cpu($name)] | .[0].at_most = 8 | .[]
  elif $name == "read" then cpu($name)
  elif $name == "single" then
    row($name) + { name: "  on new files", measured: figure("single-new"; .value) } | del(.at_most)
  elif $name == "sequencer" then
    cpu($name),
    row($name) + { name: "  on four streams", measured: figure("four-streams"; .value), at_least: 1.5 }
  else empty end;

report(lines($rows | split(" ")[]))
