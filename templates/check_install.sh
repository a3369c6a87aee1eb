#!/usr/bin/env bash
# Runs the Dockerfile's own COPY and RUN steps in a fresh virtual environment, for machines without Docker.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
"${PYTHON:-python$(cat "$root/.python-version")}" -m venv "$work/python"
export PATH="$work/python/bin:$PATH" PIP_QUIET=1
mkdir "$work/template"
cd "$work/template"
while read -r step rest; do
  read -ra words <<<"$rest"
  if [[ $step == RUN ]]; then
    bash -ec "$rest" </dev/null
  elif [[ $step == COPY && $rest != --from=* ]]; then
    for source in "${words[@]:0:${#words[@]}-1}"; do cp -r "$root/$source" "${words[-1]}"; done
  fi
done <"$root/templates/Dockerfile"
python pipelines/to_json.py --help >/dev/null
echo "The Dockerfile's install steps pass"
