# Laid over compose.yaml, this runs a learner and two workers in place of the one instance.
services:
  streamclust:
    command: >-
      run --role learner --brokers kafka:9092 --topic clicks
      --listen 0.0.0.0:9464 --config /etc/shop.toml

  worker:
    extends: {file: compose.yaml, service: streamclust}
    command: >-
      run --role worker --brokers kafka:9092 --topic clicks
      --listen 0.0.0.0:9464 --config /etc/shop.toml
    ports: !reset []
    deploy: {replicas: 2}
