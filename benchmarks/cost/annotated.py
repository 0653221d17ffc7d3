"""The baseline in which every record and every table value carries the list of its sources."""


def _own(event):
    return [[event.message.partition, event.message.offset]]


def _add(table, key, amount, sources):
    total, earlier = table.get(key) or (0, [])
    table[key] = value = (total + amount, earlier + sources)
    return value


def agents_for(load, inner, out, first, second):
    async def pass_some(stream):
        async for event in stream.events():
            if event.value["n"] % 100 == 99:
                await out.send(value={**event.value, "sources": _own(event)})

    async def convert(stream):
        async for event in stream.events():
            value = event.value
            await out.send(value={"n": value["n"], "v": value["v"] * 2, "sources": _own(event)})

    async def count(stream):
        async for event in stream.events():
            key = event.value["k"]
            await out.send(key=key, value=_add(first, key, 1, _own(event)))

    async def find_stopped(stream):
        async for event in stream.events():
            report = event.value
            if report["type"] == 0 and report["speed"] == 0:
                car, position, slot = report["vid"], report["pos"], report["time"] // 30
                for start in range(slot - 3, slot + 1):
                    _add(first, (car, position, start), 1, _own(event))
                reports, sources = first.pop((car, position, slot - 3))
                if reports == 4:
                    stop = {"vid": car, "pos": position, "slot": slot, "sources": sources}
                    await (out if load == "stopped" else inner).send(value=stop)

    async def find_accidents(stream):
        async for stop in stream:
            cars, sources = _add(second, (stop["pos"], stop["slot"]), 1, stop["sources"])
            if cars > 1:
                await out.send(value={**stop, "sources": sources})

    async def sum_days(stream):
        async for event in stream.events():
            reading = event.value
            cell = reading["meter"], reading["hour"] // 24
            _add(first, cell, reading["consumption"], _own(event))
            if reading["hour"] % 24 != 23:
                continue
            total, sources = first.pop(cell)
            if load == "anomaly" and total > 200:
                second[cell] = (reading["consumption"], _own(event))
            if total > 200 if load == "anomaly" else total == 0:
                await inner.send(
                    value={"meter": cell[0], "day": cell[1], "total": total, "sources": sources}
                )

    async def find_blackouts(stream):
        async for dark in stream:
            meters, sources = _add(second, dark["day"], 1, dark["sources"])
            if meters > 7:
                await out.send(value={"day": dark["day"], "sources": sources})

    async def find_anomalies(stream):
        async for day in stream:
            last, sources = second.pop((day["meter"], day["day"]))
            if abs(day["total"] - last) > 200:
                await out.send(value={**day, "sources": day["sources"] + sources})

    return {
        "filter": [pass_some],
        "map": [convert],
        "counter": [count],
        "stopped": [find_stopped],
        "accident": [find_stopped, find_accidents],
        "blackout": [sum_days, find_blackouts],
        "anomaly": [sum_days, find_anomalies],
    }[load]
