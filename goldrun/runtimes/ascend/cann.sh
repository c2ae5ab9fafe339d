# Runs a command in the environment of Huawei's toolkit, which a login over SSH does not set:
#     sh cann.sh SET_ENV COMMAND...
# SET_ENV is the toolkit's set_env.sh, or empty for the first that is in a usual place.
script=$1
shift
case $script in
"~/"*) script=$HOME/${script#"~/"} ;;
"")
    for home in "$HOME/Ascend" /usr/local/Ascend; do
        for kind in ascend-toolkit cann nnrt nnae; do
            [ -z "$script$ASCEND_HOME_PATH" ] && [ -r "$home/$kind/set_env.sh" ] && script=$home/$kind/set_env.sh
        done
    done
    ;;
esac
[ -z "$script" ] && exec "$@"
[ -r "$script" ] || {
    echo "$script is not there. Correct app.set_env or app.device_set_env."
    exit 1
}
exec bash -c 'script=$0 command=("$@"); set --; . "$script" >&2; exec "${command[@]}"' "$script" "$@"
