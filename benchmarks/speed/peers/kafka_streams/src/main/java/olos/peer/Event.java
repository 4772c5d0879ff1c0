package olos.peer;

import java.nio.ByteBuffer;
import org.apache.kafka.common.serialization.Serde;
import org.apache.kafka.common.serialization.Serdes;

/** A value of the repartition topic. Times are epoch milliseconds. */
sealed interface Event {
  int COVARIATE_COUNT = 10;
  Serde<Event> SERDE = Serdes.serdeFrom((_, event) -> event.serialize(), (_, data) -> deserialize(data));

  byte[] serialize();

  private static Event deserialize(byte[] data) {
    var buffer = ByteBuffer.wrap(data);
    return data.length == Order.BYTES
        ? new Order(buffer.getLong(), buffer.getLong())
        : Exposure.readFrom(buffer);
  }

  record Exposure(long time, byte arm, double[] covariates) implements Event {
    static final int BYTES = Long.BYTES + 1 + COVARIATE_COUNT * Double.BYTES;

    static Exposure readFrom(ByteBuffer buffer) {
      var exposure = new Exposure(buffer.getLong(), buffer.get(), new double[COVARIATE_COUNT]);
      for (int index = 0; index < COVARIATE_COUNT; index++) {
        exposure.covariates[index] = buffer.getDouble();
      }
      return exposure;
    }

    ByteBuffer writeTo(ByteBuffer buffer) {
      buffer.putLong(time).put(arm);
      for (double covariate : covariates) {
        buffer.putDouble(covariate);
      }
      return buffer;
    }

    @Override
    public byte[] serialize() {
      return writeTo(ByteBuffer.allocate(BYTES)).array();
    }
  }

  record Order(long time, long cents) implements Event {
    static final int BYTES = 2 * Long.BYTES;

    @Override
    public byte[] serialize() {
      return ByteBuffer.allocate(BYTES).putLong(time).putLong(cents).array();
    }
  }
}
