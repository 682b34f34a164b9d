"""The `report` command: one HTML file that needs no network.

Start at `page.py`, which fills `page.html.jinja` with the data from `contents.py`. `page.js` shows it in the browser.
"""
