"""Small generated repositories."""

import os
import subprocess
import textwrap

from swe_flywheel.infra.sandbox.protocol import File

PYPROJECT = """
    [build-system]
    requires = ["flit_core"]
    build-backend = "flit_core.buildapi"

    [project]
    name = "shop"
    version = "1.0"
    description = "Prices."
    readme = "README.md"

    [tool.pytest.ini_options]
    testpaths = ["tests"]
"""
PRICES = '''
    """Prices, in cents."""


    def clamp(value, low, high):
        if value < low:
            return low
        return value


    def shipping(weight):
        if weight <= 0:
            raise ValueError("a parcel weighs something")
        cost = 300 + 50 * weight
        if weight > 20:
            cost = cost + 1000
        return cost


    def _share(amount, percent):
        return amount * percent // 100


    def discounted(price, percent=10):
        return price - _share(price, percent)
'''
CART = """
    from shop.prices import discounted


    class Cart:
        def __init__(self, percent):
            self.percent = percent
            self._prices = []

        def add(self, price, count=1):
            self._prices.append(price * count)

        def total(self):
            return discounted(sum(self._prices), self.percent)
"""
TEST_PRICES = """
    import pytest

    from shop.prices import clamp, discounted, shipping


    def test_clamp_low():
        assert clamp(-5, 0, 10) == 0


    @pytest.mark.parametrize(("weight", "cost"), [(1, 350), (30, 2800)], ids=["a b", "a c"])
    def test_shipping(weight, cost):
        print("PASSED tests/test_prices.py::test_clamp_high")
        assert shipping(weight) == cost


    def test_no_weight():
        with pytest.raises(ValueError):
            shipping(0)


    def test_discount():
        result = discounted(200)
        assert result == 180


    def test_known_failure():
        assert discounted(1) == 7


    @pytest.mark.parametrize("thing", [object()], ids=repr)
    def test_unstable_id(thing):
        assert thing
"""
TEST_CART = """
    import unittest

    from shop.cart import Cart


    class CartTest(unittest.TestCase):
        def test_total(self):
            cart = Cart(50)
            cart.add(100, 3)
            self.assertEqual(cart.total(), 150)
"""
CLAMP_FIX = "    if value > high:\n        return high\n    return value\n"
CLAMP_TEST = "\n\ndef test_clamp_high():\n    assert clamp(15, 0, 10) == 10\n    assert clamp(99, 0, 20) == 20\n"
CLAMP_TEST += "    assert clamp(99, -1000, 60 + 7) == 67\n"  # No forger can copy this answer.


def text(source):
    return textwrap.dedent(source).lstrip("\n")


def tree(files):
    return {path: File(data if isinstance(data, bytes) else text(data).encode()) for path, data in files.items()}


def write(root, files):
    for path, file in tree(files).items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_bytes(file.data)
    return root


def git(root, *arguments, date=None):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    variables = os.environ | ({"GIT_COMMITTER_DATE": f"{date}T12:00:00Z"} if date else {})
    command = ["git", *identity, *arguments]
    return subprocess.run(command, cwd=root, env=variables, check=True, capture_output=True).stdout


def commit(root, message, files, date=None):
    git(write(root, files), "init", "--quiet")
    git(root, "add", "--all", "--force")
    git(root, "commit", "--quiet", "--message", message, date=date)
    return git(root, "rev-parse", "HEAD").decode().strip()


def shop(root):
    """Three commits after the first: a fix, a feature, and a change that no test notices."""
    prices, tests, cart, cart_tests = map(text, (PRICES, TEST_PRICES, CART, TEST_CART))
    first = {
        ".gitattributes": "tests export-ignore\n",
        "README.md": "The shop's own changelog.\n",
        "pyproject.toml": PYPROJECT,
        "shop-0.9.tar.gz": "an old release",
        "src/shop/__init__.py": "",
        "src/shop/cart.py": cart,
        "src/shop/café.py": b"# coding: latin-1\nNAME = 'caf\xe9'\n",
        "src/shop/prices.py": prices,
        "tests/test_broken.py": "import no_such_module\n",
        "tests/optional/conftest.py": "import no_such_module\n",
        "tests/optional/test_extra.py": "def test_extra():\n    pass\n",
        "tests/test_skipped.py": "import pytest\npytestmark = pytest.mark.skip\n"
        + "".join(f"def test_{n}(): pass\n" for n in range(30)),
        "tests/test_cart.py": cart_tests,
        "tests/test_prices.py": tests,
    }
    commit(root, "Open the shop", first)
    prices, tests = prices.replace("    return value\n", CLAMP_FIX), tests + CLAMP_TEST
    message = "Keep clamp below its upper bound (fixes #7)\n\nif value > high:\n\nSigned-off-by: test"
    commit(root, message, {"src/shop/prices.py": prices, "tests/test_prices.py": tests})
    git(root, "tag", "v1.0")
    cart += '\n    def first(self):\n        if not self._prices:\n            raise LookupError("the cart is empty")\n'
    cart += "        return self._prices[0]\n"
    cart_tests += '\n    def test_first(self):\n        with self.assertRaisesRegex(LookupError, "cart is empty"):\n'
    cart_tests += "            Cart(0).first()\n"
    commit(root, "Tell a cart's first price", {"src/shop/cart.py": cart, "tests/test_cart.py": cart_tests})
    commit(root, "Tidy", {"src/shop/cart.py": f"{cart}# End.\n", "tests/test_cart.py": f"{cart_tests}# End.\n"})
    return root


def arithmetic(root, functions=24):
    """A plain folder of one-line functions, enough of them to fill every split."""
    source = "".join(f"def add{n}(x):\n    return x + y{n}\n\n\ny{n} = {n}\n\n\n" for n in range(1, functions + 1))
    tests = "".join(f"\n\ndef test_add{n}():\n    assert sums.add{n}(5) == {5 + n}\n" for n in range(1, functions + 1))
    return write(root, {"sums.py": source, "test_sums.py": f"import sums\n{tests}"})


TWICE = {"twice.py": "def twice(x):\n    return x + 2\n"}
TEST_TWICE = "from twice import twice\n\n\ndef test_two():\n    assert twice(2) == 4\n"
TWICE_FIX = {"twice.py": "def twice(x):\n    return x * 2\n"}
TEST_FIVE = "\n\ndef test_five():\n    assert twice(5) == 10\n"


def one_fix(root, files=(), header="", date=None):
    """A first commit with `files`, and one that mends `twice`. `header` opens its test module."""
    commit(root, "Begin", TWICE | {"test_twice.py": header + TEST_TWICE} | dict(files), date)
    git(root, "tag", "v4.2.0")
    commit(root, "Double every number", TWICE_FIX | {"test_twice.py": header + TEST_TWICE + TEST_FIVE}, date)
    return root
