#!/usr/bin/env bash
# Pack krimp-spark and all that it needs, numba and the compiled kernels included, for executors that lack it:
#
#   deploy/pack.sh [ARCHIVE]        by default dist/environment.tar.gz
#
# It takes the very versions that the driver's Python has, and the object stores' libraries if it has those. Build it on
# the executors' platform and minor version of Python. pyspark is left out, because a cluster brings its own.
set -euo pipefail
project=$(cd "$(dirname "$0")/.." && pwd)
PATH="$project/.venv/bin:$PATH"
archive=${1:-$project/dist/environment.tar.gz}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

python3 -m pip list --format=freeze --exclude krimp-spark --disable-pip-version-check >"$work/versions.txt"
stores=$(sed -n 's/^boto3==.*/s3/p; s/^google-cloud-storage==.*/gcs/p; s/^azure-storage-blob==.*/azure/p' "$work/versions.txt" | paste -sd, -)
python3 -m pip install --quiet --disable-pip-version-check --constraint "$work/versions.txt" --target "$work/packages" \
    "$project${stores:+[$stores]}"
rm -rf "$work"/packages/{bin,share,pyspark,pyspark-*,py4j,py4j-*}
(cd "$work/packages" && python3 -m krimp_spark.demo.warm_up)
mkdir -p "$(dirname "$archive")"
tar -C "$work/packages" -cf - . | gzip -1 >"$archive"
echo "Wrote $archive."
