# Finding figures in results, showing them with their units, and putting rows in columns.

def digits: pow(10; if . >= 99.95 then 0 elif . >= 9.995 then 1 else 2 end) as $scale | . * $scale | round / $scale;
def scaled($step; $units):
  if . == null then ""
  elif . >= 999.5 and ($units | length) > 1 then . / $step | scaled($step; $units[1:])
  else "\(digits)\($units[0])" end;
def count: scaled(1000; ["", "k", "M"]);
def micros: if . then . * 1000 else . end | scaled(1000; [" ns", " µs", " ms", " s"]);
def bytes: scaled(1024; [" B", " KiB", " MiB", " GiB"]);
def percent: if . then . * 100 else . end | scaled(1000; ["%"]);
def times: if . and . < 0.01 then "< 0.01×" else scaled(1000; ["×"]) end;
def over($other): if . and $other and $other > 0 then . / $other else null end;

# Those that the results have, in the order in which they ran.
def scenarios: reduce .[].scenario as $name ([]; . + ([$name] - .));

def result($scenario; $broker): map(select(.scenario == $scenario and .broker == $broker)) | max_by(.median.rate);

def median: sort | if length > 0 then (.[(length - 1) / 2 | floor] + .[length / 2 | floor]) / 2 else null end;
def figure(name): map(.median | name | values) | median;

def aligned:
  (transpose | map(map(length) | max)) as $widths
  | .[]
  | [to_entries[] | (" " * ($widths[.key] - (.value | length)) // "") as $pad
      | if .key == 0 then .value + $pad else $pad + .value end]
  | join("  ") | sub(" +$"; "");
