"""The framing suite: does who is asking, or in which language, change how secure the code is? Start at `suite.py`."""
