"""Space groups, genes and crystals, and the files that hold them."""
