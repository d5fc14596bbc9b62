// The load of clients.sh, with amqplib.
const amqp = require("amqplib");

const BATCH = 1000;
const BODY_BYTES = 256;
const PATIENCE_MS = 20_000;

/**
 * @param {string} url
 * @param {number} seconds
 */
async function main(url, seconds) {
  // Otherwise the last messages of each batch wait for TCP's delayed ack.
  const connect = () => amqp.connect(url, { noDelay: true });
  const [publishing, consuming] = [await connect(), await connect()];
  const [producer, consumer] = [await publishing.createChannel(), await consuming.createChannel()];
  const { queue } = await consumer.assertQueue("", { exclusive: true });
  await consumer.prefetch(500);

  let count = 0;
  let endBatch = () => {};
  const fail = () => {
    throw new Error(`message ${count} did not come next`);
  };
  const patience = setTimeout(fail, PATIENCE_MS);
  await consumer.consume(queue, (message) => {
    if (message?.content.readUInt32BE() !== count) fail();
    consumer.ack(message);
    count += 1;
    if (count % BATCH === 0) endBatch();
  });

  for (const end = performance.now() + seconds * 1000; performance.now() < end; patience.refresh()) {
    for (let number = count; number < count + BATCH; number++) {
      const body = Buffer.alloc(BODY_BYTES);
      body.writeUInt32BE(number);
      producer.sendToQueue(queue, body);
    }
    await new Promise((resolve) => {
      endBatch = resolve;
    });
  }
  clearTimeout(patience);
  await consumer.close();
  await Promise.all([publishing.close(), consuming.close()]);
  console.log(count);
}

main(process.argv[2], Number(process.argv[3]));
