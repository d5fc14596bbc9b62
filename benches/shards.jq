# Turns the runs that shards.sh gathers into one table of medians, and holds them against the targets.
# A run's `broker` is its number of shards.
include "table" {search: "./"};

# CPU time for a message that crosses shards, as a multiple of that on one shard.
def cpu_bounds: {"2": 1.5, "8": 2};

def verdict: if . then "met" else "missed" end;

def by_shards($scenario): map(select(.scenario == $scenario)) | group_by(.broker | tonumber)[];

def load_lines($scenario):
  (map(select(.scenario == $scenario and .broker == "1")) | figure(.broker_cpu_us)) as $alone
  | by_shards($scenario)
  | figure(.broker_cpu_us) as $cpu | ($cpu | over($alone)) as $ratio | cpu_bounds[.[0].broker] as $bound
  | [ "\($scenario), CPU each", .[0].broker, ($cpu | micros), ($ratio | times),
      (if $bound then "≤ \($bound)×" else "" end),
      (if any(.[].faults[]; . > 0) then "FAULTS" elif $bound then $ratio and $ratio <= $bound | verdict else "" end),
      (figure(.rate) | count), (if any(.generator_limited) then "generator-bound" else "" end) ];

def empty_lines($name; name; show; $target; met):
  by_shards("empty") | .[0].broker as $shards | figure(name) | [$name, $shards, show, "", $target, (met | verdict)];

[ ["", "shards", "median", "ratio", "target", "", "a second", ""],
  load_lines(scenarios - ["empty"] | .[]),
  empty_lines("start to first connection"; .start_us; micros; "≤ 50 ms"; . <= 50000),
  empty_lines("idle CPU, each shard"; .shard_busy; percent; "< 0.5%"; . < 0.005) ]
| aligned
