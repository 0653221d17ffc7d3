import json
import signal
import socket

import pytest

from provenance_plugin.local import programs
from provenance_plugin.local.kafka import Kafka
from provenance_plugin.local.process import Child, free_port
from tests.support.cluster import Cluster
from tests.support.processes import Family, listening_on
from tests.support.rig import run_cli


def start(log, *arguments, env):
    child = Child("broker", [*programs.COMMAND, "broker", "--json", *arguments], log, env=env)
    child.wait_for("}\n", timeout=300)
    return child, json.loads(child.output().splitlines()[-1])["broker"]


def test_a_named_folder_keeps_the_records_and_serves_one_broker_at_a_time(tmp_path):
    family, port, folder = Family(), free_port(), tmp_path / "données, (1)"
    child, broker = start(
        tmp_path / "log", "--data-dir", folder, "--port", str(port), env=family.env
    )
    with child:
        assert broker == f"127.0.0.1:{port}"
        Cluster(broker).produce("kept", ["a", "b"])
        second = run_cli("broker", "--data-dir", folder)
        assert second.status == 1
        assert "Another broker is using" in second.err
        child.signal(signal.SIGINT)
        assert child.wait(60) == 0
        assert family.alive() == []
    assert (folder / "broker-1" / "data" / ".kafka_cleanshutdown").exists()
    with Kafka(folder) as kafka:
        [address] = listening_on(kafka.brokers[0].child.pid)
        assert address.endswith("0100007F")  # 127.0.0.1, perhaps mapped into IPv6
        assert [record.json for record in Cluster(kafka.address).read("kept", 2)] == ["a", "b"]


def test_sigterm_leaves_no_process_and_no_file(tmp_path):
    family, temporary = Family(), tmp_path / "tmp"
    temporary.mkdir()
    child, _ = start(tmp_path / "log", env={**family.env, "TMPDIR": str(temporary)})
    with child:
        assert any("kafka.Kafka" in command for command in family.alive())
        assert list(temporary.iterdir())
        child.signal(signal.SIGTERM)
        assert child.wait(60) == 0
        assert family.alive() == []
    assert list(temporary.iterdir()) == []


def test_a_port_in_use_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        result = run_cli("broker", "--port", port)
    assert result.status == 1
    assert f"Cannot listen on 127.0.0.1:{port}" in result.err


@pytest.mark.parametrize("port", ["-1", "65536", "http"])
def test_what_is_no_port_is_refused(port):
    result = run_cli("broker", "--port", port)
    assert result.status == 2
    assert "is not a port" in result.err


def test_a_file_is_no_data_folder(tmp_path):
    (tmp_path / "file").touch()
    result = run_cli("broker", "--data-dir", tmp_path / "file")
    assert result.status == 1
    assert "Choose a writable folder" in result.err
