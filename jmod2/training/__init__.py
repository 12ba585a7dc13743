"""Networks, losses, data sets, training and export. The only code that imports torch."""
