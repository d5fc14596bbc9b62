#!/usr/bin/env bash
# Draws what sweep.sh and compare.sh have measured. The pictures have no background, and only colours that show on light
# and on dark pages.
set -euo pipefail
# shellcheck source=common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

usage() {
    cat <<'END'
Usage: benches/plot.sh [OPTION...] [PLOT...]

Draws prefetch, confirms, size and spin from the results of sweep.sh, and ratios from those of compare.sh.

  --sweep FILE           (target/sweep.json)
  --compare FILE         (target/compare.json)
  --out-dir DIR          (docs/plots)
END
    exit
}

sweep=$target/sweep.json
compare=$target/compare.json
out_dir=$root/docs/plots
options=(--sweep --compare --out-dir)
parse_arguments "$@"
((${#scenarios[@]})) || scenarios=(prefetch confirms size spin ratios)
require jq
require gnuplot
mkdir -p "$out_dir"
grey=7d8590 blue=2f81f7 orange=d9730d

# draw NAME HEIGHT ROWS: takes gnuplot's commands on standard input. They find ROWS in $rows.
draw() {
    [[ $3 ]] || die "the results have nothing for $1"
    # Half of what gnuplot writes is empty groups.
    gnuplot <<END | sed --null-data --regexp-extended 's|<g [^>]*>\n</g>\n||g' >"$out_dir/$1.svg"
set encoding utf8
set terminal svg size 760,$2 font 'sans-serif,13' noenhanced name '$1'
set datafile separator tab
unset key
set border 1 linecolor '#$grey'
set tics nomirror scale 0 textcolor '#$grey'
set style line 1 linecolor '#b8$grey' linewidth 0.7
\$rows << ROWS
$3
ROWS
$(cat)
END
    echo "$out_dir/$1.svg"
}

# panel TITLE COLUMN COLOUR
panel() {
    cat <<END
set title '$1' textcolor '#$3'
plot \$rows using 0:$2:xtic(1) with linespoints linecolor '#$3' linewidth 2 pointtype 7 pointsize 0.6
END
}

# curves FAMILY X_LABEL TITLE FIGURE TITLE FIGURE: two panels. The figures are jq's, of a run's medians and its size.
curves() {
    local rows
    rows=$(jq --raw-output --arg family "$1-" '.[] | select(.broker == "shardmq" and (.scenario | startswith($family)))
        | .median + {size: .settings.size, value: (.scenario | ltrimstr($family) | rtrimstr("iB"))}
        | [.value, '"$4, $6"'] | @tsv' "$sweep")
    draw "$1" 250 "$rows" <<END
set multiplot layout 1,2
set xlabel '$2' textcolor '#$grey'
set xtics font ',11'
set yrange [0:*]
set offsets 0.3, 0.3, 0, 0
set format y '%g'
set grid ytics linestyle 1
$(panel "$3" 2 "$blue")
$(panel "$5" 3 "$orange")
END
}

ratios() {
    local rows
    rows=$(jq --raw-output -L "$root/benches" 'include "table"; . as $all
        | [ scenarios[] | select(test("^(latency|idle)") | not) as $name
            | [$all | result($name; "shardmq", "rabbitmq").median.rate] as [$ours, $theirs]
            | $ours | over($theirs) | values | [$name, ., times] ]
        | sort_by(.[1])[] | @tsv' "$compare")
    draw ratios $((70 + 19 * $(wc -l <<<"$rows"))) "$rows" <<END
set title "shardmq's rate as a multiple of RabbitMQ's, on one core" textcolor '#$grey'
stats \$rows using 2 nooutput
set border 0
set logscale x
set xrange [(STATS_min < 1 ? STATS_min / 2 : 1):2.5 * STATS_max]
set yrange [-0.6:STATS_records - 0.4]
set format x '%g×'
set grid xtics linestyle 1
plot \$rows using 2:0:(1):2:(\$0 - 0.35):(\$0 + 0.35):ytic(1) with boxxyerror fill solid noborder fillcolor '#$blue', \\
    \$rows using 2:0:3 with labels left offset 0.5,0 textcolor '#$grey'
END
}

thousands=("Thousand deliveries a second" ".rate / 1e3")
for plot in "${scenarios[@]}"; do
    case $plot in
        prefetch) curves prefetch Prefetch "${thousands[@]}" "CPU time for a message, µs" .broker_cpu_us ;;
        confirms) curves confirms "Confirms outstanding" "${thousands[@]}" "Median latency, ms" ".p50_us / 1e3" ;;
        size) curves size "Bytes in a body" "${thousands[@]}" "GiB a second" ".rate * .size / pow(2; 30)" ;;
        spin) curves spin --spin-us "Median latency, µs" .p50_us "CPU use, % of a core" ".broker_busy * 100" ;;
        ratios) ratios ;;
        *) die "there is no plot $plot; see --help" ;;
    esac
done
