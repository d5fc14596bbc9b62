import com.rabbitmq.client.Channel;
import com.rabbitmq.client.Connection;
import com.rabbitmq.client.ConnectionFactory;
import com.rabbitmq.client.Delivery;
import java.nio.ByteBuffer;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;

/** The load of clients.sh, with RabbitMQ's Java client. */
final class Load {
    private static final int BATCH = 1000;
    private static final int BODY_BYTES = 256;

    private Load() {}

    public static void main(String[] arguments) throws Exception {
        ConnectionFactory factory = new ConnectionFactory();
        factory.setUri(arguments[0]);
        int count = 0;
        try (Connection publishing = factory.newConnection();
                Connection consuming = factory.newConnection()) {
            Channel producer = publishing.createChannel();
            Channel consumer = consuming.createChannel();
            String queue = consumer.queueDeclare().getQueue();
            consumer.basicQos(500);
            BlockingQueue<Delivery> deliveries = new LinkedBlockingQueue<>();
            consumer.basicConsume(queue, false, (tag, delivery) -> deliveries.add(delivery), tag -> {});

            long end = System.nanoTime() + TimeUnit.SECONDS.toNanos(Long.parseLong(arguments[1]));
            while (System.nanoTime() - end < 0) {
                int last = count + BATCH;
                for (int number = count; number < last; number++) {
                    producer.basicPublish("", queue, null, ByteBuffer.allocate(BODY_BYTES).putInt(number).array());
                }
                for (; count < last; count++) {
                    Delivery delivery = deliveries.poll(20, TimeUnit.SECONDS);
                    if (delivery == null || ByteBuffer.wrap(delivery.getBody()).getInt() != count) {
                        throw new IllegalStateException("message " + count + " did not come next");
                    }
                    consumer.basicAck(delivery.getEnvelope().getDeliveryTag(), false);
                }
            }
        }
        System.out.println(count);
    }
}
