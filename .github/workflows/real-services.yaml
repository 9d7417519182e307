# The full suite, and what it cannot do without Docker: Grafana, the image, and a real ClickHouse server.
name: Real services

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  full:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    # As root, and able to mount a small disk and make a network namespace.
    container: { image: 'node:22-bookworm', options: --privileged }
    steps:
      # The migration tests build the released version from the history.
      - uses: actions/checkout@v5
        with: { fetch-depth: 0 }
      - uses: actions/setup-go@v6
        with: { go-version-file: test/services/otelcol/go.mod, cache: false }
      - uses: mamba-org/setup-micromamba@v2
      - run: git config --global safe.directory "$PWD" && .ci/run

  smoke:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-node@v5
        with: { node-version: 22 }
      - run: npm run smoke

  store:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    services:
      clickhouse:
        image: clickhouse/clickhouse-server:26.8.36.3
        env:
          CLICKHOUSE_USER: tester
          CLICKHOUSE_PASSWORD: ${{ github.run_id }}
        ports: ['8123:8123']
        options: >-
          --health-cmd "wget --quiet --spider http://$(hostname -i):8123/ping" --health-interval 5s --health-retries 30
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-node@v5
        with: { node-version: 22 }
      - run: npm test -- test/integration/collector/store.test.ts
        env:
          TEST_CLICKHOUSE_URL: http://tester:${{ github.run_id }}@127.0.0.1:8123
