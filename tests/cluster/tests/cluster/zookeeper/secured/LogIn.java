// Logs in once for each line of input. clients.rs runs this, and says what it prints.

import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.TreeSet;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.atomic.AtomicInteger;
import org.apache.zookeeper.CreateMode;
import org.apache.zookeeper.KeeperException;
import org.apache.zookeeper.Watcher;
import org.apache.zookeeper.ZooDefs;
import org.apache.zookeeper.ZooKeeper;
import org.apache.zookeeper.client.ZKClientConfig;

public class LogIn {
    public static void main(String[] arguments) throws Exception {
        var input = new BufferedReader(new InputStreamReader(System.in));
        for (String line; (line = input.readLine()) != null; ) {
            String[] words = line.split("\t");
            var config = new ZKClientConfig();
            config.setProperty("zookeeper.sasl.client", String.valueOf(line.contains("\tsasl.")));
            for (int i = 1; i < words.length; i++) {
                String[] setting = words[i].split("=", 2);
                config.setProperty("zookeeper." + setting[0], setting[1]);
            }
            System.out.println(logIn(words[0], config));
        }
    }

    static String logIn(String address, ZKClientConfig config) throws Exception {
        var connections = new AtomicInteger();
        var refused = new CountDownLatch(1);
        Watcher watcher = event -> {
            switch (event.getState()) {
                case SyncConnected -> connections.incrementAndGet();
                case AuthFailed -> refused.countDown();
                default -> {}
            }
        };
        try (var client = new ZooKeeper(address, 120_000, watcher, config)) {
            try {
                return describe(client);
            } catch (KeeperException error) {
                if (connections.get() == 0 && error.code() == KeeperException.Code.CONNECTIONLOSS) {
                    return "no session";
                }
                refused.await();
                while (client.getState().isAlive()) {
                    Thread.sleep(10);
                }
                return "refused after " + connections + " connection";
            }
        }
    }

    static String describe(ZooKeeper client) throws Exception {
        var creator = new TreeSet<String>();
        try {
            var acl = ZooDefs.Ids.CREATOR_ALL_ACL;
            String path = client.create("/own-", null, acl, CreateMode.PERSISTENT_SEQUENTIAL);
            for (var entry : client.getACL(path, null)) {
                creator.add(entry.getId().getScheme() + ":" + entry.getId().getId());
            }
        } catch (KeeperException.InvalidACLException error) {
            creator.add("nobody");
        }
        String access = "reads";
        try {
            client.getData("/guarded", false, null);
        } catch (KeeperException.NoAuthException error) {
            access = "cannot read";
        }
        var identities = new TreeSet<String>();
        for (var identity : client.whoAmI()) {
            identities.add(identity.getAuthScheme() + ":" + identity.getUser());
        }
        return String.join(" ", creator) + " " + access + ", and is " + String.join(" ", identities);
    }
}
