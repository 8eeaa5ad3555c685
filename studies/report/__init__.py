"""The report: one offline HTML file, drawn from the results alone."""
