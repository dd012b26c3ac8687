"""The method `weighted`: a neural network with one hidden layer, started from a code table."""
