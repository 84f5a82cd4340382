"""The cluster order: a hierarchy of compact clusters."""
