import copy
import json
import pickle
import random
from decimal import Decimal

import pytest

from provenance_plugin.formats import exact_json
from provenance_plugin.formats.query import parse_query

NUMBERS = ["1234567890.123456789012", "1.10", "1E+2", "-0.0", "1e-400", "0.1", str(10**30)]


def random_text(chance, depth=0):
    kind = chance.randrange(4 if depth < 4 else 2)
    if kind < 2:
        return chance.choice(NUMBERS if kind else ["null", "true", '"1.10"', r'"\"\u00e9"'])
    parts = [random_text(chance, depth + 1) for _ in range(chance.randrange(4))]
    if kind == 2:
        return f"[{','.join(parts)}]"
    return "{" + ",".join(f'"k{n}":{part}' for n, part in enumerate(parts)) + "}"


def test_json_comes_out_as_it_went_in():
    for seed in range(500):
        text = random_text(random.Random(seed))
        assert exact_json.dumps(exact_json.loads(text)) == text
        assert exact_json.loads(text) == json.loads(text)


@pytest.mark.parametrize("text", NUMBERS[:-1])
def test_a_number_is_still_a_float(text):
    number = exact_json.loads(text)
    assert number + 1.0 == float(text) + 1.0
    assert json.dumps(number) == json.dumps(float(text))
    assert Decimal(exact_json.dumps([Decimal(text)])[1:-1]) == Decimal(text)
    for same in (number, copy.deepcopy(number), pickle.loads(pickle.dumps(number))):
        assert Decimal(str(same)).as_tuple() == Decimal(text).as_tuple()


def test_a_query_keeps_its_digits():
    query = parse_query(
        b'{"id":"q","kind":"whatif","record":"t:0:1","value":[1.10],"timeout":1.50}'
    )
    assert (exact_json.dumps(query.value), query.timeout) == ("[1.10]", 1.5)
