"""What every run of a Python suite needs, in `pytest_suite` or `unittest_suite`. None of it imports pytest.

Start at `monitor.py`, which writes the report.
"""
