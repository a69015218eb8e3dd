"""One module for each subcommand of `mtamcr`."""
