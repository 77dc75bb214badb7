# A trial on one machine: generated shop traffic, through Kafka and streamclust, to Grafana.
# Every port is published on loopback only. See docs/deploy.md.
name: streamclust

x-streamclust: &streamclust
  build: {context: .., dockerfile: deploy/Dockerfile}
  restart: unless-stopped
  depends_on:
    topic: {condition: service_completed_successfully}

services:
  kafka:
    image: &kafka apache/kafka:4.3.1
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
    healthcheck:
      test: [CMD, bash, -c, "exec 3<>/dev/tcp/kafka/9092"]
      interval: 2s
      retries: 60

  topic:
    image: *kafka
    command: >-
      /opt/kafka/bin/kafka-topics.sh --bootstrap-server kafka:9092
      --create --if-not-exists --topic clicks --partitions 6
    depends_on:
      kafka: {condition: service_healthy}

  traffic:
    <<: *streamclust
    init: true
    entrypoint: [sh, -c]
    command:
      - streamclust demo --write - --live | streamclust produce - --brokers kafka:9092 --topic clicks

  streamclust:
    <<: *streamclust
    command: run --brokers kafka:9092 --topic clicks --listen 0.0.0.0:9464 --config /etc/shop.toml
    environment:
      STREAMCLUST_SERVER_TOKEN: ${STREAMCLUST_SERVER_TOKEN:?set it to a secret of your choice}
    volumes: ["./shop.toml:/etc/shop.toml:ro"]
    ports: ["127.0.0.1:9464:9464"]
    networks:
      default: {aliases: [instances]}  # Prometheus scrapes every address of this name.
    stop_grace_period: 1m

  prometheus:
    image: prom/prometheus:v3.5.0
    volumes: ["./prometheus:/etc/prometheus:ro"]
    ports: ["127.0.0.1:9090:9090"]

  grafana:
    image: grafana/grafana:12.3.1
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${STREAMCLUST_SERVER_TOKEN}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/streamclust.json
    volumes:
      - ./grafana/datasource.yml:/etc/grafana/provisioning/datasources/prometheus.yml:ro
      - ./grafana/provider.yml:/etc/grafana/provisioning/dashboards/streamclust.yml:ro
      - ./grafana/dashboard.json:/etc/grafana/dashboards/streamclust.json:ro
    ports: ["127.0.0.1:3000:3000"]
