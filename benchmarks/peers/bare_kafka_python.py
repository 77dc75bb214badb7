"""The least that an exactly-once job can do with kafka-python: one record out for four in.

`python -m benchmarks.peers.bare_kafka_python BROKERS INPUT OUTPUT COUNT` stops after COUNT records.
"""

import gc
import sys

from kafka import KafkaConsumer, KafkaProducer, OffsetAndMetadata, TopicPartition

TRANSACTION_RECORDS = 200_000

if __name__ == "__main__":
    brokers, source, target, count = sys.argv[1:]
    gc.disable()
    common = {"bootstrap_servers": brokers, "retry_backoff_ms": 10, "metrics_enabled": False}
    consumer = KafkaConsumer(
        **common,
        group_id=target,
        enable_auto_commit=False,
        auto_offset_reset="earliest",
        isolation_level="read_committed",
        max_poll_records=20_000,
    )
    producer = KafkaProducer(
        **common,
        transactional_id=target,
        compression_type="lz4",
        batch_size=512 * 1024,
        linger_ms=1000,
    )
    producer.init_transactions()
    consumer.assign([TopicPartition(source, n) for n in consumer.partitions_for_topic(source)])
    left = int(count)
    while left > 0:
        producer.begin_transaction()
        offsets, until = {}, max(left - TRANSACTION_RECORDS, 0)
        while left > until:
            for place, records in consumer.poll(100).items():
                left -= len(records)
                offsets[place] = OffsetAndMetadata(records[-1].offset + 1, "", -1)
                for record in records[::4]:
                    producer.send(target, record.value, record.key, partition=place.partition)
        producer.flush()
        producer.send_offsets_to_transaction(offsets, consumer.group_metadata())
        producer.commit_transaction()
    producer.close()
    consumer.close()
