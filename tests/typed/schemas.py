def record(name, /, **fields):
    """A record schema. A field is its type, or a pair of its type and its default."""
    return {
        "type": "record",
        "name": name,
        "fields": [
            {"name": field, "type": kind[0], "default": kind[1]}
            if isinstance(kind, tuple)
            else {"name": field, "type": kind}
            for field, kind in fields.items()
        ],
    }


def array(items):
    return {"type": "array", "items": items}


BP = record("test.Bp", systolic="int", diastolic="int")
VITALS = record("test.Vitals", bp=BP, pulse="int", spo2="int")
PRESSURE = record("test.Vitals", bp=BP)
OXYGEN = record("test.Vitals", spo2="int")
WITHOUT_BP = record("test.Vitals", pulse="int", spo2="int")


def vitals(n):
    return {"bp": {"systolic": 120 + n, "diastolic": 80}, "pulse": 60, "spo2": 90 + n}
