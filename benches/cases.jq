# One line for each case, with its CPU time for a message as a multiple of that of the case before it in its family.
include "table" {search: "./"};

def family: split("-")[0];
def cpu: .median.broker_cpu_us;
# A large message counts as so many of 1 KiB.
def cost: ([.settings.size, 1024] | max) as $size | cpu | over($size);
def note: if any(.faults[]?; . > 0) then "FAULTS" elif .generator_limited then "generator-bound" else "" end;

. as $all
| any(.broker == "rabbitmq") as $compared
| map(select(.broker == "shardmq")) as $ours
| [ ["case", "a second", "CPU each", "step", "CPU", "p50", "p99", "memory"]
    + if $compared then ["RabbitMQ", "CPU each", "÷ ours", "p99"] else [] end + [""] ]
  + [ range($ours | length) as $index | $ours[$index]
      | .scenario as $name | cpu as $cpu
      | ($ours[:$index] | last | select(. and (.scenario | family) == ($name | family)) // null) as $before
      | ($all | result($name; "rabbitmq")) as $theirs
      | [ $name, (.median.rate | count), ($cpu | micros),
          (if $name | family == "quiet" then "" else cost | over($before | cost) | times end),
          (.median | (.broker_busy | percent), (.p50_us, .p99_us | micros), (.anonymous_bytes | bytes)),
          (select($compared) | $theirs
            | (.median.rate | count), (cpu | micros), (cpu | over($cpu) | times), (.median.p99_us | micros)),
          note + if $theirs | note == "FAULTS" then " RabbitMQ: FAULTS" else "" end ] ]
| aligned
