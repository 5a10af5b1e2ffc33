from slopewise.cli import run

run()
