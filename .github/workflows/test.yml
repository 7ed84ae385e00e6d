name: test

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 3 * * 1"

permissions:
  contents: read

jobs:
  linux:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.13"] # psycopg has no wheel for a free-threaded build
    steps:
      - uses: actions/checkout@v5.0.0
        with:
          persist-credentials: false
          fetch-depth: 0 # .ci/ship installs from a clone, and some tests run an earlier release
      - uses: actions/setup-python@v6.0.0
        with:
          python-version: ${{ matrix.python }}
      - uses: mamba-org/setup-micromamba@v2.0.6
      - run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0 # the coding agents run without a network
      - run: bash .ci/run

  weekly:
    if: github.event_name == 'schedule'
    runs-on: ubuntu-24.04
    timeout-minutes: 350
    strategy:
      fail-fast: false
      matrix:
        command:
          - python -m tests.simulator --calls 10000000
          - python -m pytest -n auto --all -k "(model or engine or values) and not members_of" --hypothesis-profile=long --timeout=0
    steps:
      - uses: actions/checkout@v5.0.0
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6.0.0
        with:
          python-version: "3.13"
      - run: python -m pip install -e ".[test]"
      - run: ${{ matrix.command }}

  others:
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        include:
          - os: macos-15
            markers: ""
          - os: windows-2025
            markers: not posix
    steps:
      - uses: actions/checkout@v5.0.0
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6.0.0
        with:
          python-version: "3.13"
      - run: python -m pip install -e ".[test]"
      - run: python -m pytest -n auto -m "${{ matrix.markers }}"
        env:
          PYTHONUTF8: "1"
      - if: runner.os == 'macOS' # On Linux, these meet only a stand-in for it.
        run: python -m pytest -n auto --rest -k "not postgres" tests/cli tests/agents tests/platform
