"""The learned decision behind ``rule="auto"``: a conditional logit over channels of evidence."""
