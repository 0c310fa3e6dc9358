import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.concurrent.Callable;
import java.util.concurrent.Semaphore;
import org.apache.zookeeper.CreateMode;
import org.apache.zookeeper.KeeperException;
import org.apache.zookeeper.Watcher;
import org.apache.zookeeper.ZooDefs.Ids;
import org.apache.zookeeper.ZooKeeper;

/**
 * Holds an ephemeral node that only its SASL identity may use, and a watch on it. For each line of
 * input it writes to the node, and says what it finds. manual.rs runs this.
 */
public class Member {
    static final String PATH = "/active";

    public static void main(String[] arguments) throws Exception {
        ZooKeeper client = new ZooKeeper(arguments[0], 600_000, event -> {});
        connected(() -> client.exists("/", false));
        client.create(PATH, new byte[0], Ids.CREATOR_ALL_ACL, CreateMode.EPHEMERAL);
        Semaphore changes = new Semaphore(0);
        Watcher watcher = event -> {
            if (event.getType() == Watcher.Event.EventType.NodeDataChanged) {
                changes.release();
            }
        };
        client.getData(PATH, watcher, null);

        BufferedReader input = new BufferedReader(new InputStreamReader(System.in));
        while (input.readLine() != null) {
            var grant = connected(() -> client.getACL(PATH, null)).get(0).getId();
            var stat = client.setData(PATH, new byte[0], -1);
            changes.acquire();
            client.getData(PATH, watcher, null);
            String owner = stat.getEphemeralOwner() == client.getSessionId() ? "mine" : "another's";
            System.out.printf(
                "%s, for %s:%s, version %d%n", owner, grant.getScheme(), grant.getId(), stat.getVersion());
        }
    }

    /** Makes a read again for as long as there is no server. An expired session ends the program. */
    static <T> T connected(Callable<T> read) throws Exception {
        while (true) {
            try {
                return read.call();
            } catch (KeeperException.ConnectionLossException lost) {
                Thread.sleep(50);
            }
        }
    }
}
