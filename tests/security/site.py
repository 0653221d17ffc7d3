"""One installation on the secured broker."""

import contextlib

from tests.security import secured
from tests.security.secured import PASSWORDS, RIGHTS, acl, grant, revoke, signed_in
from tests.support.cluster import Message

PATIENT, WEB_TOKEN = "ada-lovelace", "web-s3cret-0123456789abcdef"
NEEDED = [right for right in RIGHTS if right.always]


class Site:
    """An app, the service and their topics, which an administrator made beforehand."""

    def __init__(self, kafka, rig):
        self.kafka, self.rig = kafka, rig
        self.doses, self.totals, self.payroll, changelog = rig.topics(
            "doses", "totals", "payroll", "app-given-changelog"
        )
        for name, partitions in secured.TOPICS.items():
            rig.topics(name, partitions=partitions)
        the_apps_own = [
            acl("worker", "Read", "topic", self.doses),
            acl("worker", "Write", "topic", self.totals),
            acl("worker", "Read", "topic", changelog),
            acl("worker", "Write", "topic", changelog),
            acl("worker", "Create", "topic", changelog),  # Faust asks, though it exists
            acl("worker", "Read", "group", rig.named("app")),
        ]
        grant(rig, the_apps_own + [a for right in NEEDED for a in self.acls(right)])
        self._sent = 0

    def start(self, mechanism, *serve_arguments, app="tests.security.app"):
        kafka, rig = self.kafka, self.rig
        token = {"FAUST_PROVENANCE_WEB_TOKEN": WEB_TOKEN}
        env = signed_in(kafka, "agent", mechanism) | token
        self.agent = rig.serve(*serve_arguments, env=env, wait=False)
        self.worker = rig.worker(
            app,
            env={
                "TEST_BROKER": env["FAUST_PROVENANCE_BROKER"],
                "APP_MECHANISM": mechanism,
                "APP_PASSWORD": PASSWORDS["worker"],
                "APP_CAFILE": env["FAUST_PROVENANCE_SSL_CAFILE"],
            },
        )
        self.agent.wait_ready()
        return self

    def with_doses(self):
        self.total = self.dose(3)
        return self

    def acls(self, right, user=None):
        return secured.acls_of(self.rig, user or right.role, [right], [self.doses, self.totals])

    def dose(self, count):
        """Gives the address of the last total."""
        dose = Message({"patient": PATIENT, "mg": 5}, key=PATIENT)
        self.rig.kafka.produce(self.doses, [dose] * count)
        self._sent += count
        return self.rig.kafka.read(self.totals, self._sent)[-1].address

    def cli(self, *words, mechanism="SCRAM-SHA-512", **settings):
        changed = {f"FAUST_PROVENANCE_{name}": str(value) for name, value in settings.items()}
        result = self.rig.cli(*words, env=signed_in(self.kafka, "client", mechanism) | changed)
        assert "s3cret" not in result.out + result.err
        return result

    def why(self, total, **settings):
        return self.cli("why", total, "--json", "--values", "--timeout", 60, **settings)

    def assert_explains(self, total, **settings):
        answer = self.why(total, **settings).json
        doses = {"topic": self.doses, "partition": 0, "ranges": [[0, total.offset]]}
        assert (answer["status"], answer["sources"]) == ("complete", [doses])
        return answer

    @contextlib.contextmanager
    def without(self, right):
        revoke(self.rig, self.acls(right))
        try:
            yield
        finally:
            grant(self.rig, self.acls(right))
