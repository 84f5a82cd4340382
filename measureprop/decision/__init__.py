"""From a method's distributions to scores, labels and probabilities."""
