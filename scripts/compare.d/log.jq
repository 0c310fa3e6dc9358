# The targets of scripts/compare.

include "table";

def row($name):
  {$name} +
  if $name == "append" then
    { measured: figure("append"; .value), baseline: figure("fio-write"; .value),
      against: "fio", scale: 1e6, unit: " MB/s" }
    # Over 1 GB/s, a drive takes more than two cores can feed it.
    | .at_least = (if .baseline.value > 1e9 then 0.4 else 0.6 end)
  elif $name == "amplification" then
    { measured: figure("append"; .amplification), scale: 1, unit: "", at_most: 1.1 }
  elif $name == "read" then
    { measured: figure("read"; .value), baseline: figure("fio-read"; .value),
      against: "fio", scale: 1e3, unit: "K/s", at_least: 0.5 }
  elif $name == "sequencer" then
    { measured: figure("sequencer"; .value), baseline: figure("redis"; .value),
      against: "Redis", scale: 1e6, unit: "M/s", at_least: 2 }
  elif $name == "memory" then
    { measured: figure("stored-x10"; .memory), baseline: figure("stored-x1"; .memory),
      against: "\($data_mib) MiB stored", scale: 1048576, unit: " MiB", at_most: 2 }
  else
    { measured: figure("stored-x10"; .value), baseline: figure("stored-x1"; .value),
      against: "\($data_mib) MiB stored", scale: 1, unit: " ms", at_most: 2 }
  end;

report(row($rows | split(" ")[]))
