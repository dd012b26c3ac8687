#!/usr/bin/env bash
# Run a command through spark-submit, with the project's Spark defaults:
#
#   deploy/submit.sh [SPARK-SUBMIT OPTIONS --] COMMAND ARGUMENTS...
#
# The driver's Python must have krimp-spark installed. The executors' need not, if KRIMP_SPARK_ENVIRONMENT names
# the archive that deploy/pack.sh builds; dist/environment.tar.gz is used if it is there.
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
environment=${KRIMP_SPARK_ENVIRONMENT-$project/dist/environment.tar.gz}
packed=()
if [[ -n ${KRIMP_SPARK_ENVIRONMENT:-} || -f $environment ]] && [[ " ${options[*]:-}" =~ \ --master[\ =](spark|yarn|k8s) ]]; then
    packed=(--archives "$environment#environment" --conf spark.executorEnv.PYTHONPATH=environment)
fi
if [[ ! -f $project/jobs/${1:-}.py ]]; then
    echo "Usage: $0 [SPARK-SUBMIT OPTIONS --] run|sessionise|repair|mine|compress|impute|mcmc|evaluate|pool|promote ARGUMENTS..." >&2
    exit 2
fi

exec spark-submit --properties-file "$project/conf/spark-defaults.conf" \
    ${packed[@]+"${packed[@]}"} ${options[@]+"${options[@]}"} "$project/jobs/$1.py" "${@:2}"
