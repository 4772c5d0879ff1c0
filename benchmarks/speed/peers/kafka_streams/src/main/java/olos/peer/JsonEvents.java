package olos.peer;

import com.fasterxml.jackson.annotation.JsonProperty;
import java.time.Instant;
import java.util.List;
import org.apache.kafka.streams.KeyValue;
import tools.jackson.core.StreamReadFeature;
import tools.jackson.databind.ObjectReader;
import tools.jackson.databind.json.JsonMapper;

/** Parses the JSON of benchmarks/events.py into events keyed by unit. */
final class JsonEvents {
  private static final List<String> ARMS = List.of("control", "one-page");
  private static final JsonMapper MAPPER =
      JsonMapper.builder().enable(StreamReadFeature.USE_FAST_DOUBLE_PARSER).build();
  private static final ObjectReader TRACK_READER = MAPPER.readerFor(Track.class);
  private static final ObjectReader PURCHASE_READER = MAPPER.readerFor(Purchase.class);

  record Track(String event, String userId, String timestamp, TrackProperties properties) {}

  record TrackProperties(
      String variant,
      double x0, double x1, double x2, double x3, double x4,
      double x5, double x6, double x7, double x8, double x9) {
    double[] getCovariates() {
      return new double[] {x0, x1, x2, x3, x4, x5, x6, x7, x8, x9};
    }
  }

  record Purchase(Customer customer, @JsonProperty("created_at") long createdAt, double total) {}

  record Customer(String id) {}

  private JsonEvents() {}

  static Track parseTrack(byte[] json) {
    return TRACK_READER.readValue(json);
  }

  static KeyValue<String, Event> toExposure(Track track) {
    long time = Instant.parse(track.timestamp()).toEpochMilli();
    byte arm = (byte) ARMS.indexOf(track.properties().variant());
    return KeyValue.pair(track.userId(), new Event.Exposure(time, arm, track.properties().getCovariates()));
  }

  static KeyValue<String, Event> parseOrder(byte[] json) {
    Purchase purchase = PURCHASE_READER.readValue(json);
    var order = new Event.Order(purchase.createdAt(), Math.round(100 * purchase.total()));
    return KeyValue.pair(purchase.customer().id(), order);
  }
}
