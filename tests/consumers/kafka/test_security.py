import logging
from contextlib import closing

import pytest
from pydantic import ValidationError

from consumers.kafka.client import Batch
from consumers.kafka.connect import connect
from consumers.kafka.produce import ensure_topic
from streamclust.errors import UserError
from streamclust.settings.kafka import KafkaSettings
from tests.consumers.kafka.broker import PASSWORD, USER, free_ports, make_certificate
from tests.consumers.kafka.clients import read_json


@pytest.fixture
def ways_in(broker):
    """For each listener, settings that it accepts."""
    tls = {"ca_file": broker.certificate}
    return {
        "PLAINTEXT": {},
        "SSL": tls | {"certificate_file": broker.certificate, "key_file": broker.key},
        "SASL_SSL": tls | {"username": USER, "password": PASSWORD},
    }


@pytest.mark.parametrize(
    ("listener", "mechanism"),
    [("SSL", "PLAIN"), *(("SASL_SSL", m) for m in ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"))],
)
def test_records_pass_a_secure_listener_and_reach_no_log(
    broker, driver, name, ways_in, listener, mechanism, caplog, capfd
):
    caplog.set_level(logging.DEBUG)
    settings = KafkaSettings(
        client=driver, security_protocol=listener, sasl_mechanism=mechanism, **ways_in[listener]
    )
    with closing(connect(broker.addresses[listener], settings)) as cluster:
        ensure_topic(cluster, name, 1)
        with closing(cluster.writer(name)) as writer:
            writer.begin()
            writer.send(Batch(name, [b'"private click"']))
            writer.flush()
            writer.commit()
        assert read_json(cluster, name) == ["private click"]
    shown = caplog.text + "".join(capfd.readouterr()) + repr(settings)
    assert PASSWORD not in shown
    assert "private click" not in shown


def test_a_failed_connection_names_its_cause(broker, driver, ways_in, tmp_path, capfd):
    def cause(listener, address=None, **changes):
        protocol = changes.pop("speaking", listener)
        settings = ways_in[protocol] | {"security_protocol": protocol, "timeout": "2s"} | changes
        with pytest.raises(UserError) as failure:
            connect(address or broker.addresses[listener], KafkaSettings(client=driver, **settings))
        return str(failure.value)

    stranger, _ = make_certificate(tmp_path / "stranger")
    attempts = [
        ("kafka.password", "SASL_SSL", {"password": "wrong-secret"}),
        ("kafka.password", "SASL_SSL", {"password": "wrong", "sasl_mechanism": "SCRAM-SHA-512"}),
        ("kafka.ca_file", "SASL_SSL", {"ca_file": stranger}),
        ("kafka.certificate_file", "SSL", {"certificate_file": None, "key_file": None}),
        ("kafka.security_protocol", "SASL_SSL", {"speaking": "PLAINTEXT"}),
        ("kafka.security_protocol", "PLAINTEXT", {"speaking": "SSL"}),
        ("must be PEM", "SSL", {"key_file": stranger}),
        ("not a file", "SSL", {"ca_file": tmp_path / "absent"}),
        ("refused", "PLAINTEXT", {"address": f"127.0.0.1:{free_ports(1)[0]}"}),
        ("HOST:PORT", "PLAINTEXT", {"address": "127.0.0.1"}),
    ]
    for expected, listener, changes in attempts:
        message = cause(listener, **changes)
        assert expected in message, (listener, changes)
        assert "wrong-secret" not in message
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    "settings",
    [
        {"username": "a", "password": "b"},
        {"security_protocol": "SASL_SSL", "username": "a"},
        {"ca_file": "ca.pem"},
        {"security_protocol": "SSL", "certificate_file": "client.pem"},
    ],
)
def test_half_of_a_security_set_up_is_refused(settings):
    with pytest.raises(ValidationError):
        KafkaSettings(**settings)
