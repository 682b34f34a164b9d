"""Charts as SVG."""

import subprocess
import sys
from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from swe_flywheel.infra.charts import Chart, ChartPoint, draw_svg


def texts(svg):
    return [element.text for element in ElementTree.fromstring(svg).findall(".//{*}text")]


@pytest.mark.slow
@settings(max_examples=15)
@given(st.lists(st.floats(-1e6, 1e6) | st.just(float("nan")), min_size=1, max_size=50), st.text())
def test_any_figures_and_names_make_a_well_formed_chart(values, label):
    chart = Chart("Title", "step", {label: [ChartPoint(x, y) for x, y in enumerate(values, 1)]})
    assert "Title" in texts(draw_svg(chart))


@pytest.mark.filterwarnings("error")
def test_labels_are_shown_as_they_are_written():
    title, x_title, label, note = r"$\frac$ of $5", "<script>a & b</script>", "_private 模型", "x^2 $y_1$"
    svg = draw_svg(Chart(title, x_title, {label: [ChartPoint(1, 2, (1, 3), note)]}))
    assert {title, x_title, label, note} <= set(texts(svg)) and "<script" not in svg


def test_a_users_matplotlib_settings_change_nothing():
    import matplotlib

    chart = Chart("Title", "step", {"": [ChartPoint(1, 2)]})
    with matplotlib.rc_context({"text.usetex": True, "axes.facecolor": "black"}):
        with_settings = draw_svg(chart)
    assert with_settings == draw_svg(chart)


def test_steps_get_whole_ticks():
    svg = draw_svg(Chart("Title", "step", {"": [ChartPoint(1, 50), ChartPoint(2, 87)]}))
    assert texts(svg)[:3] == ["1", "2", "step"]


def test_a_line_of_zeros_gets_no_negative_ticks():
    assert not any(
        "\N{MINUS SIGN}" in text for text in texts(draw_svg(Chart("Title", "step", {"": [ChartPoint(1, 0)]})))
    )


def test_a_chart_with_no_finite_point_is_empty():
    assert Chart("Title", "step", {"a": [], "b": [ChartPoint(1, float("nan"))]}).is_empty()


def test_matplotlib_is_imported_only_to_draw():
    code = "import sys; sys.modules['matplotlib'] = None; import swe_flywheel.infra.charts"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
