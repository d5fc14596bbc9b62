// The load of clients.sh, with amqp091-go.
package main

import (
	"context"
	"encoding/binary"
	"fmt"
	"log"
	"os"
	"strconv"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

const (
	batch     = 1000
	bodyBytes = 256
	patience  = 20 * time.Second
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func main() {
	url, duration := os.Args[1], time.Duration(must(strconv.Atoi(os.Args[2])))*time.Second
	publishing, consuming := must(amqp.Dial(url)), must(amqp.Dial(url))
	producer, consumer := must(publishing.Channel()), must(consuming.Channel())
	const exclusive = true
	queue := must(consumer.QueueDeclare("", false, false, exclusive, false, nil)).Name
	check(consumer.Qos(500, 0, false))
	deliveries := must(consumer.Consume(queue, "", false, false, false, false, nil))
	time.AfterFunc(duration+patience, func() { log.Fatal("a message did not come") })

	count, body := uint32(0), make([]byte, bodyBytes)
	for end := time.Now().Add(duration); time.Now().Before(end); {
		last := count + batch
		for number := count; number < last; number++ {
			binary.BigEndian.PutUint32(body, number)
			check(producer.PublishWithContext(context.Background(), "", queue, false, false, amqp.Publishing{Body: body}))
		}
		for ; count < last; count++ {
			delivery, open := <-deliveries
			if !open || binary.BigEndian.Uint32(delivery.Body) != count {
				log.Fatalf("message %d did not come next", count)
			}
			check(delivery.Ack(false))
		}
	}
	check(publishing.Close())
	check(consuming.Close())
	fmt.Println(count)
}
