"""Writing for people: to a terminal, a file, a chart or a spreadsheet."""
