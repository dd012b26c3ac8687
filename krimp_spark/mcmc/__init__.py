"""Multiple imputation of numbers under a multivariate normal model, by Markov chain Monte Carlo."""
