import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.concurrent.TimeUnit.SECONDS;

import com.rabbitmq.client.AMQP.BasicProperties;
import com.rabbitmq.client.Channel;
import com.rabbitmq.client.ConfirmCallback;
import com.rabbitmq.client.Connection;
import com.rabbitmq.client.ConnectionFactory;
import com.rabbitmq.client.Delivery;
import com.rabbitmq.client.MessageProperties;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.UUID;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.ConcurrentSkipListSet;
import java.util.concurrent.LinkedBlockingQueue;

/** The classic messaging patterns, with RabbitMQ's Java client. {@code AMQP_URL} names the broker. */
public class Patterns implements AutoCloseable {
    static final int PATIENCE_S = 10;

    interface Pattern {
        void run(Patterns patterns) throws Exception;
    }

    /** A subscriber's binding keys, and the published keys that must reach it, each separated by spaces. */
    record Subscription(String keys, String wanted) {}

    final String name = "java-" + UUID.randomUUID();
    final List<Connection> connections = new ArrayList<>();
    final Channel publisher = connect();

    public static void main(String[] arguments) throws Exception {
        run("work queue", Patterns::workQueue);
        run("publish/subscribe", it -> it.expectRoutes("fanout", "one two three",
                new Subscription("", "one two three"),
                new Subscription("ignored", "one two three")));
        run("routing", it -> it.expectRoutes("direct", "paid packed lost paid",
                new Subscription("paid", "paid paid"),
                new Subscription("paid packed", "paid packed paid")));
        run("topics", it -> it.expectRoutes("topic", "eu.paid us.paid eu eu.shop.lost us.lost",
                new Subscription("*.paid", "eu.paid us.paid"),
                new Subscription("eu.#", "eu.paid eu eu.shop.lost"),
                new Subscription("us.* #.lost", "us.paid eu.shop.lost us.lost")));
        run("RPC with a reply queue", it -> {
            Channel client = it.connect();
            it.expectAnswers(client, client.queueDeclare().getQueue());
        });
        run("RPC with direct reply-to", it -> it.expectAnswers(it.connect(), "amq.rabbitmq.reply-to"));
        run("confirms", Patterns::confirms);
    }

    static void run(String title, Pattern pattern) throws Exception {
        System.out.print(title + " ... ");
        try (Patterns patterns = new Patterns()) {
            pattern.run(patterns);
        }
        System.out.println("ok");
    }

    Patterns() throws Exception {
        publisher.confirmSelect();
    }

    void workQueue() throws Exception {
        publisher.queueDeclare(name, true, false, false, null);
        Channel stuck = connect();
        Channel busy = connect();
        stuck.basicQos(1);
        busy.basicQos(1);
        var stuckTasks = consume(stuck, name, false);
        var busyTasks = consume(busy, name, false);
        for (String task : List.of("a", "b", "c", "d")) {
            publish("", name, task);
        }
        expect("a", text(next(stuckTasks)));
        for (String wanted : List.of("b", "c", "d")) {
            Delivery task = next(busyTasks);
            expect(wanted, text(task));
            busy.basicAck(task.getEnvelope().getDeliveryTag(), false);
        }
        stuck.getConnection().close();
        Delivery abandoned = next(busyTasks);
        expect("a", text(abandoned));
        expect(true, abandoned.getEnvelope().isRedeliver());
    }

    void expectRoutes(String type, String published, Subscription... subscriptions) throws Exception {
        publisher.exchangeDeclare(name, type);
        Channel subscriber = connect();
        List<String> queues = new ArrayList<>();
        for (Subscription subscription : subscriptions) {
            String queue = subscriber.queueDeclare().getQueue();
            for (String key : subscription.keys().split(" ")) {
                subscriber.queueBind(queue, name, key);
            }
            queues.add(queue);
        }
        for (String key : published.split(" ")) {
            publish(name, key, key);
        }
        for (int index = 0; index < subscriptions.length; index++) {
            publish("", queues.get(index), "end");
            var inbox = consume(subscriber, queues.get(index), true);
            for (String wanted : (subscriptions[index].wanted() + " end").split(" ")) {
                expect(wanted, text(next(inbox)));
            }
        }
    }

