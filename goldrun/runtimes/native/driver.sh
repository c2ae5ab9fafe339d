# Runs a native app on a device, in the folder that takes the results:
#     sh driver.sh MODE BUILD INPUTS SAMPLES COMMAND...
# MODE is timing, operators or dump. Samples count from 0. It needs only a POSIX shell and its tools.
mode=$1 build=$2 inputs=$3 samples=$4 here=$PWD
shift 4
cd "$build" || exit

# Takes the sample and the folder for its outputs.
prepare() {
    sample=$1 GOLDRUN_INPUTS=$inputs/$1 GOLDRUN_OUTPUTS=$here/$2
    export GOLDRUN_INPUTS GOLDRUN_OUTPUTS
    mkdir -p "$GOLDRUN_OUTPUTS" || exit
}

failed() {
    [ "$samples" = 1 ] || echo "(on sample $sample)"
    exit "$1"
}

# Nanoseconds where `date` has them, and otherwise hundredths of a second. A system with neither gives nothing.
case $(date +%s%N) in
*[!0-9]* | ?????????? | "") now() { [ -r /proc/uptime ] && read -r up rest </proc/uptime && echo "coarse $up"; } ;;
*) now() { date '+fine %s%N'; } ;;
esac

first=0
if [ "$mode" != dump ]; then
    first=1
    prepare 0 outputs/0
    now >>"$here/clock"
    GOLDRUN_REPORT=$here/report "$@" || failed $?
    now >>"$here/clock"
    [ "$mode" = timing ] || exit 0
    # An app that did not time itself is timed as a whole process.
    if ! grep -q '^iteration' "$here/report" 2>/dev/null; then
        repeats=$((GOLDRUN_ITERATIONS - 1))
        GOLDRUN_ITERATIONS=1
        while [ "$repeats" -gt 0 ]; do
            prepare 0 repeat
            now >>"$here/clock"
            "$@" || failed $?
            now >>"$here/clock"
            rm -rf "$here/repeat"
            repeats=$((repeats - 1))
        done
    fi
fi

export GOLDRUN_ITERATIONS=1 GOLDRUN_WARMUP=0
sample=${GOLDRUN_FIRST_SAMPLE:-$first}
while [ "$sample" -lt "$samples" ]; do
    prepare "$sample" "outputs/$sample"
    if [ "$mode" = dump ]; then
        export GOLDRUN_DUMPS="$here/dumps/$sample"
        mkdir -p "$GOLDRUN_DUMPS" || exit
    fi
    "$@" || failed $?
    sample=$((sample + 1))
done

for link in $(cd "$here" && find outputs dumps -type l 2>/dev/null); do
    echo "$link is a link, and only regular files are fetched. Write the file itself."
    exit 1
done
