# Sourced by the other CI scripts. `$temporary_directory` is removed on exit.
cd "$(dirname "$0")/.."
temporary_directory=$(mktemp -d)
trap 'wait; rm -rf "$temporary_directory"' EXIT

# Change directory to a copy of the checkout that has no build products.
enter_clean_copy() {
    mkdir "$temporary_directory/copy"
    git ls-files -z --cached --others --exclude-standard |
        tar --create --null --files-from - --ignore-failed-read |
        tar --extract -C "$temporary_directory/copy"
    cd "$temporary_directory/copy"
}

step_process_ids=()

# Usage: start_step COMMAND... Run it in the background, with its output in a log file.
start_step() {
    (
        step_name=$*
        trap 'echo "== $step_name: exit status $?, at $SECONDS s"' EXIT
        "$@"
    ) >"$temporary_directory/step-${#step_process_ids[@]}.log" 2>&1 &
    step_process_ids+=($!)
}

# Wait for the started steps and print their output. Fail if any of them failed.
wait_for_steps() {
    local status=0 index
    for index in "${!step_process_ids[@]}"; do
        wait "${step_process_ids[index]}" || status=$?
        cat "$temporary_directory/step-$index.log"
    done
    step_process_ids=()
    return $status
}
