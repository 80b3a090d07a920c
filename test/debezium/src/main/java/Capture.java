import io.debezium.engine.ChangeEvent;
import io.debezium.engine.DebeziumEngine;
import io.debezium.engine.format.Json;
import java.io.IOException;
import java.io.OutputStream;
import java.io.Reader;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;
import java.util.ArrayList;
import java.util.List;
import java.util.Properties;

/**
 * Runs an embedded engine for each folder named, until standard input ends. An engine reads
 * engine.properties there, and appends a line of JSON to the file "events" for each event.
 */
public final class Capture {
  private Capture() {}

  /** Exits with a failure as soon as any engine fails. */
  public static void main(String[] folders) throws IOException {
    List<DebeziumEngine<?>> engines = new ArrayList<>();
    for (String folder : folders) {
      engines.add(start(Path.of(folder)));
    }
    System.in.transferTo(OutputStream.nullOutputStream());
    for (DebeziumEngine<?> engine : engines) {
      engine.close();
    }
  }

  private static DebeziumEngine<?> start(Path folder) throws IOException {
    Properties properties = new Properties();
    try (Reader reader = Files.newBufferedReader(folder.resolve("engine.properties"))) {
      properties.load(reader);
    }
    DebeziumEngine<?> engine =
        DebeziumEngine.create(Json.class)
            .using(properties)
            .using(Capture::exitOnFailure)
            .notifying(event -> append(folder.resolve("events"), event))
            .build();
    new Thread(engine).start();
    return engine;
  }

  private static void append(Path file, ChangeEvent<String, String> event) {
    String line =
        "{\"topic\":\"%s\",\"key\":%s,\"value\":%s}\n"
            .formatted(event.destination(), event.key(), event.value());
    try {
      Files.writeString(file, line, StandardOpenOption.APPEND);
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }

  private static void exitOnFailure(boolean success, String message, Throwable cause) {
    if (!success) {
      new IllegalStateException(message, cause).printStackTrace();
      System.exit(1);
    }
  }
}
