# Kafka, a registry, both example apps with their input, and the service.
# It is for trying the product: nothing here is secured or kept. See docs/deployment.md.
name: faust-provenance

x-environment: &environment
  FAUST_PROVENANCE_BROKER: kafka:9092
  FAUST_PROVENANCE_REGISTRY: http://registry:8080/apis/ccompat/v7
  # Long enough to outwait the registry's start.
  FAUST_PROVENANCE_REGISTRY_TIMEOUT: "120"

x-product: &product
  build:
    context: ..
    dockerfile: docker/Dockerfile
  init: true
  restart: on-failure
  cap_drop: [ALL]
  environment: *environment
  depends_on:
    # A worker that starts before its topics exist can take minutes to notice them.
    topics:
      condition: service_completed_successfully
    registry:
      condition: service_started

x-worker: &worker
  <<: *product
  environment:
    <<: *environment
    FAUST_PROVENANCE: "1"

services:
  kafka:
    image: apache/kafka:4.1.2
    environment:
      KAFKA_NODE_ID: "1"
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://kafka:9092,CONTROLLER://kafka:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@kafka:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: "1"
      KAFKA_OFFSETS_TOPIC_NUM_PARTITIONS: "1"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: "0"
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:9092", --list]
      interval: 10s
      timeout: 30s
      start_period: 60s

  registry:
    image: apicurio/apicurio-registry:3.3.0

  topics:
    <<: *product
    command: [python, /app/feed.py, topics]
    depends_on:
      kafka:
        condition: service_healthy

  river:
    <<: *worker
    command: [faust, -A, agents.river, worker, --without-web, --loglevel, info]

  ecg:
    <<: *worker
    command: [faust, -A, agents.ecg, worker, --without-web, --loglevel, info]

  feed:
    <<: *product
    command: [python, /app/feed.py, records]

  agent:
    <<: *product
    environment:
      <<: *environment
      FAUST_PROVENANCE_WEB_HOST: 0.0.0.0
      FAUST_PROVENANCE_WEB_PORT: "8470"
      FAUST_PROVENANCE_WEB_TOKEN: ${FAUST_PROVENANCE_WEB_TOKEN:?set it to a long random text, which is the web page's password}
    ports: ["127.0.0.1:8470:8470"]
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - from urllib.request import urlopen; urlopen("http://127.0.0.1:8470/readyz")
      interval: 10s
      start_period: 60s
