name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  linux:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.13", "3.14t"]
    steps:
      - uses: actions/checkout@v5.0.0
        with:
          persist-credentials: false
          fetch-depth: 0 # .ci/ship installs from a clone of this checkout
      - uses: actions/setup-python@v6.0.0
        with:
          python-version: ${{ matrix.python }}
      - run: bash .ci/run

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
      # These runners have no Chromium on PATH, and no PgBouncer.
      - run: python -m pytest -m "${{ matrix.markers }}" --ignore tests/inspector/test_inspector_browser.py -k "not postgres and not pgbouncer"
        env:
          PYTHONUTF8: "1"
