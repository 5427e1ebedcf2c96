"""One module for each study, and the training and scoring that only the studies use."""
