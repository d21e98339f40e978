name: CI
on: [push, pull_request]
permissions:
  contents: read
defaults:
  run:
    # Naming the shell turns on pipefail, without which `tee` would hide a failure.
    shell: bash

jobs:
  # A Docker engine answers here, so the tests get Kafka and Redis from testcontainers.
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 40
    steps:
      # The upgrade tests run the released version, which they take from the history.
      - uses: actions/checkout@v4
        with: { fetch-depth: 0 }
      - uses: actions/setup-python@v5
        with: { python-version: "3.11" }
      - uses: actions/setup-java@v4
        with: { distribution: temurin, java-version: "21" }
      - run: .ci/run

  compose:
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v4
      - name: Play the sample through three workers
        run: |
          docker compose up --detach --wait --scale worker=3 worker dashboard gateway
          ROWS=40000 docker compose up --no-deps --exit-code-from producer producer | tee result.log
          grep "The shop's campaigns won" result.log
          docker compose run --no-deps --rm producer audit sample-offer
          curl --fail http://127.0.0.1:8080/api/overview
          curl --fail -H 'Authorization: Bearer demo' http://127.0.0.1:8000/decide -d '{"campaign": "sample-offer"}'
      - name: Play a file of one's own
        run: |
          # Each viewer clicks on both ads or on neither, so the score is the same whichever
          # worker answers first and whichever ad it picks.
          printf 'A,B\n1,1\n0,0\n1,1\n' > my.csv
          CSV=my.csv POLICY=ucb docker compose up --no-deps --exit-code-from producer producer | tee result.log
          grep "ucb won 2 clicks from 3 impressions" result.log
      - if: failure()
        run: docker compose logs
