#!/usr/bin/env bash
# Installs into .cache/tools the programs that only the full test suite and the benchmarks need.
# Requires micromamba and Go.
set -euo pipefail
cd "$(dirname "$0")/../.."
tools_directory="$PWD/.cache/tools"
mkdir -p "$tools_directory/bin"

# Usage: ensure_conda_environment NAME PACKAGE...
ensure_conda_environment() {
  local prefix="$tools_directory/$1"
  if [ ! -d "$prefix/bin" ]; then
    micromamba create -y -q -p "$prefix" -c conda-forge "${@:2}"
  fi
}
ensure_conda_environment node22 'nodejs=22'
ensure_conda_environment node24 'nodejs=24'
ensure_conda_environment deploy docker-compose kubernetes-helm actionlint
ln -sf "$tools_directory/node22/bin/node" "$tools_directory/bin/node22"
ln -sf "$tools_directory/node24/bin/node" "$tools_directory/bin/node24"
ln -sf "$tools_directory"/deploy/bin/{docker-compose,helm,actionlint} "$tools_directory/bin/"

go build -C test/services/otelcol -o "$tools_directory/bin/otelcol" .
