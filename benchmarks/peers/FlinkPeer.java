import java.nio.file.Path;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.table.api.TableEnvironment;

/** A Flink cluster in this process. Arguments: the ms between checkpoints, whether to mini-batch, and SQL. */
public class FlinkPeer {
    public static void main(String[] arguments) throws Exception {
        Configuration settings = new Configuration();
        settings.setString("parallelism.default", "1");
        settings.setString("pipeline.object-reuse", "true");
        settings.setString("restart-strategy.type", "none");
        settings.setString("table.local-time-zone", "UTC");
        settings.setString("state.backend.type", "rocksdb");
        settings.setString("taskmanager.memory.managed.size", "512m");
        settings.setString("io.tmp.dirs", Path.of("").toAbsolutePath().toString());
        settings.setString("execution.checkpointing.mode", "EXACTLY_ONCE");
        settings.setString("execution.checkpointing.interval", arguments[0] + " ms");
        settings.setString("execution.checkpointing.incremental", "true");
        settings.setString("execution.checkpointing.dir", Path.of("checkpoints").toUri().toString());
        // Its tuning guide advises mini-batches for joins and for the normalizing of keyed topics.
        settings.setString("table.exec.mini-batch.enabled", arguments[1]);
        settings.setString("table.exec.mini-batch.allow-latency", arguments[0] + " ms");
        settings.setString("table.exec.mini-batch.size", "20000");
        if (Boolean.parseBoolean(arguments[1])) {
            settings.setString("table.optimizer.agg-phase-strategy", "TWO_PHASE");
        }
        TableEnvironment tables = TableEnvironment.create(settings);
        for (int i = 2; i < arguments.length; i++) {
            tables.executeSql(arguments[i]).await();
        }
    }
}
