# docker compose up                          plays a made-up shop until Ctrl-C
# CSV=my.csv POLICY=ucb docker compose up    plays your own file, as a campaign of its own
# docker compose up --scale worker=3         runs three workers
name: adbandit

x-adbandit: &adbandit
  build: .
  environment: &settings
    ADBANDIT_KAFKA_BOOTSTRAP_SERVERS: kafka:19092
    ADBANDIT_REDIS_URL: redis://redis:6379
  depends_on:
    kafka: { condition: service_healthy }
    redis: { condition: service_healthy }

services:
  kafka:
    image: apache/kafka:4.3.1
    ports: ["127.0.0.1:9092:9092"]
    # The image drops all its defaults once one setting is given.
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@kafka:9093
      KAFKA_LISTENERS: HOST://0.0.0.0:9092,CONTAINERS://0.0.0.0:19092,CONTROLLER://0.0.0.0:9093
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9092,CONTAINERS://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,CONTAINERS:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: CONTAINERS
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
    volumes: ["kafka:/var/lib/kafka/data"]
    # Its start-up log would bury the result table. `docker compose logs kafka` has it.
    attach: false
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-broker-api-versions.sh, --bootstrap-server, "kafka:19092"]
      interval: 15s
      timeout: 20s
      retries: 12

  redis:
    image: redis:8.8.0
    command: redis-server --appendonly yes --appendfsync always --maxmemory-policy noeviction
    ports: ["127.0.0.1:6379:6379"]
    volumes: ["redis:/data"]
    attach: false
    healthcheck:
      test: [CMD-SHELL, "redis-cli ping | grep -q PONG"]
      interval: 3s
      retries: 20

  worker:
    <<: *adbandit
    command: worker
    environment:
      <<: *settings
      ADBANDIT_HTTP_HOST: 0.0.0.0
      ADBANDIT_HTTP_PORT: 9464
      ADBANDIT_LOG_FORMAT: text
    restart: on-failure
    stop_grace_period: 30s
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - from urllib.request import urlopen; [urlopen("http://127.0.0.1:9464/" + p) for p in ("healthz", "readyz")]
      interval: 3s
      retries: 20

  producer:
    <<: *adbandit
    command: >-
      produce --sample endless-shop --policy ${POLICY:-adaptive}
      ${CSV:+/data/clicks.csv --campaign "${CSV}-${POLICY:-adaptive}" --rate 500}
      ${RATE:+--rate ${RATE}}
      ${ROWS:+--rows ${ROWS}}
    volumes:
      - type: bind
        source: ${CSV:-/dev/null}
        target: /data/clicks.csv
        read_only: true
    depends_on:
      worker: { condition: service_healthy }

  gateway:
    <<: *adbandit
    command: serve --host 0.0.0.0 --port 8000
    environment:
      <<: *settings
      # Like Kafka and Redis, the port is open only to this machine. Elsewhere, use a secret token.
      ADBANDIT_GATEWAY_TOKEN: ${GATEWAY_TOKEN:-demo}
      ADBANDIT_KAFKA_CLIENT: confluent-kafka
      ADBANDIT_LOG_FORMAT: text
    ports: ["127.0.0.1:8000:8000"]
    restart: on-failure
    stop_grace_period: 40s
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - from urllib.request import urlopen; urlopen("http://127.0.0.1:8000/readyz")
      interval: 3s
      retries: 20

  dashboard:
    <<: *adbandit
    command: dashboard --host 0.0.0.0 --port 8080
    ports: ["127.0.0.1:8080:8080"]
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - from urllib.request import urlopen; urlopen("http://127.0.0.1:8080/api/overview")
      interval: 10s

volumes:
  kafka:
  redis:
