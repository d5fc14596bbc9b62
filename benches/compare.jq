# Turns the results that compare.sh gathers into one table, and holds them against the targets.
include "table" {search: "./"};

# shardmq's rate as a multiple of RabbitMQ's. Over TLS, where both wait for the same ciphers, it is 2 throughout.
def rate_targets: {
  "firehose": 60, "work": 31, "durable": 26, "durable-wide": 24, "durable-single": 9, "fanout": 49, "topic": 60,
  "headers": 590, "many-queues": 56, "large": 2, "backlog-fill": 27, "backlog-drain": 51, "churn": 15,
  "stream": 2, "stream-100": 2, "stream-backlog-fill": 2, "stream-backlog-drain": 2
} | if ($ENV.tls // "") == "" then . else map_values(2) end;

# The loads that should take a tenth of RabbitMQ's CPU time.
def has_cpu_target: IN("priorities", "dead-letter", "requeue", "get", "transactions", "rpc", "binding-churn");

# The loads on which the kernel or the disk can put a ratio out of reach. Within 15% of that limit counts as met.
def may_reach_limit: IN("large", "latency", "durable", "durable-wide", "durable-single", "backlog-fill");

# One line. The input has the results of each broker; `met` is given their figures and the ratio.
def line($name; figure; show; $target; met):
  {ours: (.ours.median | figure), theirs: (.theirs.median | figure), limit: (.limit.median | figure)} as $figures
  | .limit.broker as $limit
  | ($figures.ours | over($figures.theirs)) as $ratio
  | select($figures.ours)
  | [ $name, ($figures.ours, $figures.theirs | show), ($ratio | times), $target,
      (if any(.ours.faults[]; . > 0) then "FAULTS" elif $target == "" then "" else $figures + {$ratio} | met end),
      ($figures.limit | show | if . == "" then . else "\(.) \($limit)" end)
    ];
def verdict($met; $at_limit): if $met then "met" elif $at_limit then "at limit" else "missed" end;
def cpu: [.ours, .theirs | .median.broker_cpu_us | micros] + [if .ours.generator_limited then "generator-bound" else "" end];

# Of runs that took turns with `durable`, the pair with the median ratio; otherwise the run with the median of the latest.
def middle_run($name):
  [("shardmq", "durable") as $broker | map(select(.scenario == $name and .broker == $broker))]
  | transpose | map({ours: .[0], theirs: .[1]})
  | sort_by(. as $run | .ours.median | (.rate | over($run.theirs.median.rate)) // .max_us) | .[length / 2 | floor];

def lines($all):
  . as $name
  | { ours: ($all | result($name; "shardmq")), theirs: ($all | result($name; "rabbitmq")),
      limit: ($all | result($name; "relay") // result($name; "disk")) }
  | if $name == "latency" then
      line("latency, p50"; .p50_us; micros; "≤ 0.55×";
        verdict(.ratio and .ratio <= 0.55; .limit and .ours <= 1.15 * .limit)) + cpu,
      line("latency, p99"; .p99_us; micros; ""; .)
    elif $name == "latency-busy" then
      ($all | result("latency"; "rabbitmq").median.p99_us | if . then 2 * . else . end) as $bound
      | line("latency-busy, p50"; .p50_us; micros; ""; .) + cpu,
        line("latency-busy, p99"; .p99_us; micros; if $bound then "≤ \($bound | micros)" else "" end;
          verdict(.ours <= $bound; false))
    elif $name | test("^(delayed|retry|expiry|groups)") then
      $all | middle_run($name) |
      (select($name | contains("-paced"))
        | line("\($name), late p50"; .p50_us; micros; ""; .) + cpu,
          line("\($name), late p99"; .p99_us; micros; ""; .),
          line("\($name), latest"; .max_us; micros; "≤ 20 ms"; verdict(.ours <= 20000; false))),
      (select($name | contains("-paced") | not)
        | if .theirs then line("\($name), beside durable"; .rate; count; "≥ 0.33×"; verdict(.ratio >= 1 / 3; false))
          else line($name; .rate; count; ""; .) end + cpu),
      (select($name | test("-10?m$")) | del(.theirs) | line("\($name), memory"; .anonymous_bytes; bytes; ""; .))
    elif $name == "idle" then
      line("idle, each connection"; .bytes_per_connection; bytes; "≤ 8 KiB"; verdict(.ours <= 8192; false)),
      line("idle, CPU"; .broker_busy; percent; "< 0.5%"; verdict(.ours < 0.005; false))
    else
      rate_targets[$name] as $target
      | line($name; .rate; count; if $target then "≥ \($target)×" else "" end;
          verdict(.ratio >= $target; ($name | may_reach_limit) and .limit and .ours >= 0.85 * .limit)) + cpu,
        (.theirs = ($all | result($name; "rabbitmq-quorum")) | select(.theirs) | del(.limit)
          | line("\($name), beside quorum"; .rate; count; ""; .) + cpu),
        (select($name | has_cpu_target)
          | line("\($name), CPU each"; .broker_cpu_us; micros; "≤ 0.1×"; verdict(.ratio and .ratio <= 0.1; false))),
        (select($name | startswith("backlog")) | del(.limit)
          | line("\($name), memory"; .anonymous_bytes; bytes; "≤ 32 MiB"; verdict(.ours <= 32 * 1024 * 1024; false)))
    end;

. as $all
| [["load", "shardmq", "RabbitMQ", "ratio", "target", "", "limit", "CPU each", "RabbitMQ's", ""]]
  + [scenarios[] | lines($all)]
| aligned
