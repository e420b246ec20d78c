"""Views of results for people: verdicts, tables, and the HTML page."""
