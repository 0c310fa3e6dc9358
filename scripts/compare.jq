# The table of scripts/compare, from an array of runs. It fails with status 1 if a target is missed.

def median: sort | (.[(length - 1) / 2 | floor] + .[length / 2 | floor]) / 2;

# One field of one series, over its rounds.
def figure($series; field):
  map(select(.series == $series))
  | (map(field) | median) as $median
  | {$median, spread: ((map(field) | max - min) / 2 / $median), stolen: any(.stolen)};

def digits($count):
  ($count - 1 - (log10 | floor)) as $places
  | if $places > 0 then (. * pow(10; $places) | round) / pow(10; $places) else round end;

def show($scale; $unit):
  if . == null then "-"
  else "\(.median / $scale | digits(3))\($unit) ±\(.spread * 100 | round)%" end;

def row($name):
  {$name} +
  if $name == "append" then
    { measured: figure("append"; .value), baseline: figure("fio-write"; .value),
      against: "fio", scale: 1e6, unit: " MB/s" }
    # Over 1 GB/s, a drive takes more than two cores can feed it.
    | .at_least = (if .baseline.median > 1e9 then 0.4 else 0.6 end)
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

def judge:
  .ratio = .measured.median / (.baseline.median // 1)
  | .met = (if .at_least then .ratio >= .at_least else .ratio <= .at_most end)
  | .stolen = (.measured.stolen or .baseline.stolen);

def cells:
  . as {$scale, $unit}
  | [ .name,
      (.measured | show($scale; $unit)),
      (.baseline | show($scale; $unit)) + (if .against then " (\(.against))" else "" end),
      (.ratio | digits(3) | tostring),
      (if .at_least then "≥ \(.at_least)" else "≤ \(.at_most)" end),
      (if .met then "met" else "MISSED" end) + (if .stolen then " *" else "" end) ];

def table:
  (transpose | map(map(length) | max)) as $widths
  | .[] | [to_entries[] | .value + " " * ($widths[.key] - (.value | length) + 2)] | add
  | sub(" +$"; "");

any(.debug) as $debug
| ($rows | split(" ")) as $wanted
| [row($wanted[]) | judge]
| ([["row", "measured", "baseline", "ratio", "target", "result"]] + map(cells) | table),
  (select(any(.stolen)) | "* The hypervisor took too much CPU in every attempt at one of its runs."),
  (select($debug) | "This was a debug build, so these figures say nothing of a release."),
  (select(all(.met) | not) | "" | halt_error(1))
