"""A consumer group's coordinator, with Kafka's eager protocol.

A partition's number goes to one member for all of the app's topics, as Faust's assignor has it.
"""

SESSION_MS = 3000


class Group:
    def __init__(self, world, app):
        self.world, self.app, self.scheduler = world, app, world.scheduler
        self.members, self.joined = [], []
        self.generation, self.is_rebalancing = 0, False
        self.owners, self.committed = {}, {}
        self.highest_committed = {}  # this outlives the group's deletion

    def join(self, worker):
        if worker not in self.members:
            self.members.append(worker)
        self.joined.append(worker)
        self.rebalance()

    def leave(self, worker):
        if worker in self.members:
            self.members.remove(worker)
            self.joined = [other for other in self.joined if other is not worker]
            self.rebalance()

    def rebalance(self):
        if not self.is_rebalancing:
            self.is_rebalancing = True
            for member in self.members:
                member.call(self.world.rng.randint(5, 500), member.heartbeat)
        self.scheduler.call(20 if self.members else 0, self._complete)

    def miss_heartbeats(self, worker):
        self.scheduler.call(SESSION_MS, self._expel, worker)

    def commit(self, worker, offsets):
        if worker.is_cut_off or not self.is_current(worker):
            return False
        self.committed |= offsets
        for tp, offset in offsets.items():
            self.highest_committed[tp] = max(offset, self.highest_committed.get(tp, 0))
        return True

    def is_current(self, worker):
        return worker in self.members and worker.generation == self.generation

    def delete(self):
        assert not self.members, "Kafka deletes only an empty group"
        self.scheduler.log(f"group {self.app.name} is deleted")
        self.generation, self.committed, self.is_rebalancing = 0, {}, False

    def _expel(self, worker):
        # One that waits for its JoinGroup's answer sends no heartbeats, and is kept.
        is_silent = worker.is_cut_off or not worker.is_alive
        if is_silent and worker in self.members and worker not in self.joined:
            self.scheduler.log(f"{worker.name} is expelled")
            worker.lose_session()
            self.leave(worker)

    def _complete(self):
        if not self.is_rebalancing or len(self.joined) < len(self.members):
            return
        self.generation += 1
        self.is_rebalancing, self.joined = False, []
        self.owners, standbys = self._assignment() if self.members else ({}, {})
        owners = {p: worker.name for p, worker in self.owners.items()}
        self.scheduler.log(f"group {self.app.name} generation {self.generation}: {owners}")
        for member in self.members:
            held = [p for p, owner in self.owners.items() if owner is member]
            others = [p for p in self.owners if p not in held]
            copied = [p for p in others if standbys.get(p) is member]
            process = member.take_assignment(self.generation, held, copied, others)
            member.spawn(process, self.world.rng.randint(2, 40))
            if member.is_cut_off or not member.is_alive:
                self.miss_heartbeats(member)

    def _assignment(self):
        """Balanced and mostly sticky, over the partitions that the group's leader knows of."""
        rng, members = self.world.rng, self.members
        count = members[0].partition_count
        loads, owners, standbys = dict.fromkeys(members, 0), {}, {}
        for p in range(count):
            owner = self.owners.get(p)
            is_kept = owner in loads and loads[owner] < count / len(members)
            if not is_kept or rng.random() < self.world.conditions.reshuffle:
                owner = rng.choice([m for m in members if loads[m] == min(loads.values())])
            owners[p] = owner
            loads[owner] += 1
            if self.app.has_standbys and len(members) > 1:
                standbys[p] = rng.choice([member for member in members if member is not owner])
        return owners, standbys
