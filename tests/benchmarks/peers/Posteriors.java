import com.fasterxml.jackson.core.JsonFactory;
import com.fasterxml.jackson.core.JsonParser;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.util.Map;
import java.util.Properties;
import java.util.UUID;
import java.util.concurrent.atomic.LongAdder;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.processor.api.Processor;
import org.apache.kafka.streams.processor.api.Record;
import org.apache.kafka.streams.state.Stores;
import redis.clients.jedis.Jedis;
import redis.clients.jedis.Pipeline;

/** Kafka Streams: an in-memory aggregate with its cache on and no changelog, piped to Redis. */
public class Posteriors {
    static final double RATE = Math.log(0.99) / 86_400_000;
    static final JsonFactory JSON = new JsonFactory();
    static final LongAdder SEEN = new LongAdder();

    public static void main(String[] arguments) throws Exception {
        var store = Materialized.<String, byte[]>as(Stores.inMemoryKeyValueStore("posteriors"))
                .withKeySerde(Serdes.String()).withValueSerde(Serdes.ByteArray())
                .withCachingEnabled().withLoggingDisabled();
        var builder = new StreamsBuilder();
        builder.stream(arguments[1], Consumed.with(Serdes.String(), Serdes.ByteArray()))
                .groupByKey()
                .aggregate(() -> new byte[0], (key, event, state) -> update(event, state), store)
                .toStream()
                .process(() -> new RedisSink(Integer.parseInt(arguments[3])));

        var settings = new Properties();
        settings.putAll(Map.of(
                "bootstrap.servers", arguments[0],
                "application.id", UUID.randomUUID().toString(),
                "state.dir", Files.createTempDirectory("streams").toString(),
                "num.stream.threads", 2,
                "statestore.cache.max.bytes", 64 << 20,
                "max.poll.records", 5000));
        var streams = new KafkaStreams(builder.build(), settings);
        streams.setStateListener((state, before) -> {
            if (state == KafkaStreams.State.RUNNING) System.out.println("reading");
        });
        streams.start();
        while (SEEN.sum() < Long.parseLong(arguments[2])) Thread.sleep(5);
        streams.close();
        System.out.println("caught up");
    }

    static byte[] update(byte[] event, byte[] state) {
        double reward = 0, ts = 0;
        try (JsonParser parser = JSON.createParser(event)) {
            parser.nextToken();
            for (String name; (name = parser.nextFieldName()) != null; ) {
                parser.nextToken();
                if (name.equals("reward")) reward = parser.getDoubleValue();
                if (name.equals("ts")) ts = parser.getLongValue();
            }
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
        double[] was = {1, 1, ts, 0};
        if (state.length > 0) ByteBuffer.wrap(state).asDoubleBuffer().get(was);
        double now = Math.max(ts, was[2]);
        double old = Math.exp(RATE * (now - was[2])), fresh = Math.exp(RATE * (now - ts));
        SEEN.increment();
        return ByteBuffer.allocate(32)
                .putDouble(was[0] * old + reward * fresh)
                .putDouble(was[1] * old + (1 - reward) * fresh)
                .putDouble(now).putDouble(was[3] + 1).array();
    }

    static class RedisSink implements Processor<String, byte[], Void, Void> {
        final Pipeline pipeline;
        int queued;

        RedisSink(int port) {
            pipeline = new Jedis("127.0.0.1", port, 30_000).pipelined();
        }

        public void process(Record<String, byte[]> record) {
            var state = ByteBuffer.wrap(record.value());
            pipeline.hset("peer:item:" + record.key(), Map.of(
                    "alpha", Double.toString(state.getDouble()),
                    "beta", Double.toString(state.getDouble()),
                    "ts", Long.toString((long) state.getDouble()),
                    "trials", Long.toString((long) state.getDouble())));
            if (++queued % 5000 == 0) pipeline.sync();
        }

        public void close() {
            pipeline.sync();
        }
    }
}
