from metaopt.cli import main

main(prog_name="metaopt")
