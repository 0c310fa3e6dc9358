# A table of targets, from an array of runs.
#
# A line has a `name` and a `measured` figure, which is shown divided by `scale`, with `unit`. Its
# target is `at_least`, `at_most` or both: a ratio if it has a `baseline` (which `against` names), and
# otherwise in the unit shown. A line with no target only reports. A `note` goes below the table.

def median: sort | (.[(length - 1) / 2 | floor] + .[length / 2 | floor]) / 2;

def runs($series): map(select(.series == $series));

def numbers_of(field): map(field | numbers // error("a run lacks a figure: \(.)"));

# The median of one field of one series, over its rounds.
def figure($series; field):
  runs($series)
  | numbers_of(field) as $all
  | {value: ($all | median), stolen: any(.stolen)}
  | .spread = if ($all | length) > 1 and .value > 0 then ($all | max - min) / 2 / .value else null end;

# The sum of one field over some runs, for what must never happen.
def total(field): {value: (numbers_of(field) | add), stolen: any(.stolen)};

# The lines for the CPU time that each call of a series took.
def cpu($series):
  ( { name: "  CPU time in all", measured: figure($series; .cpu) },
    { name: "    client", measured: figure($series; .client_cpu) },
    { name: "    nodes", measured: figure($series; .node_cpu) },
    { name: "    sequencers", measured: figure($series; .sequencer_cpu) } )
  | .unit = " µs";

def digits($count):
  if . == 0 then 0 else
    ($count - 1 - (log10 | floor)) as $places
    | if $places > 0 then (. * pow(10; $places) | round) / pow(10; $places) else round end
  end;

def show($scale; $unit):
  if . == null then "-"
  else "\(.value / $scale | digits(3))\($unit)\(if .spread then " ±\(.spread * 100 | round)%" else "" end)"
  end;

def judge:
  {scale: 1, unit: ""} + .
  | .judged = .measured.value / (.baseline.value // .scale)
  | .met = (.judged >= (.at_least // -infinite) and .judged <= (.at_most // infinite))
  | .stolen = (.measured.stolen or .baseline.stolen);

def cells:
  . as {$scale, $unit}
  | (if .baseline then " ×" else $unit end) as $target_unit
  | [ .name,
      (.measured | show($scale; $unit)),
      (.baseline | show($scale; $unit)) + (if .against then " (\(.against))" else "" end),
      (if .baseline then .judged | digits(3) | tostring else "-" end),
      (if .at_least and .at_most then "\(.at_least) to \(.at_most)\($target_unit)"
       elif .at_least then "≥ \(.at_least)\($target_unit)"
       elif .at_most then "≤ \(.at_most)\($target_unit)"
       else "-" end),
      (if (.at_least // .at_most) == null then "-" elif .met then "met" else "MISSED" end)
      + (if .stolen then " *" else "" end) ];

def table:
  (transpose | map(map(length) | max)) as $widths
  | .[] | [to_entries[] | .value + " " * ($widths[.key] - (.value | length) + 2)] | add
  | sub(" +$"; "");

# Prints the lines, and fails with status 1 if a target is missed.
def report(lines):
  any(.debug) as $debug
  | [lines | judge]
  | ([["row", "measured", "baseline", "ratio", "target", "result"]] + map(cells) | table),
    (.[].note // empty),
    (select(any(.stolen)) | "* The hypervisor took too much CPU in every attempt at one of its runs."),
    (select($debug) | "This was a debug build, so these figures say nothing of a release."),
    (select(all(.met) | not) | "" | halt_error(1));
