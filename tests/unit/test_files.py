import json
import tomllib

import msgspec
import pytest

from stream import InputError, config
from stream.events.mapping import Mapping
from stream.files.source import File, sendable
from stream.model.parameters import Model

CLEAN = "item,reward,ts\na,0.5,2023-11-14T22:13:20Z\nb,1,2023-11-02T00:00:00Z\n"
EVENTS = [
    {"item": "a", "reward": 0.5, "ts": "2023-11-14T22:13:20"},
    {"item": "b", "reward": 1, "ts": "2023-11-02T00:00:00"},
]
NETWORK = """
[network.Rain]
states = ["yes", "no"]
[network.Grass]
states = ["wet", "damp", "dry"]
parents = ["Rain"]
"""


@pytest.fixture
def events(tmp_path):
    def events(text, settings="", name="events.csv", **options):
        (path := tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        loaded = config.load(None, {}, tomllib.loads(settings))
        with sendable(
            File(path, **options), loaded.events.mapping(None), loaded.resolved_model()
        ) as found:
            return [json.loads(message.value.replace(b'Z"', b'"')) for message in found]

    return events


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " | "),
        "sep=;\n" + CLEAN.replace(",", ";").replace("0.5", "0,5"),
        CLEAN.replace("0.5", '"0,5"'),
        CLEAN.replace("0.5", "50%").replace(",1,", ",TRUE,"),
        "Rewards, by item\n\n" + CLEAN.replace("item,reward,ts", "Item, REWARD ,Ts") + ",,\n\n",
        CLEAN.replace("\nb", "\nitem,reward,ts\nb"),
        CLEAN.replace("\n", ",,\n"),
        "item,reward,ts\na,.5,14/11/2023 22:13:20\nb,1,02/11/2023\n",
        "item,reward,ts\na,.5,11/14/23 10:13:20 PM\nb,1,11/2/23\n",
        'item,reward,ts\na,5e-1,"Nov 14, 2023 22:13:20 UTC"\nb,1.0,2023/11/02\n',
    ],
)
def test_table_as_people_save_it_reads_like_the_clean_one(events, text):
    assert events(text) == EVENTS


@pytest.mark.parametrize("trials", ["2539", '"2,539"', "2.539", "2 539"])
def test_thousands_in_a_count(events, trials):
    assert events(f"item;successes;trials\n007;4;{trials}\n") == [
        {"item": "007", "successes": 4, "trials": 2539}
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "item,reward,ts\na,1,01/02/2023\n",
            "line 2: '01/02/2023' can be read in two ways; give --date-order",
        ),
        (
            "item;reward;weight\na;1;1,250\n",
            "line 2: '1,250' can be read in two ways; give --decimal",
        ),
        ("item,successes,trials\na,1.125,2.375\n", "line 2: '2.375' can be read in two ways"),
        ("item,reward,ts\na,1,13/02/2023\nb,1,02/13/2023\n", "line 3: ts must be"),
        ("item,reward,ts\na,1,1.7E+12\n", "line 2: ts must be"),
        ("item,reward,ts\na,1,12:30\n", "line 2: ts must be"),
        ("item,reward,ts\na,1,2023-01-02 10:00 XYZ\n", "line 2: ts must be"),
        ("item,reward\na,1\nb,0,5\n", "line 3 has 3 cells"),
        ('item,reward\n"a,1\nb,1\n', "line 2 has a quote out of place"),
        (
            "item,reward\na,1\nb,lots\nc,\n",
            "line 3: reward must be a number or a boolean, not 'lots'",
        ),
        ("item,successes,trials\na,1,2\nTotal,1,2\n", "line 3 looks like a row of totals"),
        ("sku,reward\na,1\n", "no column is named item; there are 'sku', 'reward'"),
        ("item,reward,Reward\na,1,0\n", "two columns are named reward"),
        ("a,1\nb,0\n", "no header with a column named item"),
        ("item,reward\ncafé,1\n".encode("cp1252"), "line 2 is not UTF-8"),
        (CLEAN.encode("utf-16"), "line 1 is not UTF-8"),
        ('[\n{"item": "a"}\n]', "not one event a line"),
        ('{\n"item": "a"\n}', "not one event a line"),
    ],
)
def test_doubtful_or_bad_file_names_the_cause_and_sends_nothing(events, text, message):
    with pytest.raises(InputError, match="nothing was sent") as refusal:
        events(text)
    assert message in str(refusal.value)


