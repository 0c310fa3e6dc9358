# The targets of scripts/compare-security.

include "table";

def lines($row):
  if $row == "tls" then
    { name: "appends over TLS", measured: figure("tls"; .value), baseline: figure("plain"; .value),
      against: "plain", scale: 1e3, unit: "K/s", at_least: 0.7 }
  elif $row == "crowd" then
    { name: "beside a crowd", measured: figure("crowd"; .value), baseline: figure("tls"; .value),
      against: "alone", scale: 1e3, unit: "K/s", at_least: 0.9 }
  else
    { name: "dev is ready", measured: figure("idle"; .ready), unit: " s", at_most: 2 },
    { name: "idle dev", measured: figure("idle"; .cpu), unit: "% of a core", at_most: 2 }
  end;

report(lines($rows | split(" ")[]))
