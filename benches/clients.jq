# The medians of the runs that clients.sh gathers.
include "table" {search: "./"};

def of($scenario; $broker; name): map(select(.scenario == $scenario and .broker == $broker)) | figure(name);

[ ["client", "shardmq, CPU each", "RabbitMQ's", "÷ ours", "shardmq, a second", "RabbitMQ"],
  (scenarios[] as $client
    | [of($client; "shardmq", "rabbitmq"; .broker_cpu_us)] as [$ours, $theirs]
    | [ $client, ($ours, $theirs | micros), ($theirs | over($ours) | times),
        (of($client; "shardmq", "rabbitmq"; .rate) | count) ]) ]
| aligned