    void expectAnswers(Channel client, String replyQueue) throws Exception {
        Channel server = connect();
        server.queueDeclare(name, false, false, false, null);
        server.basicConsume(name, false, (tag, call) -> {
            int number = Integer.parseInt(text(call));
            var answer = new BasicProperties.Builder().correlationId(call.getProperties().getCorrelationId()).build();
            server.basicPublish("", call.getProperties().getReplyTo(), answer, bytes(number * number));
            server.basicAck(call.getEnvelope().getDeliveryTag(), false);
        }, tag -> {});
        var answers = consume(client, replyQueue, true);
        for (int number = 3; number <= 5; number++) {
            var call = new BasicProperties.Builder().replyTo(replyQueue).correlationId("call " + number).build();
            client.basicPublish("", name, call, bytes(number));
            Delivery answer = next(answers);
            expect("call " + number, answer.getProperties().getCorrelationId());
            expect(number * number, Integer.parseInt(text(answer)));
        }
    }

    /** Publishes without waiting to a queue that has room for all but ten, and tracks each confirm. */
    void confirms() throws Exception {
        int room = 1000;
        publisher.queueDeclare(name, true, false, false, Map.of("x-max-length", room, "x-overflow", "reject-publish"));
        var outstanding = new ConcurrentSkipListSet<Long>();
        var acked = new ConcurrentSkipListSet<Long>();
        var nacked = new ConcurrentSkipListSet<Long>();
        publisher.addConfirmListener(settle(outstanding, acked), settle(outstanding, nacked));
        for (int number = 0; number < room + 10; number++) {
            outstanding.add(publisher.getNextPublishSeqNo());
            publisher.basicPublish("", name, MessageProperties.PERSISTENT_BASIC, bytes(number));
        }
        expect(false, publisher.waitForConfirms(SECONDS.toMillis(PATIENCE_S)));
        expect(List.of(room, 10), List.of(acked.size(), nacked.size()));
        expect(room + 1L, nacked.first());
        expect(room, publisher.queueDeclarePassive(name).getMessageCount());
    }

    static ConfirmCallback settle(ConcurrentSkipListSet<Long> outstanding, ConcurrentSkipListSet<Long> settled) {
        return (tag, multiple) -> {
            var covered = outstanding.subSet(multiple ? 0 : tag, true, tag, true);
            settled.addAll(covered);
            covered.clear();
        };
    }

    /** A channel on a connection of its own, as another program would have. */
    Channel connect() throws Exception {
        var factory = new ConnectionFactory();
        factory.setUri(System.getenv("AMQP_URL"));
        connections.add(factory.newConnection());
        return connections.get(connections.size() - 1).createChannel();
    }

    void publish(String exchange, String key, String text) throws Exception {
        publisher.basicPublish(exchange, key, MessageProperties.PERSISTENT_TEXT_PLAIN, bytes(text));
        publisher.waitForConfirmsOrDie(SECONDS.toMillis(PATIENCE_S));
    }

    @Override
    public void close() throws Exception {
        try {
            publisher.queueDelete(name);
            publisher.exchangeDelete(name);
        } finally {
            connections.forEach(Connection::abort);
        }
    }

    static BlockingQueue<Delivery> consume(Channel channel, String queue, boolean autoAck) throws Exception {
        var inbox = new LinkedBlockingQueue<Delivery>();
        channel.basicConsume(queue, autoAck, (tag, delivery) -> inbox.add(delivery), tag -> {});
        return inbox;
    }

    static Delivery next(BlockingQueue<Delivery> inbox) throws InterruptedException {
        return Objects.requireNonNull(inbox.poll(PATIENCE_S, SECONDS), "no message came");
    }

    static byte[] bytes(Object value) {
        return value.toString().getBytes(UTF_8);
    }

    static String text(Delivery delivery) {
        return new String(delivery.getBody(), UTF_8);
    }

    static void expect(Object wanted, Object got) {
        if (!wanted.equals(got)) {
            throw new AssertionError("wanted " + wanted + " but got " + got);
        }
    }
}
