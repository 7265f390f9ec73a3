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
import org.apache.avro.Schema;
import org.apache.avro.generic.GenericDatumReader;
import org.apache.avro.generic.GenericRecord;
import org.apache.avro.io.BinaryDecoder;
import org.apache.avro.io.DecoderFactory;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.processor.api.FixedKeyProcessor;
import org.apache.kafka.streams.processor.api.FixedKeyProcessorContext;
import org.apache.kafka.streams.processor.api.FixedKeyRecord;
import org.apache.kafka.streams.processor.api.Processor;
import org.apache.kafka.streams.processor.api.Record;
import org.apache.kafka.streams.state.KeyValueStore;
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
        var events = builder.stream(arguments[1], Consumed.with(Serdes.String(), Serdes.ByteArray()));
        boolean hasIds = !arguments[4].equals("rewards");
        var schema = arguments[4].equals("avro") ? new Schema.Parser().parse(arguments[5]) : null;
        if (hasIds) {
            var ids = Stores.inMemoryKeyValueStore("ids");
            builder.addStateStore(Stores.keyValueStoreBuilder(ids, Serdes.String(), Serdes.ByteArray())
                    .withLoggingDisabled());
        }
        var parsed = hasIds
                ? events.processValues(() -> new Deduplicator(schema), "ids")
                : events.mapValues(Posteriors::fromJson);
        parsed.groupByKey()
                .aggregate(() -> new byte[0], (key, event, state) -> update(event, state), store)
                .toStream()
                .process(() -> new RedisSink(
                        Integer.parseInt(arguments[3]), hasIds ? "peer:" : "peer:item:"));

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

    static class Event {
        double reward, trials = 1, ts, shownTs;
        String id;

        /** A conversion is dated at its impression, and turns that failure into a success. */
        Event dated() {
            if (shownTs > 0) {
                reward = 1;
                trials = 0;
                ts = shownTs;
            }
            return this;
        }
    }

    static Event fromJson(byte[] value) {
        var event = new Event();
        try (JsonParser parser = JSON.createParser(value)) {
            parser.nextToken();
            for (String name; (name = parser.nextFieldName()) != null; ) {
                parser.nextToken();
                switch (name) {
                    case "reward" -> event.reward = parser.getDoubleValue();
                    case "ts" -> event.ts = parser.getLongValue();
                    case "shown_ts" -> event.shownTs = parser.getLongValue();
                    case "decision_id" -> event.id = parser.getText();
                }
            }
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
        return event.dated();
    }

    /** It knows the schema beforehand, and its store never has to forget an id. */
    static class Deduplicator implements FixedKeyProcessor<String, byte[], Event> {
        static final int FRAMING = 5;
        static final byte[] PRESENT = {1};
        final GenericDatumReader<GenericRecord> avro;
        FixedKeyProcessorContext<String, Event> context;
        KeyValueStore<String, byte[]> ids;
        BinaryDecoder decoder;
        GenericRecord reused;

        Deduplicator(Schema schema) {
            avro = schema == null ? null : new GenericDatumReader<>(schema);
        }

        public void init(FixedKeyProcessorContext<String, Event> context) {
            this.context = context;
            ids = context.getStateStore("ids");
        }

        public void process(FixedKeyRecord<String, byte[]> record) {
            var event = avro == null ? fromJson(record.value()) : fromAvro(record.value());
            if (ids.putIfAbsent(event.trials > 0 ? event.id : event.id + "+", PRESENT) == null) {
                context.forward(record.withValue(event));
            } else {
                SEEN.increment();
            }
        }

        Event fromAvro(byte[] value) {
            decoder = DecoderFactory.get().binaryDecoder(value, FRAMING, value.length - FRAMING, decoder);
            try {
                reused = avro.read(reused, decoder);
            } catch (IOException error) {
                throw new UncheckedIOException(error);
            }
            var event = new Event();
            event.id = reused.get("decision_id").toString();
            event.ts = (Long) reused.get("ts");
            if (reused.get("shown_ts") instanceof Long shown) event.shownTs = shown;
            return event.dated();
        }
    }

    static byte[] update(Event event, byte[] state) {
        double reward = event.reward, ts = event.ts;
        double[] was = {1, 1, ts, 0};
        if (state.length > 0) ByteBuffer.wrap(state).asDoubleBuffer().get(was);
        double now = Math.max(ts, was[2]);
        double old = Math.exp(RATE * (now - was[2])), fresh = Math.exp(RATE * (now - ts));
        SEEN.increment();
        return ByteBuffer.allocate(32)
                .putDouble(was[0] * old + reward * fresh)
                .putDouble(was[1] * old + (event.trials - reward) * fresh)
                .putDouble(now).putDouble(was[3] + event.trials).array();
    }

    static class RedisSink implements Processor<String, byte[], Void, Void> {
        final Pipeline pipeline;
        final String prefix;
        int queued;

        RedisSink(int port, String prefix) {
            this.prefix = prefix;
            pipeline = new Jedis("127.0.0.1", port, 30_000).pipelined();
        }

        public void process(Record<String, byte[]> record) {
            var state = ByteBuffer.wrap(record.value());
            pipeline.hset(prefix + record.key(), Map.of(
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
