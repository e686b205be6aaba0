"""The engine's two generators of random bits, so that a fixed seed gives the same numbers here."""

from stoker._export.rules.elementwise import shift
from stoker._export.translator import Rule
from stoker._export.values import Value, cast

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))


def _threefry(key0: Value, key1: Value, counter: Value) -> Value:
    keys = key0, key1, key0 ^ key1 ^ 0x1BD11BDA
    a, b = counter + key0, key1
    for injection in range(1, 6):
        for rotation in _ROTATIONS[(injection - 1) % 2]:
            a = a + b
            b = a ^ (shift(b, rotation, "LEFT") | shift(b, 32 - rotation, "RIGHT"))
        a, b = a + keys[injection % 3], b + (keys[(injection + 1) % 3] + injection)
    return a ^ b


def uniform(key0: Value, key1: Value, counter: Value) -> Value:
    x = counter * 0x9E3779B1 + key0
    x = ((x ^ shift(x, 16, "RIGHT")) * 0x21F0AAAD) ^ key1
    x = (x ^ shift(x, 15, "RIGHT")) * 0x735A2D97
    return cast(shift(x, 8, "RIGHT"), "float32") * 2.0**-24


RULES: dict[str, Rule] = {
    "threefry": lambda _, node, *words: _threefry(*words),
    "uniform": lambda _, node, *words: uniform(*words),
}
