"""`report.html`: one offline page that names no patient."""
