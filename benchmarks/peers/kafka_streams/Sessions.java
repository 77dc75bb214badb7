import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.time.Duration;
import java.time.Instant;
import java.util.Properties;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.atomic.AtomicLong;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.KeyValue;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.*;
import org.apache.kafka.streams.state.Stores;

/** Session windows, exactly once. Takes BROKERS TOPIC RECORDS STATE_DIR, and prints the seconds. */
public class Sessions {
  record Click(long time, String url) {}

  static final ObjectMapper JSON = new ObjectMapper();

  static Click parse(String topic, byte[] value) {
    try {
      var event = JSON.readTree(value);
      return new Click(
          Instant.parse(event.get("timestamp").asText()).toEpochMilli(), event.get("url").asText());
    } catch (IOException error) {
      throw new UncheckedIOException(error);
    }
  }

  public static void main(String[] arguments) throws InterruptedException {
    var unread = new CountDownLatch(Integer.parseInt(arguments[2]));
    var started = new AtomicLong();
    var text = Serdes.String();
    var clicks = Serdes.<Click>serdeFrom((topic, click) -> null, Sessions::parse);
    var builder = new StreamsBuilder();
    builder.stream(
            arguments[1],
            Consumed.with(text, clicks)
                .withTimestampExtractor((record, previous) -> ((Click) record.value()).time()))
        .peek(
            (visitor, click) -> {
              if (started.get() == 0) started.set(System.nanoTime());
              unread.countDown();
            })
        .mapValues(Click::url)
        .groupByKey(Grouped.with(text, text))
        .windowedBy(
            SessionWindows.ofInactivityGapAndGrace(Duration.ofMinutes(30), Duration.ofMinutes(1)))
        .emitStrategy(EmitStrategy.onWindowClose())
        .reduce(
            (pages, page) -> pages + " " + page,
            Materialized.<String, String>as(
                    Stores.inMemorySessionStore("open", Duration.ofHours(12)))
                .withKeySerde(text)
                .withValueSerde(text))
        .toStream()
        .map((window, pages) -> KeyValue.pair(window.key(), pages))
        .to("peer.sessions", Produced.with(text, text));

    var settings = new Properties();
    settings.put("application.id", "peer");
    settings.put("bootstrap.servers", arguments[0]);
    settings.put("state.dir", arguments[3]);
    settings.put("processing.guarantee", "exactly_once_v2");
    settings.put("num.stream.threads", "2");
    settings.put("commit.interval.ms", "1000");
    // Closed windows are looked for by the wall clock, and lost if they leave the store first.
    settings.put("__emit.interval.ms.kstreams.windowed.aggregation__", "100");
    settings.put("producer.compression.type", "lz4");
    settings.put("producer.batch.size", "524288");
    try (var streams = new KafkaStreams(builder.build(), settings)) {
      streams.start();
      unread.await();
      System.out.println((System.nanoTime() - started.get()) / 1e9);
    }
  }
}
