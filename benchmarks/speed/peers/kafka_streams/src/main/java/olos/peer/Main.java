package olos.peer;

import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicLong;
import org.apache.kafka.clients.producer.ProducerConfig;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.StreamsConfig;
import org.apache.kafka.streams.Topology;
import org.apache.kafka.streams.errors.StreamsUncaughtExceptionHandler.StreamThreadExceptionResponse;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.Grouped;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.state.Stores;

/**
 * Repartitions exposures and orders by unit, and aggregates them in a cached RocksDB store with a changelog.
 *
 * <p>Arguments: bootstrap servers, application id, state directory, exposure topic, order topic, and the
 * number of events after which the program commits and exits.
 */
final class Main {
  private static final long CACHE_BYTES = 256L << 20;
  private static final int PRODUCER_BATCH_BYTES = 256 << 10;

  private Main() {}

  static void main(String[] arguments) {
    var config =
        new StreamsConfig(
            Map.of(
                StreamsConfig.BOOTSTRAP_SERVERS_CONFIG, arguments[0],
                StreamsConfig.APPLICATION_ID_CONFIG, arguments[1],
                StreamsConfig.STATE_DIR_CONFIG, arguments[2],
                StreamsConfig.STATESTORE_CACHE_MAX_BYTES_CONFIG, CACHE_BYTES,
                StreamsConfig.TOPOLOGY_OPTIMIZATION_CONFIG, StreamsConfig.OPTIMIZE,
                StreamsConfig.producerPrefix(ProducerConfig.BATCH_SIZE_CONFIG), PRODUCER_BATCH_BYTES));
    var remainingCount = new AtomicLong(Long.parseLong(arguments[5]));
    var completion = new CompletableFuture<Void>();
    Runnable onEvent =
        () -> {
          if (remainingCount.decrementAndGet() == 0) {
            completion.complete(null);
          }
        };
    try (var streams = new KafkaStreams(buildTopology(arguments[3], arguments[4], onEvent), config)) {
      streams.setUncaughtExceptionHandler(
          error -> {
            completion.completeExceptionally(error);
            return StreamThreadExceptionResponse.SHUTDOWN_CLIENT;
          });
      streams.start();
      completion.join();
    }
  }

  /** Returns the topology, which calls {@code onEvent} for every event that it aggregates. */
  private static Topology buildTopology(String exposureTopic, String orderTopic, Runnable onEvent) {
    var builder = new StreamsBuilder();
    var rawRecords = Consumed.with(Serdes.ByteArray(), Serdes.ByteArray());
    var exposures =
        builder.stream(exposureTopic, rawRecords)
            .mapValues(JsonEvents::parseTrack)
            .filter((_, track) -> "Experiment Viewed".equals(track.event()))
            .map((_, track) -> JsonEvents.toExposure(track));
    var orders = builder.stream(orderTopic, rawRecords).map((_, json) -> JsonEvents.parseOrder(json));
    exposures
        .merge(orders)
        .groupByKey(Grouped.with("events", Serdes.String(), Event.SERDE))
        .aggregate(
            () -> UnitAggregate.EMPTY,
            (_, event, aggregate) -> {
              onEvent.run();
              return aggregate.addEvent(event);
            },
            Materialized.<String, UnitAggregate>as(Stores.persistentKeyValueStore("units"))
                .withKeySerde(Serdes.String())
                .withValueSerde(UnitAggregate.SERDE)
                .withCachingEnabled());
    return builder.build();
  }
}
