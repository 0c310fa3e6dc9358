import static java.util.concurrent.TimeUnit.SECONDS;

import java.util.List;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.Callable;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.Executors;
import java.util.concurrent.LinkedBlockingQueue;
import org.apache.curator.framework.CuratorFramework;
import org.apache.curator.framework.CuratorFrameworkFactory;
import org.apache.curator.framework.recipes.atomic.DistributedAtomicLong;
import org.apache.curator.framework.recipes.cache.CuratorCache;
import org.apache.curator.framework.recipes.leader.LeaderLatch;
import org.apache.curator.framework.recipes.locks.InterProcessMutex;
import org.apache.curator.framework.recipes.locks.InterProcessSemaphoreV2;
import org.apache.curator.framework.state.ConnectionState;
import org.apache.curator.retry.RetryNTimes;
import org.apache.zookeeper.CreateMode;
import org.apache.zookeeper.Op;
import org.apache.zookeeper.OpResult;
import org.apache.zookeeper.ZooKeeper;

/** Uses two gateways through Curator. tests/cluster/zookeeper/clients.rs runs this. */
public class CuratorRecipes {
    static final int PATIENCE = 60;
    static final RetryNTimes RETRY = new RetryNTimes(1000, 10);

    public static void main(String[] gateways) {
        try {
            CuratorFramework client = connect(gateways[0]), other = connect(gateways[1]);
            checkNodes(client);
            checkRecipes(client, other);
            checkFailover(client, other, gateways);
            System.out.println("passed");
        } catch (Throwable failure) {
            failure.printStackTrace();
        }
        // The clients' threads would keep the process alive.
        System.exit(0);
    }

    static CuratorFramework connect(String gateway) throws Exception {
        CuratorFramework client = CuratorFrameworkFactory.newClient(gateway, RETRY);
        client.start();
        expect(true, client.blockUntilConnected(PATIENCE, SECONDS));
        return client;
    }

    static void expect(Object wanted, Object found) {
        if (!wanted.equals(found)) {
            throw new AssertionError("expected " + wanted + ", and found " + found);
        }
    }

    static void checkNodes(CuratorFramework client) throws Exception {
        client.create().creatingParentContainersIfNeeded().withMode(CreateMode.EPHEMERAL)
                .forPath("/app/a/b", "data".getBytes());
        client.create().withTtl(600_000).withMode(CreateMode.PERSISTENT_WITH_TTL).forPath("/app/ttl");
        expect(0L, client.checkExists().forPath("/app/ttl").getEphemeralOwner());
        expect(0, client.getConfig().forEnsemble().length);

        ZooKeeper zookeeper = client.getZookeeperClient().getZooKeeper();
        expect(3, zookeeper.getAllChildrenNumber("/app"));
        expect(List.of("/app/a/b"), zookeeper.getEphemerals("/app"));
        expect("ip", zookeeper.whoAmI().get(0).getAuthScheme());
        List<OpResult> read = zookeeper.multi(List.of(Op.getData("/app/a/b"), Op.getChildren("/none")));
        expect("data", new String(((OpResult.GetDataResult) read.get(0)).getData()));
        expect(-101, ((OpResult.ErrorResult) read.get(1)).getErr());
    }

    static void checkRecipes(CuratorFramework client, CuratorFramework other) throws Exception {
        client.create().forPath("/sum", "0".getBytes());
        var adders = List.of(adder(client), adder(other));
        for (var added : Executors.newCachedThreadPool().invokeAll(adders)) {
            added.get();
        }
        expect(40L, new DistributedAtomicLong(client, "/count", RETRY).add(0L).postValue());
        expect("40", new String(client.getData().forPath("/sum")));

        var mine = new InterProcessSemaphoreV2(client, "/permits", 2);
        var permits = mine.acquire(2);
        var theirs = new InterProcessSemaphoreV2(other, "/permits", 2);
        expect(true, theirs.acquire(0, SECONDS) == null);
        mine.returnAll(permits);
        expect(true, theirs.acquire(PATIENCE, SECONDS) != null);

        LeaderLatch first = new LeaderLatch(client, "/leader"), second = new LeaderLatch(other, "/leader");
        first.start();
        expect(true, first.await(PATIENCE, SECONDS));
        second.start();
        while (second.getParticipants().size() < 2) {
            Thread.sleep(10);
        }
        // The latch lists its rivals when its create is answered, and decides when that list is.
        awaitCallbacks(other);
        awaitCallbacks(other);
        expect(false, second.hasLeadership());
        first.close();
        expect(true, second.await(PATIENCE, SECONDS));
    }

    /** Waits for the callbacks of all that the client has asked so far, which run in order. */
    static void awaitCallbacks(CuratorFramework client) throws Exception {
        var ran = new CountDownLatch(1);
        client.checkExists().inBackground((ignored, event) -> ran.countDown()).forPath("/");
        expect(true, ran.await(PATIENCE, SECONDS));
    }

    static Callable<Void> adder(CuratorFramework client) {
        return () -> {
            InterProcessMutex lock = new InterProcessMutex(client, "/lock");
            for (int round = 0; round < 20; round++) {
                expect(true, new DistributedAtomicLong(client, "/count", RETRY).increment().succeeded());
                lock.acquire();
                int sum = Integer.parseInt(new String(client.getData().forPath("/sum")));
                client.setData().forPath("/sum", Integer.toString(sum + 1).getBytes());
                lock.release();
            }
            return null;
        };
    }

    static void checkFailover(CuratorFramework client, CuratorFramework other, String[] gateways)
            throws Exception {
        BlockingQueue<ConnectionState> states = new LinkedBlockingQueue<>();
        BlockingQueue<String> cached = new LinkedBlockingQueue<>();
        CuratorCache cache = CuratorCache.build(client, "/app");
        cache.listenable().addListener((type, old, node) -> cached.add((node == null ? old : node).getPath()));
        cache.start();
        new InterProcessMutex(client, "/lock").acquire();
        ZooKeeper zookeeper = client.getZookeeperClient().getZooKeeper();
        client.getConnectionStateListenable().addListener((ignored, state) -> states.add(state));

        System.out.println("kill");
        expect(ConnectionState.SUSPENDED, states.poll(PATIENCE, SECONDS));
        // The client picks among its servers at random, so it hears of the second only now.
        zookeeper.updateServerList(String.join(",", gateways));
        expect(ConnectionState.RECONNECTED, states.poll(PATIENCE, SECONDS));
        other.create().forPath("/app/a/later");
        while (!cached.poll(PATIENCE, SECONDS).equals("/app/a/later")) {}
        expect(zookeeper.getSessionId(), client.checkExists().forPath("/app/a/b").getEphemeralOwner());
        expect(false, new InterProcessMutex(other, "/lock").acquire(0, SECONDS));
        client.close();
        expect(true, new InterProcessMutex(other, "/lock").acquire(PATIENCE, SECONDS));
    }
}
