# Runs perf on a device, in the folder that takes the results:
#     sh perf.sh probe EVENT...                 tries each event, and the gate
#     sh perf.sh count "EVENT..." COMMAND...    counts them, only within the gate if GOLDRUN_GATE is set
mode=$1
shift
gate="-D -1 --control fifo:control,answer"
perf_stat() { LC_ALL=C perf stat -x ";" "$@"; }
trap "rm -f control answer" EXIT
mkfifo control answer 2>/dev/null

if [ "$mode" = probe ]; then
    command -v perf >/dev/null || exit 0
    number=0
    for event; do
        perf_stat -o "$number.csv" -e "$event" -- sh -c : >"$number.log" 2>&1
        number=$((number + 1))
    done
    perf_stat $gate -e task-clock -- sh -c : >/dev/null 2>&1 && : >can-gate
    exit 0
fi

options=${GOLDRUN_GATE:+$gate}
for event in $1; do options="$options -e $event"; done
shift
# perf exits 0 for a command that a signal ended, so the status comes another way. The app keeps its own locale.
perf_stat -o perf.csv $options -- sh -c 'LC_ALL=$1; shift; "$@"; echo $? >"$0"' "$PWD/status" "$LC_ALL" "$@" || exit
read -r status <status || exit
exit "$status"
