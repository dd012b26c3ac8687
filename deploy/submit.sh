#!/usr/bin/env bash
# Run a command through spark-submit, with the project's Spark defaults:
#
#   deploy/submit.sh [SPARK-SUBMIT OPTIONS --] COMMAND ARGUMENTS...
#
# The Python on the driver and on every executor (PYSPARK_PYTHON) must have krimp-spark installed.
set -euo pipefail
project=$(cd "$(dirname "$0")/.." && pwd)
PATH="$project/.venv/bin:$PATH"

options=()
if [[ ${1:-} == -* ]]; then
    while [[ $# -gt 0 && $1 != -- ]]; do
        options+=("$1")
        shift
    done
    shift || true
fi
if [[ ! -f $project/jobs/${1:-}.py ]]; then
    echo "Usage: $0 [SPARK-SUBMIT OPTIONS --] run|sessionise|mine|compress|impute|mcmc|evaluate|pool ARGUMENTS..." >&2
    exit 2
fi

exec spark-submit --properties-file "$project/conf/spark-defaults.conf" ${options[@]+"${options[@]}"} \
    "$project/jobs/$1.py" "${@:2}"
