"""The coordinate engine, pictures, and the manual's examples."""

import itertools
import re
import xml.dom.minidom
from pathlib import Path

import pytest

import ordinate

ROOT = Path(__file__).parents[2]


def test_maps_go_both_ways():
    graph = ordinate.Graph()
    n = graph.size("N", 1, 16)
    i, block, place = graph.dim("i", n), graph.dim("a block", (n + 7) // 8), graph.dim('"place"', 8)
    graph.tile(i, [block, place])
    forward, back = graph.forward(i, [block, place]), graph.reverse([block, place], i)
    assert [forward(at, N=12) for at in range(12)] == [divmod(at, 8) for at in range(12)]
    assert (back(1, 3, N=12), back(1, 4, N=12)) == ((11,), None)
    assert forward.then(back)(9, N=12) == (9,) and forward.inverse()(1, 1, N=12) == (9,)
    assert repr(back).endswith("< N")
    with pytest.raises(ordinate.ArgumentError, match="`N`"):
        forward(3)


@pytest.mark.parametrize(
    "relate,expected",
    [
        (lambda g, a, b: g.flip(a, b), lambda a: 7 - a),
        (lambda g, a, b: g.rotate(a, b, 3), lambda a: (a + 3) % 8),
        (lambda g, a, b: g.swizzle(a, b, 4, 2), lambda a: a ^ (a & 4) >> 2),
        (lambda g, a, b: g.join(a, b, [-1], 7), lambda a: 7 - a),
        (lambda g, a, b: g.split(a, b, [-1], 7), lambda a: 7 - a),
        (lambda g, a, b: g.slice(a, b, 0), lambda a: a),
        (lambda g, a, b: g.cute(a, b, "(2,4):(4,1)"), lambda a: a % 2 * 4 + a // 2),
        (lambda g, a, b: g.custom(a, b, [a.index * 3 % 8], [b.index * 3 % 8]), lambda a: a * 3 % 8),
    ],
)
def test_transforms(relate, expected):
    graph = ordinate.Graph()
    a, b = graph.dim("a", 8), graph.dim("b", 8)
    relate(graph, a, b)
    graph.claim_bijection(a, b)
    assert [graph.forward(a, b)(at) for at in range(8)] == [(expected(at),) for at in range(8)]
    assert {finding.verdict for finding in graph.prove()} == {"proved"}


def test_a_false_claim_is_refuted_and_a_bad_statement_changes_nothing():
    graph = ordinate.Graph()
    a, b = graph.dim("a", 8), graph.dim("b", 8)
    graph.custom(a, b, [a.index * 2 % 8])
    graph.claim_bijection(a, b)
    before = repr(graph)
    with pytest.raises(ordinate.ProgramError, match="in `dim a: 3`"):
        graph.dim("a", 3)
    assert repr(graph) == before and "refuted" in [finding.verdict for finding in graph.prove()]


def test_simplify():
    simple = ordinate.simplify("(row * 6 + column) / 12", row=range(100), column=range(6))
    assert "column" not in simple
    for row, column in itertools.product(range(100), range(6)):
        assert eval(simple.replace("/", "//"), {"row": row}) == (row * 6 + column) // 12


def test_things_draw_themselves():
    programs = [ordinate.Program(path.read_text()) for path in sorted((ROOT / "graphs").glob("*.ord"))]
    graph = ordinate.Graph('ordinate 1\ndim "<a>&": 4\ndim b: 4\nflip "<a>&" -> b')
    product = ordinate.Program((ROOT / "graphs/tile_product.ord").read_text())
    others = [graph, graph.forward("<a>&", "b"), product.layout("sum"), ordinate.instruction("mfma_16x16x16_f16")]
    for thing in programs + others:
        assert xml.dom.minidom.parseString(thing._repr_svg_()).getElementsByTagName("text")
    assert "&lt;a&gt;&amp;" in graph._repr_svg_()


def python_blocks(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def test_the_manuals_examples_run(monkeypatch):
    monkeypatch.chdir(ROOT)
    blocks, names = python_blocks("docs/python.md"), {}
    assert blocks
    for block in blocks:
        exec(block, names)