@pytest.mark.parametrize("zone", ["+02:00", "GMT+0200", "UTC+2", "GMT +02:00"])
def test_offset_after_a_zones_name_keeps_its_sign(events, zone):
    (event,) = events(f"item,reward,ts\na,1,Tue Nov 14 2023 22:13:00 {zone}\n")
    assert event["ts"] == "2023-11-14T22:13:00+02:00"


def test_json_lines_become_msgpack_for_such_a_topic(tmp_path):
    (file := tmp_path / "mended.jsonl").write_text('{"item": "a", "reward": 1}\n{broken\n')
    with sendable(File(file), Mapping(format="msgpack"), Model()) as (good, bad):
        assert msgspec.msgpack.decode(good.value) == {"item": "a", "reward": 1}
        assert bad.value == b"{broken"


def test_options_settle_the_doubt(events):
    text = "item;reward;weight;ts\ncafé;1;1,250;01/02/2023\n".encode("cp1252")
    found = events(text, encoding="cp1252", decimal="comma", date_order="dmy")
    assert found == [{"item": "café", "reward": 1, "weight": 1.25, "ts": "2023-02-01T00:00:00"}]


def test_columns_are_mapped_by_the_settings(events):
    settings = "[events]\nitem = 'gateway_id'\ncontext = ['a', 'b']\n"
    settings += "outcome = { from = 'status', values = { ok = 1, pending = 'ignore' } }"
    text = "Gateway ID,a,b,status\nnorth,x,y,ok\nsouth,x,y,pending\n"
    assert events(text, settings) == [{"item": "north", "context": "x/y", "reward": 1}]


def test_json_lines_as_people_save_them(events):
    lines = [json.dumps(event) for event in EVENTS]
    assert events("\ufeff\r\n" + "\r\n\r\n  ".join(lines), name="events.txt") == EVENTS


@pytest.mark.parametrize(
    "text",
    [
        "IDnum,NumCases,Rain,Grass\n1,2,yes,wet\n2,1,,damp\n3,0.5,no,?\n",
        "// ~->[CASE-1]->~\n\nIDnum\tNumCases\tRain\tGrass\n"
        "1\t2\tyes\twet // a\n2\t1\t*\tdamp\n3\t0.5\tno\t\n",
        "// Rain and Grass\n IDnum  NumCases rain  Grass\n"
        "  1  2   Yes  wet\n  2\t1   *    damp\n  3  0.5 no   ?\n",
        "IDnum\tNumCases\t\tRain\tGrass\n1\t2\t\t\tyes\twet\n2\t1\t*\tdamp\n3\t0.5\tno\t*\n",
    ],
)
def test_case_files(events, text):
    assert events(text, NETWORK, name="lawn.cas") == [
        {"case": {"Rain": "yes", "Grass": "wet"}, "weight": 2},
        {"case": {"Grass": "damp"}, "weight": 1},
        {"case": {"Rain": "no"}, "weight": 0.5},
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Rain,Gras\nyes,wet\n", "the column 'Gras' is not a node"),
        ("Rain,Grass\nyes,soaked\n", "line 2: case gives Grass the state 'soaked'"),
        ("Rain Grass\nyes\n", "line 2 has 1 cells"),
    ],
)
def test_bad_case_file(events, text, message):
    with pytest.raises(InputError, match=message):
        events(text, NETWORK)
