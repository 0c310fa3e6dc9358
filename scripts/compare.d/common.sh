#!/usr/bin/env bash
# What the scripts/compare* share: arguments, a work directory, repeated runs, fio, and the table.
#
# A script adds its own options and their defaults to `number` and `path`, calls `parse_arguments`
# and `prepare`, measures, and ends with `print_table`.

export LC_ALL=C

library=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
readonly library
# A run during which the hypervisor took more of the CPU than this is repeated, within a bound.
readonly MAX_STEAL_PERCENT=5 ATTEMPTS=4

declare -A number=([rounds]=3 [seconds]=5) path=([dir]=/var/tmp [binary]=${MILONGA-})
rows=() work='' child='' round=1
# The pids of the baselines' servers.
servers=()

fail() {
    echo "error: $2" >&2
    exit "$1"
}

# parse_arguments 'EVERY ROW' ARGUMENT...
parse_arguments() {
    local all=$1 name
    shift
    while (($#)); do
        name=${1#--}
        if [[ $1 == -h || $1 == --help ]]; then
            sed -n '2,/^set /s/^# \?//p' "$0" && exit
        elif [[ $1 == --?* && ${number[$name]+known} ]]; then
            [[ ${2-} =~ ^[1-9][0-9]{0,6}$ ]] || fail 2 "$1 needs a whole number above zero"
            number[$name]=$2 && shift
        elif [[ $1 == --?* && ${path[$name]+known} ]]; then
            [[ -n ${2-} ]] || fail 2 "$1 needs a path"
            path[$name]=$2 && shift
        elif [[ $1 != *' '* && " $all " == *" $1 "* ]]; then
            rows+=("$1")
        else
            fail 2 "unknown argument $1; see --help"
        fi
        shift
    done
    ((${#rows[@]})) || read -ra rows <<<"$all"
    for name in "${!path[@]}"; do
        [[ -z ${path[$name]} ]] || path[$name]=$(realpath -e -- "${path[$name]}") || exit 2
    done
}

# Whether any of these rows was asked for.
wanted() {
    local row
    for row; do [[ " ${rows[*]} " != *" $row "* ]] || return 0; done
    return 1
}

need() {
    command -v "$1" >/dev/null || fail 3 "$1 is missing; on Debian, run: apt-get install $2"
}

# build OPTION CARGO_FLAG...: unless the option names a program, makes it name a release build.
build() {
    [[ -z ${path[$1]} ]] || return 0
    path[$1]=$(cd "$library/../.." &&
        cargo build --release --locked "${@:2}" --message-format=json-render-diagnostics |
        jq -r '.executable // empty') || fail 3 "the build failed"
}

# Builds milonga, and moves to a work directory that is removed at the end.
prepare() {
    local dir=${path[dir]}
    need jq jq
    [[ -d $dir && -w $dir ]] || fail 2 "$dir is not a directory that can be written; see --dir"
    [[ $(stat --file-system --format=%T -- "$dir") != tmpfs ]] ||
        fail 2 "$dir is a tmpfs, not a disk; see --dir"
    build binary --package milonga --bin milonga
    trap clean_up EXIT
    trap 'exit 130' INT
    trap 'exit 143' TERM
    work=$(mktemp -d "$dir/milonga-compare.XXXXXX")
    cd "$work" || exit 3
}

stop_servers() {
    ((${#servers[@]})) || return 0
    kill "${servers[@]}" 2>/dev/null || true
    wait "${servers[@]}" || true
    servers=()
}

clean_up() {
    [[ -z $child ]] || kill "$child" 2>/dev/null || true
    stop_servers
    wait
    [[ -z $work ]] || rm -rf -- "$work"
}

# The first of ten ports that no socket has, below those that the kernel hands out.
free_ports() {
    local attempt tens
    for ((attempt = 0; attempt < 100; attempt++)); do
        tens=$((1000 + RANDOM % 2000))
        if ! grep -qsF -f <(printf ':%04X \n' "$tens"{0..9}) /proc/net/tcp /proc/net/tcp6; then
            echo "${tens}0" && return
        fi
    done
    fail 3 "no ports are free"
}

# start_dev FLAG...: a mirrored pair, whose cluster file is milonga/cluster.toml.
start_dev() {
    "${path[binary]}" dev --dir milonga --spares 0 "$@" >milonga.output 2>&1 &
    servers+=($!)
    until grep -qs ^ready milonga.output; do
        kill -0 "${servers[-1]}" 2>/dev/null || fail 3 "Milonga does not start: $(cat milonga.output)"
        sleep 0.2
    done
}

# Calls a function once for each round.
each_round() {
    for ((round = 1; round <= number[rounds]; round++)); do "$1"; done
    round=1
}

# Runs a command, with its output in `output`. In the background, so that a signal need not wait.
run() {
    "$@" >output 2>errors &
    child=$!
    local status=0
    wait "$child" || status=$?
    child=''
    ((status == 0)) || fail 3 "$* failed: $(cat errors)"
}

# The CPU time that was stolen since boot, and all of it, in ticks.
cpu_ticks() {
    local user nice system idle iowait irq softirq steal
    read -r _ user nice system idle iowait irq softirq steal _ </proc/stat
    echo "$steal $((user + nice + system + idle + iowait + irq + softirq + steal))"
}

# measure SERIES FILTER COMMAND...: adds to `results` what the jq FILTER makes of COMMAND's output.
measure() {
    local series=$1 filter=$2 attempt stolen stolen_then total_then stolen_now total_now
    shift 2
    for ((attempt = 1; attempt <= ATTEMPTS; attempt++)); do
        echo "$series, round $round" >&2
        read -r stolen_then total_then < <(cpu_ticks)
        run "$@"
        read -r stolen_now total_now < <(cpu_ticks)
        stolen=false
        ((100 * (stolen_now - stolen_then) > MAX_STEAL_PERCENT * (total_now - total_then))) || break
        stolen=true
        echo "the hypervisor took over $MAX_STEAL_PERCENT% of the CPU" >&2
    done
    jq --raw-input --slurp --compact-output --arg series "$series" --argjson stolen "$stolen" \
        "{series: \$series, stolen: \$stolen} + ($filter)" output >>results ||
        fail 3 "the output of $* cannot be used: $(cat output)"
}

# latest FIELD: of the last result.
latest() {
    tail -n 1 results | jq --exit-status ".$1"
}

# A filter for the CPU time of each call, in µs.
# shellcheck disable=SC2016
readonly CPU='def servers($role): [.server_cpu[]? | select(.role == $role).us_per_op] | add;
    {client_cpu: .generator_cpu_us_per_op, node_cpu: servers("node"), sequencer_cpu: servers("sequencer")}
    | .cpu = add'

# A filter for a report of `milonga bench` in which no call may have failed.
readonly NO_ERRORS='if .errors > 0 then error(.first_error) else . end'

# measure_workload SERIES FILTER WORKLOAD FLAG...
measure_workload() {
    measure "$1" "fromjson | ($2) + ($CPU) + {limit, debug: .setup.host.debug_build}" \
        "${path[binary]}" bench "${@:3}" --copies 2 --dir . --json
}

# The same, for a run that a failed call spoils.
measure_milonga() {
    measure_workload "$1" "$NO_ERRORS | $2" "${@:3}"
}

readonly FIO=(fio --name=baseline --filename=baseline --thread --ioengine=io_uring --direct=1)

# measure_fio SERIES FILTER FLAG...
measure_fio() {
    measure "$1" "fromjson | .jobs[0] | $2" "${FIO[@]}" "${@:3}" \
        --time_based --ramp_time=1 --runtime="${number[seconds]}" --output-format=json
}

# measure_fio_write MIB: durable sequential writes, round and round the start of the file.
# It has the 4 MiB in flight that two copies of 512 appends have.
measure_fio_write() {
    measure_fio fio-write '{value: .write.bw_bytes}' \
        --size="${1}M" --rw=write --bs=256k --iodepth=16 --sync=dsync
}

# prepare_fio MIB: writes every block of fio's file once, since the first write of one costs more.
prepare_fio() {
    run "${FIO[@]}" --size="${1}M" --rw=write --bs=1M --iodepth=4 --end_fsync=1
}

# print_table NAME JQ_FLAG...: judges the results by the targets in NAME.jq.
print_table() {
    echo "$(nproc) CPUs, Linux $(uname -r), $(df --output=fstype . | tail -n 1) at ${path[dir]};" \
        "± is half the range around a median of ${number[rounds]} runs"
    jq --slurp --raw-output -L "$library" --from-file "$library/$1.jq" "${@:2}" \
        --arg rows "${rows[*]}" results || exit $(($? == 1 ? 1 : 3))
}
