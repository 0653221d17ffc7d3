"""What tests use to run real Kafka, real workers and real commands. Everything here blocks.

Fixtures (tests/conftest.py)
    broker       "HOST:PORT" of the one Kafka that the whole run shares. Never stop it: for
                 outages and security, start a `provenance_plugin.local.kafka.Kafka` of your own.
    name         a unique name, fit for a topic, an app or a prefix
    rig          a `Rig` for one test;  module_rig: one for a whole module
                 On a broker of your own: `with Rig(kafka.address, tmp_path) as rig:`

An app under test is a module, such as tests/capture/apps/double.py:

    from tests.support.app import make_app, named

    app = make_app()                     # keyword arguments go to faust.App
    numbers, doubled = app.topic(named("numbers")), app.topic(named("doubled"))

A test of it:

    numbers, doubled = rig.topics("numbers", "doubled", partitions=2)    # makes them
    rig.serve(wait=False)
    worker = rig.worker("tests.capture.apps.double")                     # capture=False for none
    sent = rig.kafka.produce(numbers, [1, 2, Message(3, key=b"k", partition=1)])  # -> [Address]
    records = rig.kafka.read(doubled, 3)                                 # -> [Received]
    records[0].json, records[0].address    # also key, value, headers, partition, offset, ...
    answer = rig.cli("why", records[0].address, "--json").json           # also status, out, err
    worker.kill(); worker.start(); worker.stop(); worker.output()

`rig.name` is the provenance prefix and begins every topic's name; `rig.named("x")` is the app's
`named("x")`. A rig stops what it started, and a failed test's report shows the end of each log.
`wait_until(condition)` polls and returns the first true result. `shared_data("logan-river")` gives
a folder of ../shared/data, or skips the test where there is none.
"""
