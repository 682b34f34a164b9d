"""The report: one HTML file that needs no network. `contents` gathers its data, and `page.js` shows it."""
