from cmfkit.cli import program

raise SystemExit(program())
