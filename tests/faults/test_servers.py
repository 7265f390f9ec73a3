"""Other versions of Redis, and servers that want credentials."""

import re
from pathlib import Path

import pytest
import trustme
from cryptography.hazmat.primitives import serialization

from stream.local.process import free_port
from stream.local.programs import packaged
from stream.local.servers import KafkaServer, RedisServer
from stream.store.keys import shard_of
from stream.testing import reach
from tests.support.oracle import connect

SECRET = "s3cr3t-value"
DOCS = Path(__file__).parents[2] / "docs" / "settings.md"


@pytest.fixture
def tls(tmp_path):
    """The files of an authority, and of its certificate for 127.0.0.1 with the key."""
    authority = trustme.CA(key_type=trustme.KeyType.RSA)
    leaf = authority.issue_cert("127.0.0.1", "localhost", key_type=trustme.KeyType.RSA)
    key = serialization.load_pem_private_key(leaf.private_key_pem.bytes(), None).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    (tmp_path / "leaf.pem").write_bytes(key + leaf.cert_chain_pems[0].bytes())
    return tmp_path / "ca.pem", tmp_path / "leaf.pem"


@pytest.mark.parametrize("package", ["redis-server=7.0", "redis-server=8", "valkey-server=9"])
def test_tls_and_an_acl_user_without_config_or_info(rig_on, tmp_path, cleanup, tls, package):
    (ca, leaf), port = tls, free_port()
    secure = "--tls-port", port, "--tls-cert-file", leaf, "--tls-key-file", leaf
    executable = packaged(package.partition("=")[0], package)
    server = RedisServer(tmp_path, *secure, "--tls-auth-clients", "no", executable=executable)
    cleanup.enter_context(server)
    rig = rig_on(f"rediss://learner:{SECRET}@127.0.0.1:{port}?ssl_ca_certs={ca}")
    rights = f"on >{SECRET} ~{rig.namespace}:* +@read +@write +@scripting +@connection -@dangerous"
    connect(server.url).execute_command("ACL", "SETUSER", "learner", *rights.split())

    consumer = rig.start()
    rig.more()
    rig.verify(server.url)
    assert rig.status()["items"] == len(rig.stored(server.url))
    assert SECRET not in consumer.log.read_text()
    assert "certificate" in rig.refusal("run", f"--redis={rig.redis.partition('?')[0]}")


def test_user_who_may_not_run_one_command_writes_nothing(direct, own_redis):
    admin = connect(own_redis.url)
    admin.execute_command("ACL", "SETUSER", "limited", "on", ">p", "~*", "+@all", "-zadd")
    namespace = direct(url=own_redis.url.replace("//", "//limited:p@"))
    with pytest.raises(Exception, match="may not run ZADD"):
        namespace.write([{"item": "a", "reward": 1}])
    assert admin.keys("*:item:*") == []
    assert namespace.positions().offsets.min() == 0


@pytest.mark.parametrize("policy", ["allkeys-lru", "allkeys-lfu", "allkeys-random"])
def test_eviction_policy_that_could_drop_our_keys_is_refused(rig_on, own_redis, policy):
    connect(own_redis.url).config_set("maxmemory-policy", policy)
    assert policy in rig_on(own_redis.url).refusal("run")


def test_documented_user_sees_the_eviction_policy_and_stops_when_it_changes(rig_on, own_redis):
    admin, rig = connect(own_redis.url), rig_on(own_redis.url.replace("//", "//learner:p@"))
    (rights,) = re.findall(r"~betastream:.*", DOCS.read_text())
    rights = rights.replace("~betastream:", f"~{rig.namespace}:").split()
    admin.execute_command("ACL", "SETUSER", "learner", "on", ">p", *rights)
    consumer = rig.start()
    rig.more()
    rig.verify(own_redis.url)
    admin.config_set("maxmemory-policy", "allkeys-lru")
    assert consumer.wait() == 1
    assert "allkeys-lru" in consumer.log.read_text()


def test_evicted_item_is_reported_and_never_read_as_unseen(direct):
    store = direct().counts(dict.fromkeys("ab", (5, 10)))
    connect(store.redis).delete(key := f"{store.namespace}:item:a")
    assert key in store.refusal("show", "a")
    assert store.json("status")[0]["damaged"] == [key]
    store.counts({"a": (1, 1)})
    assert not connect(store.redis).exists(key), "a fresh start would hide the loss"


@pytest.mark.parametrize("part", ["index", "outcome_ids"])
def test_evicted_key_of_a_shard_is_reported(direct, part):
    store = direct().write([{"item": "a", "reward": 1, "event_id": 1}])
    connect(store.redis).delete(key := f"{store.namespace}:{part}:{shard_of(b'item:a')}")
    assert f"{key} has been evicted" in store.refusal("status")


def test_wrong_or_missing_password_is_one_line_without_the_password(rig_on, own_redis):
    connect(own_redis.url).config_set("requirepass", "right")
    rig = rig_on(own_redis.url)
    for credentials in "", f":{SECRET}@", f":{SECRET}/#?@", f":p@{SECRET}#@", f"user:{SECRET}[@":
        line = rig.refusal("run", f"--redis={own_redis.url.replace('//', f'//{credentials}')}")
        assert "password" in line
        assert SECRET not in line


@pytest.mark.apache_kafka
def test_kafka_with_sasl_over_tls(rig_on, betastream_redis, tmp_path, cleanup, tls):
    (ca, leaf), port = tls, free_port()
    module = "org.apache.kafka.common.security.plain.PlainLoginModule"
    protocols = "PLAINTEXT:PLAINTEXT,SASL_SSL:SASL_SSL"
    properties = {
        "listener.security.protocol.map": f"CONTROLLER:PLAINTEXT,{protocols}",
        "sasl.enabled.mechanisms": "PLAIN",
        "listener.name.sasl_ssl.plain.sasl.jaas.config": f'{module} required user_app="{SECRET}";',
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": str(leaf),
    }
    broker = cleanup.enter_context(KafkaServer(tmp_path / "kafka", properties, {"SASL_SSL": port}))
    rig = rig_on(betastream_redis, brokers=reach(broker.hosts))
    options = "security.protocol=SASL_SSL", "sasl.mechanism=PLAIN", "sasl.username=app"
    login = [f"--kafka=127.0.0.1:{port}", f"--kafka-option=ssl.ca.location={ca}"]
    login += [f"--kafka-option={option}" for option in options]

    consumer = rig.start(*login, f"--kafka-option=sasl.password={SECRET}")
    rig.more()
    rig.send([b"broken"])
    rig.verify()
    assert len(rig.json("dead-letters")) == 1
    assert SECRET not in consumer.log.read_text()

    line = rig.refusal("run", *login, f"--kafka-option=sasl.password=not-{SECRET}")
    assert "Authentication failed" in line
    assert SECRET not in line
