from plant2c.cli.main import main

main(prog_name="plant2c")
