import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.SQLException;
import java.util.ArrayList;
import java.util.concurrent.Callable;
import java.util.concurrent.Executors;

/** Eight JDBC connections at ordinary work: server-side statements, batches, cursors and settings. */
public class Check {
    static Connection connect() throws SQLException {
        var env = System.getenv();
        var url = "jdbc:postgresql://%s:%s/%s".formatted(env.get("PGHOST"), env.get("PGPORT"), env.get("PGDATABASE"));
        return DriverManager.getConnection(url, env.get("PGUSER"), env.get("PGPASSWORD"));
    }

    static Void work(int tenant) throws SQLException {
        try (var connection = connect()) {
            connection.createStatement().execute(
                "CREATE SCHEMA s%d CREATE TABLE items (id serial, tenant int)".formatted(tenant));
            connection.setSchema("s" + tenant);
            connection.setTransactionIsolation(Connection.TRANSACTION_REPEATABLE_READ);
            var insert = connection.prepareStatement("INSERT INTO items (tenant) VALUES (?)", new String[] {"id"});
            var select = connection.prepareStatement("SELECT *, current_setting('transaction_isolation') FROM items");
            select.setFetchSize(4);
            for (int turn = 1; turn <= 12; turn++) {
                connection.setAutoCommit(true);
                if (turn == 9) {
                    // The driver must be told that its cached statement is stale; it then prepares it again.
                    connection.createStatement().execute("ALTER TABLE items ADD note text");
                    select.executeQuery().close();
                }
                for (int row = 0; row < 3; row++) {
                    insert.setInt(1, tenant);
                    insert.addBatch();
                }
                insert.executeBatch();

                connection.setAutoCommit(false);
                int count = 0;
                for (var rows = select.executeQuery(); rows.next(); count++) {
                    if (rows.getInt("tenant") != tenant || !rows.getString("current_setting").equals("repeatable read"))
                        throw new AssertionError("tenant " + tenant + " got another's row or isolation level");
                }
                connection.commit();
                if (count != 3 * turn)
                    throw new AssertionError("tenant " + tenant + " has " + count + " rows after turn " + turn);
            }
        }
        return null;
    }

    public static void main(String[] arguments) throws Exception {
        var jobs = new ArrayList<Callable<Void>>();
        for (int number = 0; number < 8; number++) {
            int tenant = number;
            jobs.add(() -> work(tenant));
        }
        var threads = Executors.newFixedThreadPool(jobs.size());
        var results = threads.invokeAll(jobs);
        threads.shutdown();
        for (var result : results)
            result.get();
        System.out.println("ok");
    }
}
