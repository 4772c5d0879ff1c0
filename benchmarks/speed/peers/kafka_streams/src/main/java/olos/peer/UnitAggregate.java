package olos.peer;

import java.nio.ByteBuffer;
import olos.peer.Event.Exposure;
import olos.peer.Event.Order;
import org.apache.kafka.common.serialization.Serde;
import org.apache.kafka.common.serialization.Serdes;

/** One unit's totals. {@code firstExposure} is the earliest by event time, or null before any exposure. */
record UnitAggregate(int exposureCount, int orderCount, long cents, Exposure firstExposure) {
  static final UnitAggregate EMPTY = new UnitAggregate(0, 0, 0, null);
  static final Serde<UnitAggregate> SERDE =
      Serdes.serdeFrom((_, aggregate) -> aggregate.serialize(), (_, data) -> deserialize(data));
  private static final int TOTALS_BYTES = 2 * Integer.BYTES + Long.BYTES;

  UnitAggregate addEvent(Event event) {
    return switch (event) {
      case Exposure exposure -> {
        boolean isFirst = firstExposure == null || exposure.time() < firstExposure.time();
        yield new UnitAggregate(exposureCount + 1, orderCount, cents, isFirst ? exposure : firstExposure);
      }
      case Order order ->
          new UnitAggregate(exposureCount, orderCount + 1, cents + order.cents(), firstExposure);
    };
  }

  private byte[] serialize() {
    var buffer = ByteBuffer.allocate(TOTALS_BYTES + (firstExposure == null ? 0 : Exposure.BYTES));
    buffer.putInt(exposureCount).putInt(orderCount).putLong(cents);
    return (firstExposure == null ? buffer : firstExposure.writeTo(buffer)).array();
  }

  private static UnitAggregate deserialize(byte[] data) {
    var buffer = ByteBuffer.wrap(data);
    return new UnitAggregate(
        buffer.getInt(),
        buffer.getInt(),
        buffer.getLong(),
        buffer.hasRemaining() ? Exposure.readFrom(buffer) : null);
  }
}
