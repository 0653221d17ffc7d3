import io

from provenance_plugin.formats.answer import new_answer
from provenance_plugin.render.spreadsheet import write_csv


def test_elements_fields_and_records_that_cannot_be_shown():
    entry = {"topic": "-2-3", "partition": 1}
    first = {"ranges": [[4, 5]], "elements": [[4, 0, 1], [4, 7, 7], [9, 2, 3]], "fields": ["mv"]}
    answer = new_answer("q", "complete", sources=[entry | first, entry | {"ranges": [[9, 9]]}])
    kept = {
        4: {"offset": 4, "timestamp": 0, "key": None, "value": {"mv": -1, "name": "unread"}},
        9: {"offset": 9, "timestamp": 0, "withheld": True},
    }

    def fetch(topic, partition, ranges):
        return [kept[n] for low, high in ranges for n in range(low, high + 1) if n in kept]

    file = io.StringIO()
    write_csv(answer, file, fetch)
    start, epoch = "'-2-3:1:{0},'-2-3,1,{0}", "1970-01-01T00:00:00.000Z"
    assert file.getvalue().splitlines()[1:] == [
        f'{start.format(4)},"[[0,1],[7,7]]","[""mv""]",complete,{epoch},null,"{{""mv"":-1}}"',
        f'{start.format(5)},,"[""mv""]",complete,,,',
        f'{start.format(9)},"[[2,3]]","[""mv""]",complete,{epoch},,',
    ]
