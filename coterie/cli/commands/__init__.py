"""One module per command group. `coterie.cli.app` registers each function under its name."""
