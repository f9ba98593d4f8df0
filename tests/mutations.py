"""Hypothesis strategies that damage bytes and JSON a little."""

from hypothesis import strategies as st

_NEAR_AN_END = 600
_ODD_VALUES = [None, True, 0, 1, -1, 7, 10**5, 2**63, 1e300, float("nan"), "", "../x", "\ud800"]
_ODD_VALUES += ["0" * 64, "train", [], {}, [[]], [None], {"path": 1}]


@st.composite
def mutated_bytes(draw, data):
    """Mostly near the ends, where a record has its structure. Its middle is pixels."""
    data, size = bytearray(data), len(data)
    places = st.integers(-min(size, _NEAR_AN_END), min(size, _NEAR_AN_END)) | st.integers(0, size)
    for at in draw(st.lists(places, min_size=1, max_size=3)):
        at, new = at % size, draw(st.binary(max_size=4))
        data[at : at + draw(st.sampled_from([len(new), len(new), 1, size]))] = new
    return bytes(data)


@st.composite
def mutated_json(draw, document):
    """With one value, anywhere in it, replaced or removed."""
    random = draw(st.randoms(use_true_random=True))
    parent, key = random.choice(list(_places(document)))
    if random.random() < 0.15:
        del parent[key]
    elif type(parent[key]) is int and random.random() < 0.5:
        parent[key] += random.choice([-1, 1])
    else:
        parent[key] = random.choice(_ODD_VALUES)
    return document


def _places(node):
    if isinstance(node, dict | list):
        for key in node if isinstance(node, dict) else range(len(node)):
            yield node, key
            yield from _places(node[key])
