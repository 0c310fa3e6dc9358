#!/usr/bin/env bash
# Three ZooKeeper servers on loopback, with their data in the work directory.
#
# They have ZooKeeper's defaults, so each syncs its log before it acknowledges. They write no
# messages, and have a fixed heap and the collector that is meant for throughput.

readonly ZOOKEEPER_JAR=/usr/share/java/zookeeper.jar ZOOKEEPER_PATIENCE_S=120

zookeeper_addresses=()

need_zookeeper() {
    [[ -f $ZOOKEEPER_JAR ]] ||
        fail 3 "$ZOOKEEPER_JAR is missing; on Debian, run: apt-get install zookeeper"
    need java default-jre-headless
}

# zookeeper_serves PORT [MODE]: whether that server is part of a quorum, in that mode.
zookeeper_serves() {
    (exec 3<>"/dev/tcp/127.0.0.1/$1" && echo srvr >&3 && timeout 5 grep -q "^Mode: ${2-}" <&3) \
        2>/dev/null
}

zookeeper_leader() {
    local address
    for address in "${zookeeper_addresses[@]}"; do
        if zookeeper_serves "${address#*:}" leader; then echo "$address"; fi
    done
}

# warm_zookeeper GENERATOR SECONDS
warm_zookeeper() {
    echo "warming ZooKeeper for $2 s" >&2
    run "$1" any "${zookeeper_addresses[@]}" --duration "$2s"
}

start_zookeeper() {
    local base id peer deadline=$((SECONDS + ZOOKEEPER_PATIENCE_S))
    base=$(free_ports)
    for id in 1 2 3; do
        mkdir "zookeeper-$id"
        echo "$id" >"zookeeper-$id/myid"
        {
            printf '%s\n' tickTime=2000 initLimit=10 syncLimit=5 admin.enableServer=false \
                "dataDir=$PWD/zookeeper-$id" clientPortAddress=127.0.0.1 "clientPort=$((base + id))"
            for peer in 1 2 3; do
                echo "server.$peer=127.0.0.1:$((base + 3 + peer)):$((base + 6 + peer))"
            done
        } >"zookeeper-$id/zoo.cfg"
        java -Xms1g -Xmx1g -XX:+UseParallelGC -XX:-UsePerfData -cp "$ZOOKEEPER_JAR" \
            org.apache.zookeeper.server.quorum.QuorumPeerMain "$PWD/zookeeper-$id/zoo.cfg" \
            >"zookeeper-$id/output" 2>&1 &
        servers+=($!)
        zookeeper_addresses+=("127.0.0.1:$((base + id))")
    done
    for id in 1 2 3; do
        until zookeeper_serves $((base + id)); do
            if ! kill -0 "${servers[id - 1]}" 2>/dev/null || ((SECONDS > deadline)); then
                fail 3 "ZooKeeper does not start: $(tail -n 3 "zookeeper-$id/output")"
            fi
            sleep 0.2
        done
    done
}
